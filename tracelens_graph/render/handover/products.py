"""A GEMM as torch passes it to a BLAS library: transposes, leading dimensions, batch strides, bias and scales."""

from dataclasses import dataclass
from math import isfinite
from typing import Literal, NamedTuple

from perf_models import DType, Gemm
from tracelens_graph.base.arrays import ceil_div
from tracelens_graph.classify import name_facts
from tracelens_graph.render.handover.calls import (
    PLAIN_FLOATS,
    LeftOut,
    TracedCall,
    argument,
    dtype_of,
    need,
    strides_of,
)
from tracelens_graph.trace.ops import Arg, Op

LINEAR_LAYOUT = "the layout is that of torch's linear on contiguous tensors, since the strides are not recorded"
# Of each op: the position of its first matrix, and of `out` where that is passed.
_POSITIONS = {
    "aten::mm": (0, 2),
    "aten::bmm": (0, 2),
    "aten::addmm": (1, 5),
    "aten::baddbmm": (1, 5),
    "aten::_addmm_activation": (1, 6),
    "aten::_scaled_mm": (0, 8),
}


class BlasMatrix(NamedTuple):
    dtype: str
    is_transposed: bool  # its columns are contiguous, not its rows
    leading: int  # the stride of the other axis
    batch_stride: int = 0


@dataclass(frozen=True)
class Product:
    """out[m, n] = x[m, k] @ w[k, n]. BLAS is column-major, so its A is `w`, its B is `x`, and m and n swap."""

    m: int
    n: int
    k: int
    x: BlasMatrix
    w: BlasMatrix
    out: BlasMatrix
    batch: int = 1
    alpha: float = 1
    beta: float = 0  # the factor of a matrix that is added
    bias: str = ""  # the dtype of a vector that the kernel adds
    activation: Literal["none", "relu", "gelu"] = "none"
    scales: Literal["none", "tensor", "row"] = "none"
    is_tf32: bool = False
    assumptions: tuple[str, ...] = ()

    @property
    def transposes(self) -> str:
        """BLAS's transA and transB."""
        return "".join("T" if matrix.is_transposed else "N" for matrix in (self.w, self.x))


def gemm_of(call: TracedCall) -> Gemm:
    if not isinstance(call.model, Gemm):
        raise LeftOut(f"its sizes are unknown: {call.entry.estimate.missing or 'it is no plain GEMM'}")
    return call.model


def has_block_scales(call: TracedCall) -> bool:
    """Return whether the weights have a scale for each block of 128 by 128, and not one a tensor or a channel."""
    gemm = gemm_of(call)
    if call.op is None:
        is_by_block = gemm.scale_bytes * 128 * 128 == 4 * gemm.n * gemm.k
        need(is_by_block or gemm.scale_bytes <= 4 * gemm.n, "its scales cover blocks other than 128 by 128")
        return is_by_block
    scales = [arg for arg in call.op.args if arg.type == "float" and arg.dims != (gemm.m, gemm.n)]
    blocks = sorted(ceil_div(size, 128) for size in (gemm.n, gemm.k))
    if blocks != [1, 1] and any(sorted(arg.dims) == blocks for arg in scales):
        return True
    is_by_row = scales and all(arg.numel in (1, gemm.m, gemm.n) for arg in scales)
    need(is_by_row, "its scales cover blocks other than 128 by 128")
    return False


def goes_to_blas(call: TracedCall) -> bool:
    """Return whether torch gave this GEMM to cuBLAS or hipBLASLt. Without an op, the kernel's name tells."""
    site = call.entry.site
    return site.op.name in _POSITIONS if site else name_facts(call.kernel).blas is not None


def blas_product(call: TracedCall) -> Product:
    """Return the product that torch gave to cuBLAS or hipBLASLt. Raises LeftOut for any other GEMM."""
    gemm, site = gemm_of(call), call.entry.site
    need(goes_to_blas(call), "it is not one of torch's matrix products, which go to cuBLAS or hipBLASLt")
    if site is None or call.op is None:
        return linear_product(call)
    first = _POSITIONS[site.op.name][0]
    if any(strides_of(argument(site.op, at)) is None for at in (first, first + 1)):
        in_linear = any(op.name == "aten::linear" for op in site.ancestors)
        need(in_linear, "the trace has no strides, so the layout is unknown: profile with torch 2.4 or later")
        return linear_product(call)
    return _traced_product(site.op, gemm)


