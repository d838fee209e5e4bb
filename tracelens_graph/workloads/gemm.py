"""Dense products: two operands that share K, and around them an output, a bias and scales."""

from itertools import permutations

from perf_models import DType, Gemm
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.workloads.operands import Operands, Roles, Tensor, require, total_bytes
from tracelens_graph.workloads.reading import Reading, Slot
from tracelens_graph.workloads.weights import Matrix, arithmetic, matrices_for, quantising

_FINEST_SCALES = 8  # values per scale, with room for padding


def read_gemm(operands: Operands) -> Reading:
    x, weight = operands.tensor("x"), operands.tensor("w", 1, 2, 3)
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
    sides = {("GroupQuant", Slot.BEFORE): quantising(x.rows, k, x.dtype, types)}
    return Reading(Estimate(model, types.assumptions), sides=sides)


def find_gemm(operands: Operands) -> list[Roles]:
    products = sum(kernel.category == "GEMM" and not kernel.helper for kernel in operands.call.kernels)
    require(products < 2, "the op launches several products, and its shapes do not say which is which")
    found: list[tuple[tuple[bool, ...], Roles]] = []
    for x, weight in permutations([tensor for tensor in operands.tensors if tensor.rank >= 2], 2):
        is_row_major = x.strides is None or x.strides[-1] == 1 or x.width == 1
        if weight.rank <= 3 and is_row_major and not x.is_index and (x.is_float or not weight.is_float):
            for matrix in matrices_for(operands, x, weight):
                found.append((_oddity(operands, x, weight, matrix), {"x": x, "w": weight, "form": matrix.form}))
    ordered = [roles for _, roles in sorted(found, key=lambda each: each[0])]
    # Where two quantised tensors share K, the wider ones are their scales and their result.
    return [roles for roles in ordered if roles["x"].is_narrow and roles["x"].type == roles["w"].type] or ordered


def _oddity(operands: Operands, x: Tensor, weight: Tensor, matrix: Matrix) -> tuple[bool, ...]:
    """Orders readings of equal work, which differ in what they call M, N and K."""
    is_transposed = weight.strides is not None and weight.strides[-1] != 1
    has_row_scales = any(t.rank == 2 and t.dims[0] == x.rows and t not in (x, weight) for t in operands.tensors)
    # In (A, B, C), C @ B.T has the shape of A. The input is the one that stands just before the weight.
    before = operands.tensors[: operands.tensors.index(weight)][-1:]
    is_output = any(t is not x and (t.type, t.rows, t.width) == (x.type, x.rows, matrix.n) for t in before)
    return is_output, (matrix.form == "kn") != is_transposed, not has_row_scales, x.rows > matrix.n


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
        elif tensor.rank == 1 and (tensor.is_index or (tensor.is_narrow and tensor.numel * _FINEST_SCALES > largest)):
            continue  # a workspace or a permutation
        elif x.rank == weight.rank == 2 and tensor.dims[1:] == (x.rows, n) and tensor.dtype == DType.FP32:
            continue  # the partial results of a split along K
        elif tensor.numel > 1 or is_quantised:
            require(is_quantised and tensor.numel * _FINEST_SCALES <= largest and not is_result)
            require(tensor.dims != (n, x.rows) or tensor.dtype == DType.FP32 or tensor.is_narrow)  # a result, turned
            scales.append(tensor)
    groups = {scale.dims[0] for scale in scales if scale.rank == 2 and not scale.is_index}
    require(all(zeros.dims[0] in groups for zeros in scales if zeros.is_index and zeros.rank))
    return out, bias, scales
