"""ATen's pointwise ops, reductions, copies, gathers and ops on tensor lists."""

from itertools import zip_longest
from math import prod

from perf_models import Copy, DType, Elementwise, Gather, OptimizerStep, Reduction
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.trace.ops import Dims
from tracelens_graph.workloads.cues import element_type
from tracelens_graph.workloads.operands import Operands, Tensor, Unfit, inputs_of, require, total_bytes

_NO_VALUES = "the trace does not record the op's scalar arguments; a newer PyTorch does"
_NO_LIST = "the profiler records no shapes for a list of over 30 tensors, nor do old releases for any list"
_SOFTMAX_FLOPS = 5


def read_pointwise(operands: Operands) -> Estimate:
    """One pass over operands that broadcast to one shape. A tensor after the first `arity` arguments is the output."""
    arity = int(operands.roles.get("arity", len(operands.inputs)))
    listed = [value for value in operands.inputs[:arity] if isinstance(value, Tensor)]
    require(listed and all(tensor.numel for tensor in listed), "an operand is empty")
    elements = prod(_broadcast([tensor.dims for tensor in listed]))
    outs = [value for value in operands.inputs[arity:] if isinstance(value, Tensor)]
    if operands.call.site.op.name.endswith("_"):
        out = listed[0].dtype
    elif outs:
        out = outs[-1].dtype
    else:
        out = DType.BOOL if operands.roles.get("compares") else _promoted(listed)
    model = Elementwise(elements=elements, operand_bytes=total_bytes(listed) + elements * out.bits / 8)
    has_strides = all(tensor.strides is not None for tensor in listed)
    return Estimate(
        model, above_cause="" if has_strides else "the cache, or an expanded operand: no strides are recorded"
    )


def read_fill(operands: Operands) -> Estimate:
    """A write with no read. If the output is empty, a nested resize gives its size."""
    outs = [value for value in operands.inputs if isinstance(value, Tensor)]
    require(outs)
    elements = outs[0].numel or prod(_nested_size(operands, "aten::resize_") or (0,))
    require(elements, "an operand is empty")
    return Estimate(Copy(elements=elements, x=outs[0].dtype, out=outs[0].dtype, source_elements=0))


def read_copy(operands: Operands) -> Estimate:
    out, x = operands.tensor("out"), operands.tensor("x")
    return Estimate(Copy(elements=out.numel, x=x.dtype, out=out.dtype, source_elements=x.stored))


def read_resize(operands: Operands) -> Estimate:
    """Upsampling and adaptive pooling, whose `size` replaces the last axes."""
    x, size = operands.tensor("x"), operands.sizes("size")
    if not size:
        raise Unfit(_NO_VALUES)
    elements = prod(x.dims[: -len(size)]) * prod(size)
    return Estimate(Elementwise(elements=elements, operand_bytes=x.bytes + elements * x.dtype.bits / 8))


def read_reduction(operands: Operands) -> Estimate:
    x, axes = operands.tensor("x"), operands.sizes("dim")
    require(all(tensor.numel < x.numel for tensor in operands.rest))  # max and min of two tensors are pointwise
    reduced = {_axis(x, axis) for axis in axes} if axes else range(x.rank)
    outputs = prod(size for axis, size in enumerate(x.dims) if axis not in reduced)
    out = DType.INT64 if operands.roles.get("gives_index") else x.dtype
    model = Reduction(elements=x.stored, outputs=outputs, x=x.dtype, out=out)
    is_recorded = axes is not None or all(arg.text or not arg.type for arg in operands.call.site.op.args[1:2])
    return Estimate(model, () if is_recorded else ("the reduced axes are not recorded, so the output is not counted",))


def read_scan(operands: Operands) -> Estimate:
    """As many outputs as inputs: a softmax, a running sum or a sort."""
    x = operands.tensor("x")
    out = DType.FP32 if operands.roles.get("widens") is True else operands.dtype("dtype")
    model = Reduction(
        elements=x.numel,
        outputs=x.numel,
        x=x.dtype,
        out=out or x.dtype,
        indices=DType.INT64 if operands.roles.get("gives_index") else None,
        flops_per_element=_SOFTMAX_FLOPS if "widens" in operands.roles else 1,
    )
    return Estimate(model)


