"""Dense products: two operands that share K, and around them an output, a bias and scales."""

from perf_models import DType, Gemm
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.classify import Category
from tracelens_graph.workloads.operands import Operands, Tensor, require, total_bytes
from tracelens_graph.workloads.reading import Reading, Slot
from tracelens_graph.workloads.weights import FINEST_SCALES, Matrix, arithmetic, matrices_for, quantising


def read_gemm(operands: Operands) -> Reading:
    x, weight = operands.tensor("x"), operands.tensor("w", 1, 2, 3)
    if operands.roles.get("turn_x"):
        x = Tensor(x.type, (x.width, x.rows))
        weight = Tensor(weight.type, (weight.rows, weight.width))
    matrix = _matrix(operands, x, weight)
    batch = weight.dims[0] if weight.rank == 3 else 1
    require(weight.rank < 3 or (x.rank == 3 and x.dims[0] == batch))
    m, n, k = x.rows // batch, matrix.n, matrix.k
    out, bias, scales = _companions(operands, x, weight, batch * max(m, n) * k, n)
    if weight.rank == 3 and weight.is_broadcast(0):
        batch, m = 1, batch * m
    elif weight.rank == 3 and x.is_broadcast(0):
        batch, n = 1, batch * n
    out_dtype = out.dtype if out else operands.dtype("out_dtype")
    types = arithmetic(operands, x, weight, matrix.packing, scales, out_dtype)
    model = Gemm(
        m=m,
        n=n,
        k=k,
        batch=batch,
        a=types.x,
        b=types.weights,
        out=types.out,
        bias_elements=bias.stored if bias and operands.roles.get("beta") != 0 else 0,
        scale_bytes=operands.roles.get("scale_bytes", total_bytes(scales)),
        compute=types.compute,
    )
    sides = {(Category.QUANT, Slot.BEFORE): quantising(x.rows, k, x.dtype, types)}
    return Reading(Estimate(model, types.assumptions), sides=sides)


def read_blas_gemm(operands: Operands) -> Gemm:
    """A product in BLAS's column-major terms, with a flag that transposes each operand. Bytes hold FP8."""
    x, weight, out = (operands.tensor(role, 2) for role in ("x", "w", "out"))
    turn_x, turn_w = operands.integer("turn_x"), operands.integer("turn_w")
    require(turn_x is not None and turn_w is not None)
    (m, k), (n, shared) = x.dims[:: -1 if turn_x else 1], weight.dims[:: 1 if turn_w else -1]
    require(k == shared and out.dims == (m, n))
    a, b, result = (DType.FP8 if tensor.dtype == DType.UINT8 else tensor.dtype for tensor in (x, weight, out))
    return Gemm(m=m, n=n, k=k, a=a, b=b, out=result)


def _matrix(operands: Operands, x: Tensor, weight: Tensor) -> Matrix:
    if weight.rank == 1:
        require(weight.width == x.width and weight.type == x.type)
        return Matrix("kn", x.width, 1, 1)
    fitting = matrices_for(operands, x, weight)
    require(len({(matrix.n, matrix.packing) for matrix in fitting}) == 1)
    return fitting[0]


def _companions(
    operands: Operands, x: Tensor, weight: Tensor, largest: int, n: int
) -> tuple[Tensor | None, Tensor | None, list[Tensor]]:
    """The output, the bias and the scales. A tensor that is none of these means that this is no plain product."""
    out, bias, scales = operands.optional("out"), operands.optional("bias"), []
    is_quantised = not (x.is_float and weight.is_float)
    for tensor in operands.rest:
        is_result = tensor.numel == x.rows * n and n in (tensor.width, 1) and tensor.rank >= min(x.rank, 2)
        if is_result and out is None and (x.is_narrow or not tensor.is_narrow):
            out = tensor
        elif bias is None and (is_result or tensor.dims == (n,)) and tensor.is_float:
            if is_quantised and tensor.dtype == DType.FP32:
                scales.append(tensor)
            else:
                bias = tensor
        elif tensor.rank == 1 and (tensor.is_index or (tensor.is_narrow and tensor.numel * FINEST_SCALES > largest)):
            continue  # a workspace or a permutation
        elif x.rank == weight.rank == 2 and tensor.dims[1:] == (x.rows, n) and tensor.dtype == DType.FP32:
            continue  # the partial results of a split along K
        elif tensor.numel > 1 or is_quantised:
            require(is_quantised and tensor.numel * FINEST_SCALES <= largest and not is_result)
            require(tensor.dims != (n, x.rows) or tensor.dtype == DType.FP32 or tensor.is_narrow)  # a result, turned
            scales.append(tensor)
    if weight.is_index and all(scale.is_index or scale.numel == 1 for scale in scales):
        # Packed weights always have scales. With as many groups as tokens, they have the shape of the result.
        if bias and bias.rank == 2:
            scales, bias = [*scales, bias], None
        elif out:
            scales, out = [*scales, out], None
    groups = {scale.dims[0] for scale in scales if scale.rank == 2 and not scale.is_index}
    require(all(zeros.dims[0] in groups for zeros in scales if zeros.is_index and zeros.rank))
    return out, bias, scales
