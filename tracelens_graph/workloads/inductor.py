"""Inductor's kernels. Their ops list whole tensors, with no mark of what is touched, and then the loops' sizes."""

from itertools import takewhile
from math import prod

from perf_models import Elementwise
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.workloads.cues import says
from tracelens_graph.workloads.operands import Operands, Tensor, require
from tracelens_graph.workloads.streaming import ONCE

_NEEDS_INPUT = r"gelu|silu|relu|tanh|sigmoid|addmm|convolution"


def read_inductor(operands: Operands) -> Estimate:
    """One pass over each tensor, or over the slice of it that the loops can reach."""
    tensors, (loops, assumptions) = operands.tensors, _loops(operands)
    elements = sum(loops)
    is_gated = says(operands.call, "silu|gelu") and says(operands.call, "mul")
    counts = [t.stored if is_gated and t.stored == 2 * elements else _touched(t, loops, tensors) for t in tensors]
    size = sum(count * tensor.dtype.bits / 8 for count, tensor in zip(counts, tensors, strict=True))
    full = [tensor for tensor in tensors if tensor.stored * 8 > elements]
    if len(full) == 1 and full[0].stored == elements and not operands.roles and says(operands.call, _NEEDS_INPUT):
        in_place = Elementwise(elements=elements, operand_bytes=size + full[0].bytes)
        return Estimate(in_place, ("the only large operand is taken to change in place",))
    is_capped = sum(counts) < sum(tensor.stored for tensor in tensors)
    once = f"{ONCE}, and at most one element of it per iteration" if is_capped else ONCE
    return Estimate(Elementwise(elements=elements, operand_bytes=size), (once, *assumptions))


def _loops(operands: Operands) -> tuple[list[int], tuple[str, ...]]:
    """The iterations of each kernel that the launch combines, largest first; and what that assumes.

    One kernel lists one or two loops, after any dynamic sizes. A combo kernel lists the outputs of each of its kernels.
    """
    sizes, last = [tensor.numel for tensor in operands.tensors], operands.integers[-2:]
    require(sizes and last, "the trace does not record the size of the kernel's loop")
    require(last[-1] > 0)
    reduces = operands.roles.get("reduces")
    outputs = [tensor.numel for tensor in operands.tensors if tensor.rank > 1 and not tensor.is_index]
    combined = sorted(takewhile(outputs.__contains__, reversed(operands.integers)), reverse=True)
    if len(combined) < 2 or prod(last) <= max(sizes):
        iterations = prod(last) if reduces or prod(last) in sizes else last[-1]
        require(iterations > 0)
        return [iterations], ()
    if not reduces:
        return combined, ()
    length = 1 << max((max(sizes) // sum(combined)).bit_length() - 1, 0)  # the largest power of two that fits
    return [count * length for count in combined], (f"the combined reductions are taken to be {length} long",)


def _touched(tensor: Tensor, loops: list[int], tensors: list[Tensor]) -> int:
    """The elements of a tensor that the kernel reads or writes: all, a slice for each loop, or the indexed rows."""
    if tensor.stored in loops:
        return tensor.stored
    sliced = 0
    for loop in loops:
        sliced += loop if sliced + loop <= tensor.stored else 0
    indices = [each.numel for each in tensors if each.is_index and each.rank]
    rows = [each.dims[0] for each in tensors if each is not tensor and each.rank > 1 and not each.is_index]
    is_table = tensor.rank == 2 and len(indices) == 1 and indices[0] in rows and tensor.dims[0] not in rows
    return min(sliced or tensor.stored, indices[0] * tensor.width if is_table else tensor.stored)
