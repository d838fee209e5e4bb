"""An op's tensors, and the roles that a layout or their structure gives them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from math import prod
from typing import Any

from msgspec import Struct

from perf_models import DType
from tracelens_graph.base.stacking import row_by_row, type_of
from tracelens_graph.base.torch_dtypes import TORCH_DTYPES
from tracelens_graph.trace.ops import Arg, Dims, Op, scalar_in
from tracelens_graph.workloads.call import Call, Hints

Roles = Mapping[str, Any]  # a Tensor, a scalar's value, a list's dims, or a constant of the layout

# The dtypes that have no DType, with one of their size. A byte of FP4 holds two values.
_SAME_SIZE = {"uint16": "int16", "uint32": "int32", "uint64": "int64", "float4_e2m1fn_x2": "uint8"}
_DTYPES = {traced: DType(_SAME_SIZE.get(name, name)) for traced, name in TORCH_DTYPES.items()}
# c10::ScalarType, as a dtype argument is recorded.
_SCALAR_TYPES = dict(enumerate(map(DType, ("uint8", "int8", "int16", "int32", "int64", "fp16", "fp32", "fp64"))))
_SCALAR_TYPES |= {11: DType.BOOL, 15: DType.BF16, **dict.fromkeys(range(23, 27), DType.FP8)}
_TOO_LARGE = 2**63
_FLOATS = (DType.FP64, DType.FP32, DType.BF16, DType.FP16)
_NARROW = [dtype for dtype in DType if dtype.bits < 16 and dtype != DType.BOOL]


class Unfit(Exception):
    """The operands do not fit a model. The reason is for the user."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason or "its shapes fit no known layout")
        self.weight = bool(reason)  # of several failures, one with a reason says more


def require(holds: object, reason: str = "") -> None:
    if not holds:
        raise Unfit(reason)


class Tensor(Struct, frozen=True, eq=False):
    """A traced tensor has the profiler's type name and its stored sizes; a stated one a DType and its logical sizes."""

    type: str
    dims: Dims
    strides: Dims | None = None

    @property
    def dtype(self) -> DType:
        dtype = dtype_named(self.type)
        if dtype is None:
            raise Unfit(f"the size of the dtype {self.type or '(not recorded)'} is unknown")
        return dtype

    @property
    def is_stated(self) -> bool:
        return isinstance(self.type, DType)

    @property
    def trace_type(self) -> str:
        """The dtype as the profiler spells it, where it has a spelling."""
        return next((name for name, dtype in _DTYPES.items() if dtype is self.type), str(self.type))

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def numel(self) -> int:
        return prod(self.dims)

    @property
    def width(self) -> int:
        return self.dims[-1] if self.dims else 1

    @property
    def rows(self) -> int:
        return prod(self.dims[:-1])

    @property
    def stored(self) -> int:
        """The elements in memory: an axis of stride 0 repeats one."""
        if not self.strides or 0 not in self.strides:
            return prod(self.dims)
        return prod(size for axis, size in enumerate(self.dims) if not size or not self.is_broadcast(axis))

    @property
    def bytes(self) -> float:
        return self.stored * self.dtype.bits / 8

    @property
    def is_float(self) -> bool:
        """Of 16 bits or more."""
        return dtype_named(self.type) in _FLOATS

    @property
    def is_narrow(self) -> bool:
        return dtype_named(self.type) in _NARROW

    @property
    def is_index(self) -> bool:
        return dtype_named(self.type) in (DType.INT16, DType.INT32, DType.INT64)

    @property
    def is_fp4(self) -> bool:
        return "Float4" in self.type

    def is_broadcast(self, axis: int) -> bool:
        return self.strides is not None and self.strides[axis] == 0


