"""The distinct ops of a trace, parsed when first asked for."""

import json
from itertools import zip_longest
from typing import Any

from tracelens_graph.trace.ops import Arg, Dims, Op

_INPUT_KEYS = ("Input type", "Input Dims", "Input Strides", "Concrete Inputs")
_decode = json.JSONDecoder(strict=False).decode


class OpPool:
    def __init__(self, recorded: list[tuple[str, bytes]]) -> None:
        """Take each op's name and the JSON text of its arguments."""
        self._recorded = recorded
        self._parsed: dict[int, Op] = {}

    def __len__(self) -> int:
        return len(self._recorded)

    def __getitem__(self, number: int) -> Op:
        if number not in self._parsed:
            self._parsed[number] = _parse(*self._recorded[number])
        return self._parsed[number]


def _parse(name: str, text: bytes) -> Op:
    try:
        fields = _decode(text.decode("utf-8", "replace"))
    except (ValueError, RecursionError):  # a number or a nesting beyond all reason
        return Op(name)
    if "Input dims" in fields:
        fields["Input Dims"] = fields.pop("Input dims")
    types, dims, strides, values = (_as_list(fields.pop(key, None)) for key in _INPUT_KEYS)
    # Types without dims would make every tensor look 0-dimensional.
    args = [_arg(*entries) for entries in zip_longest(types, dims, strides, values)][: len(dims)]
    return Op(name, tuple(args), tuple((key, str(value)) for key, value in fields.items()))


def _arg(kind: Any, dims: Any, strides: Any, value: Any) -> Arg:
    shape, steps = _dims(dims) or (), _dims(strides)
    return Arg(
        type=kind if isinstance(kind, str) else "",
        dims=shape,
        strides=steps if steps is not None and len(steps) == len(shape) else None,
        text="" if value is None else str(value),
        items=() if shape else tuple(_dims(item) or () for item in _as_list(dims) if isinstance(item, list)),
    )


def _dims(value: Any) -> Dims | None:
    return tuple(value) if isinstance(value, list) and set(map(type, value)) <= {int} else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
