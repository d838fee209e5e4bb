"""Ops as the profiler recorded them, and the place of one among its neighbours."""

import json
from functools import lru_cache
from math import prod
from typing import Any

from msgspec import Struct
from msgspec.json import encode

Dims = tuple[int, ...]

# The capitalised scalars are the 2021 spellings; tensors of those types are written in lower case.
_NOT_TENSORS = frozenset(
    {"", "Scalar", "ScalarList", "TensorList", "GenericList", "Int", "Double", "Bool", "None", "String", "Device"}
    | {"Tuple", "Object", "Generator", "GenericDict", "Storage", "Stream", "SymInt", "ComplexDouble", "PyObject"}
)
_as_json = lru_cache(1024)(json.dumps)


def sizes_as_json(sizes: object) -> str:
    """Return nested lists of whole numbers as `json.dumps` does, five times as fast."""
    return encode(sizes).decode().replace(",", ", ")


@lru_cache(4096)
def scalar_in(text: str) -> Any:
    """Return the number, bool or list in an entry of `Concrete Inputs`; None if it has none."""
    try:
        return json.loads(text.replace("True", "true").replace("False", "false")) if text else None
    except (ValueError, RecursionError):
        return float(text) if text.rstrip(".").lstrip("-").isdecimal() else None


class Arg(Struct, frozen=True, gc=False):
    """One positional input."""

    type: str = ""  # as in the trace: "c10::BFloat16", "Scalar", "TensorList"
    dims: Dims = ()
    strides: Dims | None = None
    text: str = ""  # its entry in `Concrete Inputs`
    items: tuple[Dims, ...] = ()  # the tensors of a list, whose dtype is not recorded

    @property
    def is_tensor(self) -> bool:
        return self.type not in _NOT_TENSORS or bool(self.dims)

    @property
    def numel(self) -> int:
        return prod(self.dims)

    @property
    def value(self) -> Any:
        """The number, bool or list that was passed; None where the trace does not say."""
        return scalar_in(self.text)


class Op(Struct, frozen=True, cache_hash=True):
    """A `cpu_op`'s name and inputs. Calls with equal inputs share one."""

    name: str
    args: tuple[Arg, ...] = ()
    attributes: tuple[tuple[str, str], ...] = ()  # keyword inputs: Inductor's kernel_file, a collective's sizes

    @property
    def has_tensors(self) -> bool:
        for arg in self.args:  # noqa: SIM110 (a loop is three times as fast)
            if arg.is_tensor or arg.type == "TensorList" or arg.items:
                return True
        return False

    @property
    def shapes(self) -> tuple[Dims | tuple[Dims, ...], ...]:
        return tuple([arg.items or arg.dims for arg in self.args])

    @property
    def input_dims(self) -> str:
        """The shapes as JSON text, as in the trace."""
        return sizes_as_json(self.shapes)

    @property
    def input_strides(self) -> str | None:
        """The strides as JSON text, as in the trace; None if it has none. Those of a list of tensors are empty."""
        strides = [arg.strides or () for arg in self.args]
        return sizes_as_json(strides) if any(strides) else None

    @property
    def dtypes(self) -> str:
        return _as_json(tuple([arg.type for arg in self.args]))

    def attribute(self, key: str) -> str | None:
        return dict(self.attributes).get(key)


class OpSite(Struct, frozen=True, eq=False):
    """An op with the ops around and inside it. Equal calls share one object, so it compares by identity."""

    op: Op
    ancestors: tuple[Op, ...] = ()  # the ops around it, innermost first
    nested: tuple[Op, ...] = ()  # the ops inside it at any depth, in time order
    family: tuple[Op, ...] = ()  # `nested` of the nearest ancestor with tensor inputs; it includes `op`
