"""A call's arguments in the order of the signature, as an op's inputs and as a record. No tensor is ever read."""

from __future__ import annotations

import enum
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from . import torch_api

Named = list[tuple[str, Any]]
# Anything longer is data rather than a setting: a prompt, or its token ids.
MAX_TEXT = 40
MAX_NUMBERS = 8
MAX_TENSORS = 30

_Kind = inspect.Parameter
_BY_POSITION = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
_RECEIVERS = ("self", "cls")


class Parameters:
    def __init__(self, positional: Sequence[str] = (), defaults: Mapping[str, Any] | None = None) -> None:
        self._positional = list(positional)
        self._defaults = {**dict.fromkeys(positional), **(defaults or {})}  # every parameter, in order

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Parameters:
        try:
            declared = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):  # most extension functions have no signature
            return cls()
        named = [p for p in declared if p.kind in (*_BY_POSITION, _Kind.KEYWORD_ONLY)]
        defaults = {p.name: None if p.default is p.empty else p.default for p in named}
        return cls([p.name for p in named if p.kind in _BY_POSITION], defaults)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Named:
        """The declared parameters with their defaults, and any further positional arguments."""
        bound = list(zip(self._positional, args, strict=False))
        given = len(bound)
        bound += [(f"arg{position}", args[position]) for position in range(given, len(args))]
        bound += [(name, kwargs.get(name, default)) for name, default in list(self._defaults.items())[given:]]
        return bound[1:] if self._positional and self._positional[0] in _RECEIVERS else bound

    def undeclared(self, kwargs: Mapping[str, Any]) -> Named:
        return [(name, kwargs[name]) for name in sorted(kwargs) if name not in self._defaults]


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch_api.tensor_types)


def _unboxed(value: Any) -> Any:
    """What is inside Triton's constexprs, tensor wrappers and descriptors, and NumPy's scalars."""
    kind = type(value)
    if value is None or kind in (int, float, bool, str) or is_tensor(value):
        return value
    if kind.__module__.startswith("triton"):
        return getattr(value, "value" if kind.__name__ == "constexpr" else "base", value)
    if issubclass(kind, numbers.Integral):
        return int(value)
    return float(value) if issubclass(kind, numbers.Real) else value


def flatten(arguments: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Opens tuples such as (weight, scale): as one input their tensors would lose their dtypes."""
    for name, value in arguments:
        if isinstance(value, tuple) and len(value) <= MAX_TENSORS and any(map(is_tensor, value)):
            yield from ((f"{name}.{position}", _unboxed(item)) for position, item in enumerate(value))
        else:
            yield name, _unboxed(value)


def _is_number(value: object) -> bool:
    return type(value) in (float, bool) or (type(value) is int and -(1 << 63) <= value < 1 << 63)


def as_input(value: Any) -> Any:
    """The profiler drops what it cannot convert, which would shift the later inputs. None keeps the place."""
    if is_tensor(value) or _is_number(value):
        return value
    if isinstance(value, list | tuple) and value:
        if all(map(is_tensor, value)):
            return list(value)
        if len(value) <= MAX_NUMBERS and all(map(_is_number, value)) and len(set(map(type, value))) == 1:
            return list(value)
    return value if type(value) is torch_api.torch.dtype else None


def describe(name: str, value: Any) -> dict[str, Any]:
    if is_tensor(value):
        return {"name": name, **_describe_tensor(value)}
    if isinstance(value, list) and 0 < len(value) <= MAX_TENSORS and all(map(is_tensor, value)):
        return {"name": name, "tensors": [_describe_tensor(item) for item in value]}
    if isinstance(value, list | tuple) and len(value) <= MAX_NUMBERS and all(map(_is_number, value)):
        return {"name": name, "value": [_scalar(item) for item in value]}
    scalar = _scalar(value)
    if scalar is None and value is not None:
        return {"name": name, "type": type(value).__name__}
    return {"name": name, "value": scalar}


def _scalar(value: Any) -> Any:
    kind = type(value)
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if kind in (int, bool) or (kind is str and len(value) <= MAX_TEXT):
        return value
    if issubclass(kind, enum.Enum):
        return value.name
    return str(value).removeprefix("torch.") if kind.__name__ == "dtype" else None


def _describe_tensor(tensor: Any) -> dict[str, Any]:
    if tensor.is_nested:
        return {"type": "NestedTensor"}
    strides = tensor.stride() if tensor.layout is torch_api.torch.strided else None
    return {"shape": tensor.shape, "dtype": str(tensor.dtype).removeprefix("torch."), "strides": strides}
