"""The roles of an unknown op's tensors, for kernels that pass over rows: norms, RoPE, cache writes, activations."""

import re
from collections.abc import Iterator
from itertools import permutations

from perf_models import DType, Elementwise
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.classify import Category
from tracelens_graph.workloads.cues import kernels_say, says
from tracelens_graph.workloads.norm import narrow_output
from tracelens_graph.workloads.operands import Operands, Roles, Tensor, require, total_bytes
from tracelens_graph.workloads.streaming import MAY_BE_TABLE, ONCE

_RESIDUAL = r"(^|_|fused|with)add|residual|(^|_)res_"
# AITER's add_rmsnorm_quant_kernel also serves plain norms; its first bool template argument turns the addition on.
_ADDITION_OFF = r"add\w*quant\w*<(?:(?!true|false).)*false"
_LOGITS = ("logits", "target_logits", "probs", "target_probs")
_AUTOGRAD_FUNCTION = re.compile(r"[A-Z]\w*(Function|Func|Fn)")
_GATED = r"(and|act|silu|gelu)_?mul|glu(?!on)"


def find_norm(operands: Operands) -> Iterator[Roles]:
    call = operands.call
    x = _input(operands)
    alike = [t for t in operands.tensors if t is not x and t.numel == x.numel and t.is_float and t.rank > 1]
    is_listed = narrow_output(x, operands.tensors) is not None
    quantises = (
        not is_listed and len(alike) < 2 and says(call, "(fp8|int8|fp4|group|block).*quant|quant.*(fp8|int8|fp4)")
    )
    is_backward = says(call, "bwd|backward|grad")
    # A second tensor is the output, unless there is a narrow one or the name speaks of an addition.
    adds = len(alike) > 1 or is_listed or quantises or (says(call, _RESIDUAL) and not kernels_say(call, _ADDITION_OFF))
    yield {
        "x": x,
        "residual": alike[0] if alike and adds and not is_backward else None,
        "quantises": quantises,
        "backward": is_backward,
        "centered": all(kernel.category != Category.RMS_NORM for kernel in call.kernels) and not says(call, "rms"),
    }


def find_quantize(operands: Operands) -> Iterator[Roles]:
    require(not says(operands.call, "dequant|cast_back"))
    yield {"x": _input(operands)}


def _input(operands: Operands) -> Tensor:
    floats = [tensor for tensor in operands.tensors if tensor.is_float and tensor.rank]
    require(floats)
    return max(floats, key=lambda tensor: (tensor.numel, tensor.rank, -tensor.dtype.bits))


def find_rope(operands: Operands) -> Iterator[Roles]:
    index, rows, tables = _by_tokens(operands)
    require(len(tables) == 1)
    # Outputs repeat the shapes of Q and K.
    q, *others = rows
    shapes = {tensor.dims: tensor for tensor in others if tensor.dims != q.dims}
    k = next(iter(shapes.values()), others[0] if others else None)
    heads = [size for size in operands.integers if size >= tables[0].width and q.width % size == 0]
    yield {"index": index, "q": q, "k": k, "table": tables[0], "head": heads[0] if len(heads) == 1 else None}


def find_cache_write(operands: Operands) -> Iterator[Roles]:
    index, rows, pools = _by_tokens(operands)
    require(len(rows) <= 2 and pools)
    yield {"index": index, "pool": pools[0], **dict(zip("kv", rows, strict=False))}


def _by_tokens(operands: Operands) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """The positions or slots, the tensors with a row for each, and the other ones; the largest first."""
    indices = [tensor for tensor in operands.tensors if tensor.is_index and tensor.rank]
    require(len({tensor.width for tensor in indices}) == 1)
    data = sorted((t for t in operands.tensors if t.rank > 1 and not t.is_index), key=lambda tensor: -tensor.numel)
    rows = [tensor for tensor in data if tensor.dims[0] == indices[0].width]
    require(rows)
    return indices[0], rows, [tensor for tensor in data if tensor not in rows]


def find_gated_activation(operands: Operands) -> list[Roles]:
    pairs = permutations(operands.tensors, 2) if says(operands.call, _GATED) else ()
    return [{"out": out, "x": x} for out, x in pairs]


def find_aten(operands: Operands) -> list[Roles]:
    """No roles, for an ATen op: with a pointwise kernel, it broadcasts all its operands."""
    return [{}] if operands.call.site.op.name.startswith("aten::") else []


def find_logits(operands: Operands) -> Iterator[Roles]:
    yield {"logits": operands.named(*_LOGITS)}


def find_index_tables(operands: Operands) -> Iterator[Roles]:
    """No roles, for a kernel that takes only indices. A table of addresses may stand for any amount of data."""
    names = " ".join(operands.by_name)
    require(
        not re.search("ptrs|addr", names) and all(t.is_index and "unsigned" not in t.type for t in operands.tensors)
    )
    yield {}


def read_stream(operands: Operands) -> Estimate:
    """One pass over the operands of an op that nothing else explains. Unfit if one may be a table or a buffer."""
    tensors = [tensor for tensor in operands.tensors if not (tensor.rank == 1 and tensor.dtype == DType.UINT8)]
    require(tensors and not any(isinstance(value, tuple) for value in operands.inputs))
    tensors, assumptions = _without_tables(tensors)
    largest = max(tensors, key=lambda tensor: (tensor.numel, tensor.bytes))
    require(all(_goes_with(tensor, largest) for tensor in tensors), MAY_BE_TABLE)
    size = total_bytes(tensors)
    categories = {kernel.category for kernel in operands.call.kernels}
    has_partner = any(tensor is not largest and tensor.numel * 4 >= largest.numel for tensor in tensors)
    is_gated = says(operands.call, _GATED)
    # Two tensors of one shape are no gated input and its output, and autograd's functions return their results.
    is_pair = len(tensors) == 2 and tensors[0].dims == tensors[1].dims
    returns = (is_gated and is_pair) or _AUTOGRAD_FUNCTION.fullmatch(operands.call.site.op.name)
    keeps_size = not categories & {Category.REDUCE, Category.SAMPLING, Category.QUANT}
    if is_gated and len(tensors) == 1 and operands.call.site.op.name.endswith("Backward"):
        size *= 5
        assumptions = ("the saved gate and up, and their gradients, are sized after the output's gradient",)
    elif (returns or not has_partner) and not assumptions and keeps_size:
        size += largest.bytes / (2 if is_gated and not has_partner else 1)
        assumptions = ("the output is not recorded, and is sized after the input",)
    return Estimate(Elementwise(elements=largest.numel, operand_bytes=size), (ONCE, *assumptions))


def _without_tables(tensors: list[Tensor]) -> tuple[list[Tensor], tuple[str, ...]]:
    """The tensors less the tables: given one index per token, any tensor with other rows is a table."""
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
    fits_a_row = tensor.numel in largest.dims or largest.width % tensor.numel == 0  # a weight for a row or a head
    is_vector = tensor.numel == 1 or (tensor.numel in tensor.dims and fits_a_row)
    return is_vector or tensor.rows == largest.rows
