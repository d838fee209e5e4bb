"""Kernels that pass over their operands once: Inductor's, routing, activations, and those of unknown ops."""

from math import prod

from perf_models import Elementwise
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.workloads.cues import says
from tracelens_graph.workloads.operands import Operands, Tensor, require, total_bytes

_NEEDS_INPUT = r"gelu|silu|relu|tanh|sigmoid|addmm|convolution"
MAY_BE_TABLE = "an operand may be a table or a buffer, of which the kernel touches an unknown part"
ONCE = "each operand is read or written once"


def read_gated_activation(operands: Operands) -> Estimate:
    out, x = operands.tensor("out"), operands.tensor("x")
    require(x.numel == 2 * out.numel and all(t.numel * 8 <= out.numel and not t.is_index for t in operands.rest))
    return Estimate(Elementwise(elements=out.numel, operand_bytes=total_bytes(operands.tensors)))


def read_inductor(operands: Operands) -> Estimate:
    """One pass over an Inductor kernel's tensors. Its op lists them, and then the sizes of its loops."""
    tensors, loops = operands.tensors, operands.integers[-2:]
    require(tensors and loops, "the trace does not record the size of the kernel's loop")
    # A pointwise kernel has one loop or two; before them may come the values of dynamic sizes.
    has_two = operands.roles.get("reduces") or any(tensor.numel == prod(loops) for tensor in tensors)
    elements = prod(loops) if has_two else loops[-1]
    require(elements > 0)
    is_gated = says(operands.call, "silu|gelu") and says(operands.call, "mul")
    counts = [t.stored if is_gated and t.stored == 2 * elements else min(t.stored, elements) for t in tensors]
    size = sum(count * tensor.dtype.bits / 8 for count, tensor in zip(counts, tensors, strict=True))
    full = [tensor for tensor in tensors if tensor.stored * 8 > elements]
    if len(full) == 1 and full[0].stored == elements and not operands.roles and says(operands.call, _NEEDS_INPUT):
        in_place = Elementwise(elements=elements, operand_bytes=size + full[0].bytes)
        return Estimate(in_place, ("the only large operand is taken to change in place",))
    is_capped = sum(counts) < sum(tensor.stored for tensor in tensors)
    assumption = f"{ONCE}, and at most one element of it per iteration" if is_capped else ONCE
    return Estimate(Elementwise(elements=elements, operand_bytes=size), (assumption,))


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
    model = Elementwise(elements=max(tensor.numel for tensor in rows), operand_bytes=total_bytes(rows))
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