def linear_product(call: TracedCall) -> Product:
    """Return the product of a linear layer, whose weight is stored as [n, k]."""
    gemm, site = gemm_of(call), call.entry.site
    is_plain = gemm.a == gemm.b and gemm.a in PLAIN_FLOATS
    need(is_plain, "it is quantised, and only recorded arguments show its op and scales: use `tracelens-graph record`")
    need(gemm.batch == 1, "only recorded arguments show a batched product's strides: use `tracelens-graph record`")
    if site and site.op.name in _POSITIONS:
        has_bias = site.op.name != "aten::mm"
    elif (blas := name_facts(call.kernel).blas) and blas.adds_bias is not None:
        has_bias = blas.adds_bias  # a compiler may have moved the bias into the next kernel
    else:
        has_bias = gemm.bias_elements > 0
    m, n, k, dtype = gemm.m, gemm.n, gemm.k, PLAIN_FLOATS[gemm.a]
    return Product(
        *(m, n, k),
        x=BlasMatrix(dtype, False, k),
        w=_matrix(dtype, (k, n), (1, k)),
        out=BlasMatrix(dtype, False, n),
        bias=dtype if has_bias else "",
        is_tf32=gemm.compute == DType.TF32,
        assumptions=(*call.entry.estimate.assumptions, LINEAR_LAYOUT),
    )


def _traced_product(op: Op, gemm: Gemm) -> Product:
    first, out_at = _POSITIONS[op.name]
    x, w = argument(op, first), argument(op, first + 1)
    need(len(x.dims) == len(w.dims) in (2, 3), "its operands are not matrices")
    (m, k), n, batch = x.dims[-2:], w.dims[-1], x.dims[0] if len(x.dims) == 3 else 1
    is_scaled = op.name == "aten::_scaled_mm"
    need(gemm.out in PLAIN_FLOATS and (is_scaled or gemm.out == gemm.a), "its result has a dtype of its own")
    need(is_scaled or not argument(op, out_at).text, "its result has a dtype of its own")
    out, given = BlasMatrix(PLAIN_FLOATS[gemm.out], False, n, m * n if batch > 1 else 0), argument(op, out_at)
    if given.dims == (*x.dims[:-1], n) and strides_of(given):
        out = _traced_matrix(given)
    need(not out.is_transposed, "its result is column-major")
    added: dict[str, object] = _scaling(op, m, n) if is_scaled else _addition(op, n) if first else {}
    is_tf32 = gemm.compute == DType.TF32
    return Product(m, n, k, _traced_matrix(x), _traced_matrix(w), out, batch, is_tf32=is_tf32, **added)  # type: ignore[arg-type]


def _addition(op: Op, n: int) -> dict[str, object]:
    """Return what addmm adds. torch fuses only a contiguous vector, and copies anything else into the result first."""
    added, beta, alpha = op.args[0], argument(op, 3).value, argument(op, 4).value
    beta, alpha = (value if type(value) in (int, float) and isfinite(value) else 1 for value in (beta, alpha))
    is_vector = added.dims in ((n,), (1, n)) and (strides_of(added) or (1,))[-1] == 1
    if not (is_vector and beta == 1 and n > 1 and len(op.args[1].dims) == 2):
        return {"alpha": alpha, "beta": beta}
    activation = "none" if op.name == "aten::addmm" else "gelu" if argument(op, 5).value else "relu"
    return {"alpha": alpha, "bias": dtype_of(added), "activation": activation}


def _scaling(op: Op, m: int, n: int) -> dict[str, object]:
    of_x, of_w, bias = (argument(op, at) for at in (2, 3, 4))
    is_by_row = (of_x.dims, of_w.dims) == ((m, 1), (1, n))
    is_by_tensor = of_x.numel == of_w.numel == 1
    need(of_x.type == of_w.type == "float" and (is_by_row or is_by_tensor), "its scales are per block")
    return {"scales": "tensor" if is_by_tensor else "row", "bias": dtype_of(bias) if bias.is_tensor else ""}


def _traced_matrix(arg: Arg) -> BlasMatrix:
    strides = strides_of(arg) or ()
    matrix = _matrix(dtype_of(arg), arg.dims[-2:], strides[-2:])
    if len(arg.dims) == 2 or arg.dims[0] == 1:
        return matrix
    is_copied = strides[-2:] != ((1, matrix.leading) if matrix.is_transposed else (matrix.leading, 1))
    return matrix._replace(batch_stride=arg.dims[1] * arg.dims[2] if is_copied else strides[0])


def _matrix(dtype: str, dims: tuple[int, ...], strides: tuple[int, ...]) -> BlasMatrix:
    """Return the layout by torch's rule: BLAS reads a matrix in place if one axis is contiguous, else a copy."""
    (rows, columns), (row_stride, column_stride) = dims, strides
    is_contiguous = (columns == 1 or column_stride == 1) and (rows == 1 or row_stride == columns)
    if not is_contiguous and row_stride == 1 and column_stride >= rows:
        return BlasMatrix(dtype, True, column_stride)
    is_in_place = (is_contiguous or column_stride == 1) and row_stride >= columns
    return BlasMatrix(dtype, False, row_stride if is_in_place else columns)
