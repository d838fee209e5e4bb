"""Kernels that pass over their operands once: Inductor's, routing, activations, and those of unknown ops."""

from itertools import permutations
from math import prod

from perf_models import DType, Elementwise, Reduction
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.workloads.cues import says
from tracelens_graph.workloads.operands import Operands, Roles, Tensor, require, total_bytes

_GATED = r"(and|act|silu|gelu)_mul|glu"
_NEEDS_INPUT = r"gelu|silu|relu|tanh|sigmoid|addmm|convolution"
_MAY_BE_TABLE = "an operand may be a table or a buffer, of which the kernel touches an unknown part"
_ONCE = "each operand is read or written once"


def read_gated_activation(operands: Operands) -> Estimate:
    out, x = operands.tensor("out"), operands.tensor("x")
    require(x.numel == 2 * out.numel and all(t.numel * 8 <= out.numel and not t.is_index for t in operands.rest))
    return Estimate(Elementwise(elements=out.numel, operand_bytes=total_bytes(operands.tensors)))


def find_gated_activation(operands: Operands) -> list[Roles]:
    pairs = permutations(operands.tensors, 2) if says(operands.call, _GATED) else ()
    return [{"out": out, "x": x} for out, x in pairs]


def read_inductor(operands: Operands) -> Estimate:
    """The tensors, with no mark of what is read or written, and then the sizes of the loops."""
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
    assumption = f"{_ONCE}, and at most one element of it per iteration" if is_capped else _ONCE
    return Estimate(Elementwise(elements=elements, operand_bytes=size), (assumption,))


def read_routing(operands: Operands) -> Estimate:
    """Top-k, sorting and the sum over experts. Their buffers are sized for the worst case, so only rows count."""
    tables = sorted(
        (tensor for tensor in operands.tensors if tensor.rank > 1), key=lambda t: (not t.is_index, t.dims[0])
    )
    require(tables, _MAY_BE_TABLE)
    tokens, pairs = tables[0].dims[0], tables[0].numel if tables[0].is_index else None
    rows = [tensor for tensor in tables if tensor.dims[0] in (tokens, pairs)]
    stacks = [tensor for tensor in tables if tensor.rank > 2]  # one may be the experts' outputs; more are weights
    require(not stacks or (len(stacks) == 1 and stacks[0] in rows), _MAY_BE_TABLE)
    model = Elementwise(elements=max(tensor.numel for tensor in rows), operand_bytes=total_bytes(rows))
    return Estimate(model, ("only the listed tensors with a row per token are counted",))


def read_listed(operands: Operands) -> Estimate:
    """One pass over every operand, for ops that list their outputs and touch all of each tensor."""
    require(operands.tensors)
    elements = max(tensor.numel for tensor in operands.tensors)
    return Estimate(Elementwise(elements=elements, operand_bytes=total_bytes(operands.tensors)))


def read_sampler(operands: Operands) -> Estimate:
    """One pass over the logits, which gives a token for each row."""
    logits = operands.tensor("logits")
    return Estimate(Reduction(elements=logits.numel, outputs=logits.rows, x=logits.dtype, out=DType.INT64))


def read_stream(operands: Operands) -> Estimate:
    """The last resort. It gives up where an operand may be a capacity."""
    tensors = [tensor for tensor in operands.tensors if not (tensor.rank == 1 and tensor.dtype == DType.UINT8)]
    require(tensors and not any(isinstance(value, tuple) for value in operands.inputs))
    tensors, assumptions = _without_tables(tensors)
    largest = max(tensors, key=lambda tensor: (tensor.numel, tensor.bytes))
    require(all(_goes_with(tensor, largest) for tensor in tensors), _MAY_BE_TABLE)
    size = total_bytes(tensors)
    categories = {kernel.category for kernel in operands.call.kernels}
    has_partner = any(tensor is not largest and tensor.numel * 4 >= largest.numel for tensor in tensors)
    if not has_partner and not assumptions and not categories & {"reduce", "sampling", "GroupQuant"}:
        size += largest.bytes / (2 if says(operands.call, _GATED) else 1)
        assumptions = ("the output is not recorded, and is sized after the input",)
    return Estimate(Elementwise(elements=largest.numel, operand_bytes=size), (_ONCE, *assumptions))


def _without_tables(tensors: list[Tensor]) -> tuple[list[Tensor], tuple[str, ...]]:
    """With one index per token, whatever is longer than the tokens is a table that they point into."""
    lengths = {tensor.numel for tensor in tensors if tensor.is_index and tensor.rank == 1 and tensor.numel > 1}
    leading = {tensor.dims[0] for tensor in tensors if tensor.rank > 1 and not tensor.is_index}
    if len(lengths) != 1 or not lengths < leading:
        return tensors, ()
    kept = [tensor for tensor in tensors if tensor.rank < 2 or tensor.dims[0] in lengths]
    return kept, ("tables and pools are not counted",)


def _goes_with(tensor: Tensor, largest: Tensor) -> bool:
    """Whether the kernel would pass over all of `largest`, given this other operand."""
    if tensor.numel == largest.numel or tensor.dims[:1] == largest.dims[:1]:
        return True
    if tensor.is_index:
        return not tensor.rank or tensor.numel == largest.rows
    is_vector = tensor.numel == 1 or (tensor.numel in tensor.dims and tensor.numel in largest.dims)
    return is_vector or tensor.rows == largest.rows