class Operands(Struct, frozen=True, dict=True):
    """What a reader is given: a call, and roles for some of its op's inputs."""

    call: Call
    hints: Hints
    inputs: tuple[Any, ...]  # by position: a Tensor, a list's dims as a tuple, or a scalar's value
    tensors: list[Tensor]  # without the empty ones, which stand for None or for an output that the op resizes
    roles: Roles = {}

    @classmethod
    def of(cls, call: Call, hints: Hints, inputs: tuple[Any, ...] | None = None) -> "Operands":
        inputs = inputs_of(call.site.op) if inputs is None else inputs
        return cls(call, hints, inputs, [value for value in inputs if isinstance(value, Tensor) and value.numel > 0])

    def bound(self, roles: Roles) -> "Operands":
        return Operands(self.call, self.hints, self.inputs, self.tensors, roles)

    @property
    def rest(self) -> list[Tensor]:
        """The tensors without a role."""
        named = [value for value in self.roles.values() if isinstance(value, Tensor)]
        return [tensor for tensor in self.tensors if tensor not in named]

    @property
    def integers(self) -> list[int]:
        return [value for value in self.inputs if type_of(value) is int and abs(value) < _TOO_LARGE]

    @cached_property
    def by_name(self) -> dict[str, Any]:
        """The inputs that were passed, by lower-case name without `_ptr`. Only the recorder's ops name their inputs."""
        names = (self.call.site.op.attribute("argument_names") or "").lower().split(",")
        found: dict[str, Any] = {}
        for name, value in zip(names, self.inputs, strict=False):
            if name and value is not None:
                found.setdefault(name.removesuffix("_ptr"), value)  # a tensor k comes before its size K
        return found

    def named(self, *names: str) -> Any:
        """The first input with one of these names, or None."""
        return next((value for name, value in self.by_name.items() if name in names), None)

    def tensor(self, role: str, *ranks: int) -> Tensor:
        tensor = self.roles.get(role)
        if not isinstance(tensor, Tensor) or (ranks and tensor.rank not in ranks):
            raise Unfit
        if not tensor.numel:
            raise Unfit("an operand is empty")
        return tensor

    def optional(self, role: str) -> Tensor | None:
        tensor = self.roles.get(role)
        return tensor if isinstance(tensor, Tensor) and tensor.numel else None

    def integer(self, role: str) -> int | None:
        value: Any = self.roles.get(role)
        return 0 + value if type_of(value) in (int, bool) and abs(value) < _TOO_LARGE else None

    def dtype(self, role: str) -> DType | None:
        """A dtype argument, or the dtype of the tensor in this role."""
        value: Any = self.roles.get(role)
        if isinstance(value, Tensor):
            return value.dtype
        return value if isinstance(value, DType) else _SCALAR_TYPES.get(value) if type_of(value) is int else None

    def sizes(self, role: str) -> Dims | None:
        """A list of whole numbers, or one."""
        value = self.roles.get(role)
        values: list[Any] = value if isinstance(value, list) else [value]
        return tuple(values) if all(type_of(each) is int and abs(each) < _TOO_LARGE for each in values) else None


@lru_cache(256, typed=True)
def dtype_named(name: str) -> DType | None:
    if isinstance(name, DType):
        return name
    return DType.FP8 if name.startswith("c10::Float8") else _DTYPES.get(name)


def inputs_of(op: Op) -> tuple[Any, ...]:
    return tuple(map(_input, op.args))


def tensors_of(ops: Iterable[Op]) -> list[Tensor]:
    """Each kind of tensor that these ops were given."""
    kinds: list[tuple[str, Dims]] = []
    seen: defaultdict[tuple[str, int], list[Dims]] = defaultdict(list)  # a set would not take sizes that vary
    for arg in (arg for op in ops for arg in op.args if arg.dims):
        if arg.dims not in (alike := seen[arg.type, len(arg.dims)]):
            alike.append(arg.dims)
            kinds.append((arg.type, arg.dims))
    return [Tensor(*kind) for kind in kinds if 0 not in kind[1] and _is_possible(kind[1])]


def total_bytes(tensors: Iterable[Tensor]) -> float:
    return sum(tensor.bytes for tensor in tensors)


def _input(arg: Arg) -> Any:
    if arg.items or arg.type == "TensorList":
        return arg.items if all(map(_is_possible, arg.items)) else ()
    if not arg.is_tensor:
        return row_by_row(scalar_in, arg.text)
    if not _is_possible(arg.dims):
        return Tensor(arg.type, (0,))
    has_strides = arg.strides is not None and len(arg.strides) == len(arg.dims)
    return Tensor(arg.type, arg.dims, arg.strides if has_strides else None)


def _is_possible(dims: Dims) -> bool:
    return not dims or (min(dims) >= 0 and prod(dims) < _TOO_LARGE)