def read_top_k(operands: Operands) -> Estimate:
    x, k, axis = operands.tensor("x"), operands.integer("k"), operands.integer("dim")
    if k is None or axis is None:
        raise Unfit(_NO_VALUES)
    outputs = x.numel // x.dims[_axis(x, axis)] * k
    return Estimate(Reduction(elements=x.numel, outputs=outputs, x=x.dtype, out=x.dtype, indices=DType.INT64))


def read_select(operands: Operands) -> Estimate:
    """Slices along `dim`, one for each index: read from the table, or written to it."""
    table, index = operands.tensor("table"), operands.tensor("index")
    axis = operands.integer("dim") if "dim" in operands.roles else 0
    values = operands.optional("values")
    if axis is None and not values:
        raise Unfit(_NO_VALUES)
    length = table.dims[_axis(table, axis or 0)]
    width = values.numel // index.numel if values else table.numel // length
    return _gather(operands, index.numel, width, index, None if values else length)


def read_gather(operands: Operands) -> Estimate:
    """One element for each index."""
    index = operands.tensor("index")
    return _gather(operands, index.numel, 1, index, operands.tensor("table").numel)


def read_indexing(operands: Operands) -> Estimate:
    """A gather or scatter whose indices are not recorded. ATen's nested view of the table gives its size."""
    values = operands.optional("values")
    size = _nested_size(operands, "aten::as_strided") or (values.dims if values and values.rank else None)
    if not size:
        raise Unfit("the profiler records neither the indices nor the size of the result")
    return _gather(operands, prod(size), 1, None, operands.tensor("table").numel)


def read_concatenation(operands: Operands) -> Estimate:
    elements = _list_elements(operands.inputs[0] if operands.inputs else None)
    size = 2 * elements * element_type(operands.call).bits / 8
    return Estimate(Elementwise(elements=elements, operand_bytes=size, flops_per_element=0))


def read_foreach(operands: Operands) -> Estimate:
    lists = [value for value in operands.inputs if isinstance(value, tuple)]
    elements, name = _list_elements(lists[0] if lists else None), operands.call.site.op.name
    # All lists are read and one is written, but some ops only write the first, and some give a number per tensor.
    passes = len(lists) + (not name.endswith(("copy_", "zero_", "norm", "max")))
    size, computes = passes * elements * element_type(operands.call).bits / 8, not name.endswith(("copy_", "zero_"))
    return Estimate(Elementwise(elements=elements, operand_bytes=size, flops_per_element=int(computes)))


def read_optimizer(operands: Operands) -> Estimate:
    """An optimizer step over lists of weights, gradients and states. Lists unlike the weights' are no states."""
    lists = [value for value in operands.inputs if isinstance(value, tuple)]
    elements = _list_elements(lists[0] if lists else None)
    states = sum(each == lists[0] for each in lists[2:])
    return Estimate(OptimizerStep(elements=elements, x=element_type(operands.call), states=states))


def _gather(operands: Operands, rows: int, width: int, index: Tensor | None, table_rows: int | None) -> Estimate:
    model = Gather(
        rows=rows,
        width=width,
        x=operands.tensor("table").dtype,
        index_bytes=index.bytes if index else 0,
        table_rows=table_rows,
        accumulate=bool(operands.roles.get("accumulates")),
    )
    return Estimate(model, above_cause="indices that repeat")


def _list_elements(tensors: object) -> int:
    if not tensors or not isinstance(tensors, tuple):
        raise Unfit(_NO_LIST)
    elements: int = sum(map(prod, tensors))
    require(elements, "an operand is empty")
    return elements


def _axis(tensor: Tensor, axis: int) -> int:
    require(-tensor.rank <= axis < tensor.rank)
    return axis % tensor.rank


def _broadcast(shapes: list[Dims]) -> Dims:
    axes = list(zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1))
    require(all(size in (1, max(sizes)) for sizes in axes for size in sizes))
    return tuple(map(max, axes))


def _promoted(tensors: list[Tensor]) -> DType:
    """The result's dtype: floats win over integers, and then tensors with axes over those without."""
    return max(tensors, key=lambda t: (t.is_float, t.dtype != DType.BOOL, t.rank > 0, t.dtype.bits)).dtype


def _nested_size(operands: Operands, name: str) -> Dims | None:
    """The size that the first nested op of this name gives to a tensor shaped like one of the call's."""
    own = [value.dims for value in operands.inputs if isinstance(value, Tensor)]
    for op in operands.call.site.nested:
        if op.name == name and len(op.args) > 1 and op.args[0].dims in own:
            return operands.bound({"size": inputs_of(op)[1]}).sizes("size")
    return None
