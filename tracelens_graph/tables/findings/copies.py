"""What a cast or a copy moves, and what its shapes say about the tensor. A trace has no addresses to follow."""

import re
from math import prod
from typing import NamedTuple

from perf_models import Gemm
from tracelens_graph.classify import Category, Trait, categories_with
from tracelens_graph.shapes.ledger import Entry
from tracelens_graph.trace.ops import Arg, Dims

# A cast to or from any other type is a quantiser or a dequantiser, and is meant.
_BITS = {"double": 64, "float": 32, "c10::BFloat16": 16, "c10::Half": 16}
_COMPILED_COPY = re.compile("^triton_poi.*(copy|clone|convert_element_type)")
_NORMS = categories_with(Trait.NORM)


class TensorCopy(NamedTuple):
    source: Arg
    result: Arg

    @property
    def dims(self) -> Dims:
        return self.result.dims

    @property
    def is_cast(self) -> bool:
        return self.source.type != self.result.type

    def repeats_heads_for(self, consumer: Entry) -> bool:
        """Whether it gives attention each KV head once per query head: [batch, KV heads, group, length, head size]."""
        strides = self.source.strides
        repeats = len(self.dims) == 5 and self.dims[2] > 1 and strides is not None and strides[2:3] == (0,)
        return repeats and consumer.category == Category.SDPA_FWD

    def undoes(self, first: "TensorCopy") -> bool:
        """Whether it restores the dtype and layout that the copy before it changed."""
        before, between = _form(first.source), _form(first.result)
        # Per-head norms in fp32 end Q's and begin K's with such casts, of two tensors.
        may_be_two = len(first.dims) > 3 and _BITS[first.result.type] < _BITS[first.source.type]
        is_back = (_form(self.source), _form(self.result)) == (between, before)
        return is_back and before != between and None not in (before, between) and not may_be_two

    def is_parameter_of(self, consumer: Entry) -> bool:
        """Whether the result can only be this op's weight or bias."""
        model = consumer.estimate.model
        if isinstance(model, Gemm):
            is_own_size = self.dims in ((model.n, model.k), (model.k, model.n), (model.n,))
            is_passed = not consumer.site or any(arg.type == self.result.type for arg in _tensors(consumer))
            return is_own_size and is_passed and model.batch == 1 and model.m not in self.dims
        if consumer.category not in (Category.CONV, *_NORMS) or not (tensors := _tensors(consumer)):
            return False
        data, *others = tensors
        is_passed = any((arg.dims, arg.type) == (self.dims, self.result.type) for arg in others)
        return is_passed and self.dims != data.dims and (consumer.category == Category.CONV or len(self.dims) == 1)


def copy_of(entry: Entry) -> TensorCopy | None:
    """Return the two tensors of a call that only casts or copies floats on the GPU; None for any other call."""
    tensors = _tensors(entry) if entry.category == Category.MEMORY else []
    if len(tensors) != 2 or re.search("HtoD|DtoH|PtoP", entry.label.kernel):
        return None
    if any(arg.type not in _BITS or not arg.dims for arg in tensors) or tensors[0].numel != tensors[1].numel:
        return None
    if entry.label.op == "aten::copy_":
        return TensorCopy(tensors[1], tensors[0])
    return TensorCopy(*tensors) if _COMPILED_COPY.search(entry.label.op) else None


def rope_operands(entry: Entry) -> tuple[tuple[Dims, ...], int] | None:
    """Return the shapes of a RoPE call's matrices, one of which is its table, and the number of its positions."""
    tensors = _tensors(entry) if entry.category == Category.ROPE else []
    tokens = next((arg.numel for arg in tensors if "int" in arg.type), None)
    return (tuple(arg.dims for arg in tensors if len(arg.dims) == 2 and arg.type in _BITS), tokens) if tokens else None


def _tensors(entry: Entry) -> list[Arg]:
    return [arg for arg in entry.site.op.args if arg.is_tensor] if entry.site else []


def _form(tensor: Arg) -> tuple[str, Dims] | None:
    """Return the dtype and the sizes in their order in memory; None for a slice or a broadcast."""
    strides = tensor.strides or [prod(tensor.dims[at + 1 :]) for at in range(len(tensor.dims))]
    axes = sorted((stride, size) for stride, size in zip(strides, tensor.dims, strict=False) if size > 1)
    sizes = tuple(size for _, size in axes)
    is_dense = all(stride == prod(sizes[:at]) for at, (stride, _) in enumerate(axes))
    return (tensor.type, sizes) if is_dense else None
