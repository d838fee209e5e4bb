"""Norms and quantisation: tensors of one shape, a weight as wide as a row, and perhaps a narrow output with scales."""

from math import prod

from perf_models import DType, Norm, Quantize
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.workloads.cues import fp4_format
from tracelens_graph.workloads.operands import Operands, Tensor, require, total_bytes
from tracelens_graph.workloads.weights import FINEST_SCALES

_GROUP_SIZES = (16, 32, 64, 128, 256)  # an unnamed scalar of these values is taken for the quantisation's group
_SCALE_BYTES = 4


def read_norm(operands: Operands) -> Estimate:
    x = operands.tensor("x")
    require(x.is_float and x.rank)
    width, others = _row_width(operands, x), [tensor for tensor in operands.tensors if tensor is not x]
    alike = [tensor for tensor in others if tensor.numel == x.numel and tensor.is_float and tensor.rank > 1]
    narrow = narrow_output(x, others)
    small = [tensor for tensor in others if tensor not in alike and tensor is not narrow]
    require(all(tensor.numel <= max(width, x.numel // FINEST_SCALES) for tensor in small))
    residual = operands.optional("residual")
    require(residual is None or residual in alike or residual.dims == x.dims)
    is_backward, is_gated = bool(operands.roles.get("backward")), operands.optional("gate") is not None
    require(is_backward or len(alike) <= (3 if residual else 1) + is_gated)
    weights = [tensor for tensor in small if not narrow or (tensor.numel == width and tensor.rank == 1)]
    out, scale_bytes, assumptions = x.dtype, 0.0, ()  # type: DType, float, tuple[str, ...]
    if narrow or operands.roles.get("quantises"):
        out, scale_bytes, assumptions = _quantised(operands, x, narrow, [t for t in small if t not in weights])
    model = Norm(
        rows=x.numel // width,
        width=width,
        x=x.dtype,
        out=out,
        centered=bool(operands.roles.get("centered")) or operands.roles.get("rms") is False,
        residual=residual is not None,
        backward=is_backward,
        gated=is_gated,
        weight_bytes=total_bytes(weights),
        scale_bytes=scale_bytes,
    )
    return Estimate(model, assumptions)


def read_quantize(operands: Operands) -> Estimate:
    x = operands.tensor("x")
    others = [tensor for tensor in operands.tensors if tensor is not x]
    narrow = narrow_output(x, others)
    scales = [tensor for tensor in others if tensor is not narrow]
    require(x.is_float and x.rank and all(tensor.numel * 2 <= x.numel or tensor.numel == 1 for tensor in scales))
    require(
        all(tensor.bytes * FINEST_SCALES <= x.bytes or tensor.numel <= x.rows or tensor.is_narrow for tensor in scales)
    )
    require(not any(tensor.is_narrow and tensor.numel * 2 == x.numel for tensor in scales))  # a fused activation
    require(x.rank < 3 or not any(tensor.is_index for tensor in scales), "masked rows are data")
    out, scale_bytes, assumptions = _quantised(operands, x, narrow, scales)
    return Estimate(Quantize(rows=x.rows, width=x.width, x=x.dtype, out=out, scale_bytes=scale_bytes), assumptions)


def _row_width(operands: Operands, x: Tensor) -> int:
    if operands.roles.get("per_channel"):
        require(x.rank > 1)
        return x.numel // x.dims[1]
    width = prod(operands.sizes("shape") or (x.width,))
    require(width > 0 and x.numel % width == 0)
    return width


def narrow_output(x: Tensor, tensors: list[Tensor]) -> Tensor | None:
    """The quantised tensor with as many values as x. Bytes may hold two each."""
    narrow = (tensor for tensor in tensors if tensor.is_narrow)
    return next((t for t in narrow if t.numel == x.numel or (t.numel * 2, t.dtype) == (x.numel, DType.UINT8)), None)


def _quantised(
    operands: Operands, x: Tensor, narrow: Tensor | None, scales: list[Tensor]
) -> tuple[DType, float, tuple[str, ...]]:
    """The output's dtype, the bytes of its scales, and what that assumes."""
    if narrow:
        return narrow.dtype if narrow.numel == x.numel else DType.FP4, total_bytes(scales), ()
    if fp4_format(operands.call):
        dtype = DType.MXFP4 if fp4_format(operands.call) == DType.MXFP4 else DType.NVFP4
        return dtype, 0, (f"the output is not recorded; {dtype} assumed",)
    unlisted = "the output is not recorded; 8 bits assumed"
    if scales:
        return DType.FP8, total_bytes(scales), (unlisted,)
    group = next((size for size in operands.integers if size in _GROUP_SIZES and x.width % size == 0), x.width)
    return DType.FP8, x.numel // group * _SCALE_BYTES, (f"{unlisted}, with a scale for every {group} values",)
