"""Kernels that pass over their operands once: Inductor's, routing, activations, and those of unknown ops."""

from perf_models import Elementwise
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.workloads.operands import Operands, Tensor, require, total_bytes

MAY_BE_TABLE = "an operand may be a table or a buffer, of which the kernel touches an unknown part"
ONCE = "each operand is read or written once"


def read_gated_activation(operands: Operands) -> Estimate:
    out, x = operands.tensor("out"), operands.tensor("x")
    require(x.numel == 2 * out.numel and all(t.numel * 8 <= out.numel and not t.is_index for t in operands.rest))
    return Estimate(Elementwise(elements=out.numel, operand_bytes=total_bytes(operands.tensors)))


def read_routing(operands: Operands) -> Estimate:
    """Top-k, sorting or the sum over experts. Only tensors with a row per token count; buffers are oversized."""
    tables = sorted(
        (tensor for tensor in operands.tensors if tensor.rank > 1), key=lambda t: (not t.is_index, t.dims[0])
    )
    require(tables, MAY_BE_TABLE)
    tokens, pairs = tables[0].dims[0], tables[0].numel if tables[0].is_index else None
    rows = [tensor for tensor in tables if tensor.dims[0] in (tokens, pairs)]
    stacks = [tensor for tensor in tables if tensor.rank > 2]  # one may be the experts' outputs; more are weights
    require(not stacks or (len(stacks) == 1 and stacks[0] in rows), MAY_BE_TABLE)
    widths = {tensor.width for tensor in rows if not tensor.is_index}
    padded = [t for t in tables if pairs and t.rank == 2 and t.dims[0] > pairs and t.width in widths]  # per expert
    size = total_bytes(rows) + sum(tensor.bytes * (pairs or 0) / tensor.dims[0] for tensor in padded)
    model = Elementwise(elements=max(tensor.numel for tensor in rows), operand_bytes=size)
    return Estimate(model, ("only the listed tensors with a row per token are counted",))


def read_listed(operands: Operands) -> Estimate:
    """One pass over each tensor that has a role, or over all if none has. A tensor in two roles changes in place."""
    tensors = [value for value in operands.roles.values() if isinstance(value, Tensor)] or operands.tensors
    require(tensors)
    return Estimate(Elementwise(elements=max(tensor.numel for tensor in tensors), operand_bytes=total_bytes(tensors)))


def read_merge(operands: Operands) -> Estimate:
    """The partial results that attention's merge stage reads. Its output is counted with the main kernel."""
    results = [tensor for tensor in operands.tensors if tensor.is_float and tensor.rank >= 3]
    require(len(results) > 1)
    out = min(results, key=lambda tensor: (tensor.dtype.bits, tensor.rank, -tensor.numel))
    partials = [tensor for tensor in results if tensor is not out and tensor.numel >= out.numel]
    require(partials)
    size = sum(out.numel * tensor.dtype.bits / 8 for tensor in partials)
    model = Elementwise(elements=out.numel, operand_bytes=size, flops_per_element=0)
    return Estimate(model, ("one split of each partial result is counted",))
