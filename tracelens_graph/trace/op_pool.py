"""The distinct ops of a trace, parsed when first asked for."""

import json
from itertools import repeat, zip_longest
from operator import attrgetter
from typing import Any

from msgspec import UNSET, DecodeError, Struct, UnsetType, field
from msgspec.json import Decoder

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


class _Usual(Struct, forbid_unknown_fields=True, gc=False):
    """The arguments of most ops: tensors and scalars, no lists of tensors, and no attributes but a launcher's."""

    types: list[str] = field(name="Input type")
    dims: list[Dims] = field(name="Input Dims")
    strides: list[Dims] | None = field(name="Input Strides", default=None)
    values: list[str] | None = field(name="Concrete Inputs", default=None)
    argument_names: str | UnsetType = UNSET
    kernel_name: str | UnsetType = UNSET
    kernel_file: str | UnsetType = UNSET
    kernel_backend: str | UnsetType = UNSET
    kernel_kwargs: str | UnsetType = UNSET


_ATTRIBUTES = _Usual.__struct_fields__[len(_INPUT_KEYS) :]
_read_attributes = attrgetter(*_ATTRIBUTES)
_NO_ATTRIBUTES = (UNSET,) * len(_ATTRIBUTES)
_decode_usual = Decoder(_Usual).decode


def _parse(name: str, text: bytes) -> Op:
    try:
        usual = _decode_usual(text)
    except (DecodeError, ValueError, RecursionError):
        return _parse_any(name, text)
    dims, strides = usual.dims, usual.strides
    args = tuple(map(Arg, usual.types, dims, strides or repeat(None), usual.values or repeat("")))
    is_whole = len(args) == len(dims) and (not strides or list(map(len, strides)) == list(map(len, dims)))
    if not is_whole:
        return _parse_any(name, text)
    if (values := _read_attributes(usual)) == _NO_ATTRIBUTES:
        return Op(name, args)
    return Op(name, args, tuple(pair for pair in zip(_ATTRIBUTES, values, strict=True) if pair[1] is not UNSET))


def _parse_any(name: str, text: bytes) -> Op:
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
