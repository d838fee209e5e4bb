"""Which of an unknown op's tensors are a product's input and weight."""

from itertools import permutations

from tracelens_graph.classify import Category
from tracelens_graph.workloads.cues import says
from tracelens_graph.workloads.operands import Operands, Roles, Tensor, require
from tracelens_graph.workloads.weights import Matrix, matrices_for


def find_gemm(operands: Operands) -> list[Roles]:
    products = sum(kernel.category == Category.GEMM and not kernel.helper for kernel in operands.call.kernels)
    require(products < 2, "the op launches several products, and its shapes do not say which is which")
    if says(operands.call, "wgrad|weight_grad|grad_weight") and (gradients := _weight_gradients(operands)):
        return gradients
    found: list[tuple[tuple[bool, ...], Roles]] = []
    for x, weight in permutations([tensor for tensor in operands.tensors if tensor.rank >= 2], 2):
        is_row_major = x.strides is None or x.strides[-1] == 1 or x.width == 1
        if weight.rank <= 3 and is_row_major and not x.is_index and (x.is_float or not weight.is_float):
            for matrix in matrices_for(operands, x, weight):
                found.append((_oddity(operands, x, weight, matrix), {"x": x, "w": weight, "form": matrix.form}))
    ordered = [roles for _, roles in sorted(found, key=lambda each: each[0])]
    # Where two quantised tensors share K, the wider ones are their scales and their result.
    return [roles for roles in ordered if roles["x"].is_narrow and roles["x"].type == roles["w"].type] or (
        ordered or _weight_gradients(operands)
    )


def _weight_gradients(operands: Operands) -> list[Roles]:
    """Return the readings as X.T @ W, whose K is the rows of both."""
    matrices = [tensor for tensor in operands.tensors if tensor.rank >= 2 and tensor.is_float]
    return [
        {"x": x, "w": weight, "form": "kn", "turn_x": True}
        for x, weight in permutations(matrices, 2)
        if x.dims[:-1] == weight.dims[:-1] and x.type == weight.type
    ]


def _oddity(operands: Operands, x: Tensor, weight: Tensor, matrix: Matrix) -> tuple[bool, ...]:
    """A sort key that puts the usual naming of M, N and K first, among readings of equal work."""
    is_transposed = weight.strides is not None and weight.strides[-1] != 1
    has_row_scales = any(t.rank == 2 and t.dims[0] == x.rows and t not in (x, weight) for t in operands.tensors)
    # In (A, B, C), C @ B.T has the shape of A. The input is the one that stands just before the weight.
    before = operands.tensors[: operands.tensors.index(weight)][-1:]
    is_output = any(t is not x and (t.type, t.rows, t.width) == (x.type, x.rows, matrix.n) for t in before)
    return is_output, (matrix.form == "kn") != is_transposed, not has_row_scales, x.rows > matrix.n
