"""The matrices that a weight tensor may hold, and the dtypes that a product with it runs in."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perf_models import DType, Quantize
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.classify import Category
from tracelens_graph.workloads.cues import fp4_format, fp32_arithmetic
from tracelens_graph.workloads.operands import Operands, Tensor, require

FINEST_SCALES = 8  # values per scale: NVFP4 has 16, and its scales may be padded to twice their number
_MARLIN_TILE = 16
_PACKINGS = {DType.UINT8: (1, 2), DType.INT8: (1, 2), DType.INT32: (8, 4)}


class Matrix(NamedTuple):
    form: str  # "nk" or "kn", with K packed; "awq", which is kn with N packed; or "marlin", in tiles
    k: int
    n: int
    packing: int  # values per stored element


class Arithmetic(NamedTuple):
    x: DType  # as the product reads it
    weights: DType
    out: DType
    compute: DType | None
    assumptions: tuple[str, ...]


def matrices(weight: Tensor) -> Iterator[Matrix]:
    rows, columns = weight.dims[-2:]
    packings = _PACKINGS.get(weight.dtype, (1,))
    for packing in (1,) if weight.is_stated else (2,) if weight.is_fp4 else packings:
        yield Matrix("nk", columns * packing, rows, packing)
        yield Matrix("kn", rows * packing, columns, packing)
        if weight.dtype == DType.INT32:
            yield Matrix("awq", rows, columns * packing, packing)
            yield Matrix("marlin", rows * _MARLIN_TILE, columns * packing // _MARLIN_TILE, packing)


def matrices_for(operands: Operands, x: Tensor, weight: Tensor) -> list[Matrix]:
    """The matrices in `weight` that x can be multiplied with. If packing hides N, another operand must show it."""
    width, form = logical_width(operands, x), operands.roles.get("form")
    fitting = [matrix for matrix in matrices(weight) if matrix.k == width and form in (None, matrix.form)]
    sizes = [size for tensor in operands.tensors if tensor not in (x, weight) for size in tensor.dims[-2:]]
    shown = [matrix for matrix in fitting if matrix.n in sizes]
    return shown if shown or weight.dtype == DType.INT32 else fitting


def logical_width(operands: Operands, x: Tensor) -> int:
    return x.width * (2 if _is_packed(operands, x) else 1)


def arithmetic(
    operands: Operands, x: Tensor, weight: Tensor, packing: int, scales: Sequence[Tensor], out: DType | None
) -> Arithmetic:
    require(x.is_float or x.is_narrow or x.dtype == weight.dtype != DType.INT32)
    weights, assumptions = _weights_dtype(operands, weight, packing, scales)
    a = DType.FP4 if _is_packed(operands, x) else x.dtype
    require(a != DType.UINT8, "the activations are stored as bytes, of an unknown format")
    if x.is_float and weights.bits < 16 and not x.is_stated:
        is_nested = any("quant" in op.name for op in operands.call.site.nested)
        if is_nested or any(kernel.category == Category.QUANT for kernel in operands.call.kernels):
            eight_bits = DType.INT8 if weights in (DType.INT8, DType.INT4) else DType.FP8
            is_fp4 = weights.precision == "fp4" and all(
                k.facts.precision.activation_bits != 8 for k in operands.call.kernels
            )
            a = DType.FP4 if is_fp4 else eight_bits
            assumptions += (f"the op quantises its activations; {a} assumed",)
        elif weights.bits >= 8:
            assumptions += (f"8-bit weights are taken to be widened to {a}",)
    if out is None:
        out = DType.BF16 if x.is_narrow else x.dtype
        assumptions += ("16-bit output assumed",) if x.is_narrow else ()
    compute, of_fp32 = fp32_arithmetic(operands.call, a)
    return Arithmetic(a, weights, out, compute, assumptions + of_fp32)


def quantising(rows: float, width: int, source: DType, types: Arithmetic) -> Estimate:
    """The work of a side kernel that quantises the activations before a product."""
    if types.x.bits >= source.bits:
        return Estimate(missing="the op's shapes do not show what this kernel quantises")
    return Estimate(Quantize(rows=round(rows), width=width, x=source, out=types.x), ("its scales are not counted",))


def _is_packed(operands: Operands, x: Tensor) -> bool:
    if x.is_fp4 or x.dtype != DType.UINT8:
        return x.is_fp4
    # Only 4-bit formats keep activations in bytes beside scales of one byte.
    byte_scales = sum(tensor.is_narrow for tensor in operands.tensors) >= 4
    return byte_scales or fp4_format(operands.call) is not None


def _weights_dtype(
    operands: Operands, weight: Tensor, packing: int, scales: Sequence[Tensor]
) -> tuple[DType, tuple[str, ...]]:
    bits = weight.dtype.bits / packing
    if bits != 4 or weight.is_stated:
        return DType.INT8 if weight.dtype in (DType.INT32, DType.UINT8) else weight.dtype, ()
    if scales:
        return DType.FP4 if weight.is_fp4 or any(scale.is_narrow for scale in scales) else DType.INT4, ()
    if weight.is_fp4 or fp4_format(operands.call):
        dtype = DType.NVFP4 if fp4_format(operands.call) == DType.NVFP4 else DType.MXFP4
        return dtype, (f"the weights' scales are not recorded; those of {dtype} assumed",)
    return DType.INT4, ("4-bit weights, whose scales are not recorded",)
