"""The grids that well-known CUDA kernels must have for an op's shapes. A broken law refutes a pairing."""

import re
from collections.abc import Callable
from enum import Enum
from itertools import zip_longest
from math import prod

from tracelens_graph.base.arrays import ceil_div
from tracelens_graph.classify import GridLaw, Trait, categories_with, name_facts
from tracelens_graph.graphs.aligning.kinship import aten_name
from tracelens_graph.trace.ops import Op

Grid = tuple[int, ...]


class Verdict(Enum):
    SILENT = "says nothing"
    ALLOWED = "fits these shapes, and those of other batch sizes"
    EXACT = "fits these shapes, and few others"
    BROKEN = "cannot come from these shapes"


Judge = Callable[[Grid], Verdict]  # of one kernel's grids, for one op

# Ops whose output is the broadcast of their inputs.
_POINTWISE = re.compile(
    "copy|fill|add|sub|rsub|mul|div|floor_divide|pow|neg|abs|exp|log|sin|cos|sqrt|rsqrt|reciprocal|tanh|sigmoid|silu|"
    "gelu|clamp|clamp_min|where|masked_fill|eq|ne|lt|le|gt|ge|addcmul|maximum|minimum|gelu_backward|silu_backward"
)
_ROW_WISE = categories_with(Trait.ROW_WISE)


def _shapes(op: Op) -> list[tuple[int, ...]]:
    return [arg.dims for arg in op.args if arg.is_tensor]


def _exactly(blocks: int) -> Judge:
    fitting = Verdict.EXACT if blocks > 1 else Verdict.SILENT
    return lambda grid: fitting if prod(grid) == blocks else Verdict.BROKEN


def _elements(op: Op) -> int:
    """The elements of a pointwise op's output; 0 where unknown."""
    sizes = [set(column) - {1} for column in zip_longest(*(dims[::-1] for dims in _shapes(op)), fillvalue=1)]
    known = _POINTWISE.fullmatch(aten_name(op.name) or "") and all(len(size) < 2 for size in sizes)
    return prod(size.pop() for size in sizes if size) if known else 0


def _strided(op: Op, name: re.Match[str]) -> Judge | None:
    """ATen's strided kernel: its template arguments are the threads of a block and the elements of a thread."""
    elements = _elements(op)
    return _exactly(ceil_div(elements, int(name[1]) * int(name[2]))) if elements else None


def _vectorized(op: Op, name: re.Match[str]) -> Judge | None:
    """ATen's vectorized kernel: the elements of a block depend on PyTorch's version, the GPU and the dtypes."""
    if not (elements := _elements(op)):
        return None
    allowed = {ceil_div(elements, block) for block in (256, 512, 1024, 2048, 4096)}
    return lambda grid: Verdict.ALLOWED if prod(grid) in allowed else Verdict.BROKEN


def _layer_norm(op: Op, name: re.Match[str]) -> Judge | None:
    normalized = op.args[1].value if len(op.args) > 1 else None
    if aten_name(op.name) not in ("native_layer_norm", "fused_rms_norm") or not isinstance(normalized, list):
        return None
    return _exactly(prod(op.args[0].dims[: -len(normalized)]))


def _top_k(op: Op, name: re.Match[str]) -> Judge | None:
    axis, dims = op.args[2].value if len(op.args) > 2 else None, op.args[0].dims
    if aten_name(op.name) != "topk" or not isinstance(axis, int) or not -len(dims) <= axis < len(dims) or 0 in dims:
        return None
    return _exactly(prod(dims) // dims[axis])


def _gather(op: Op, name: re.Match[str]) -> Judge | None:
    shapes = _shapes(op)
    if aten_name(op.name) != "gather" or len(shapes) < 2 or len(shapes[1]) != 2:
        return None
    by_rows = _exactly(shapes[1][0])
    return lambda grid: by_rows(grid[:1])


def _inductor(op: Op, name: re.Match[str]) -> Judge | None:
    """Inductor's kernels: the elements are a scalar argument, and a block takes XBLOCK of them."""
    if not (tiling := re.fullmatch(r"XBLOCK=([1-9]\d*)(?:,R\d?_?BLOCK=\d+)*", op.attribute("kernel_kwargs") or "")):
        return None
    block, scalars = int(tiling[1]), [arg.value for arg in op.args if not arg.is_tensor]
    reduced = int(name[1] != "poi")  # a reduction's length comes last
    elements = scalars[-1 - reduced] if len(scalars) > reduced else None
    alone = _exactly(ceil_div(elements, block)) if isinstance(elements, int) else None
    # A combined kernel has no op in its name, and is not passed the sizes that are constant.
    may_be_combined = re.fullmatch(r"_\d+", name.string[name.end() :])

    def judge(grid: Grid) -> Verdict:
        if _is_combined(scalars, block, grid):
            return Verdict.EXACT
        verdict = alone(grid) if alone else Verdict.SILENT
        return Verdict.SILENT if verdict is Verdict.BROKEN and may_be_combined else verdict

    return judge


def _is_combined(scalars: list[object], block: int, grid: Grid) -> bool:
    """Whether the grid is that of several kernels in one launch, each with its number of elements as an argument."""
    sizes = [size for size in scalars if isinstance(size, int)]
    return len(sizes) > 1 and sum(ceil_div(size, block) for size in sizes) == prod(grid) > len(sizes)


def _tiled_gemm(op: Op, law: GridLaw) -> Judge | None:
    shapes = _shapes(op)[aten_name(op.name) in ("addmm", "baddbmm") :]
    if aten_name(op.name) not in ("mm", "addmm", "bmm", "baddbmm") or len(shapes) < 2 or min(map(len, shapes[:2])) < 2:
        return None
    (*batch, rows, _), columns = shapes[0], shapes[1][-1]
    verdicts = {None: Verdict.SILENT, True: Verdict.ALLOWED, False: Verdict.BROKEN}
    return lambda grid: verdicts[law.fits(grid, rows, columns, batch=prod(batch))]


_SIZE = r"([1-9]\d{0,3})"
_LAWS: dict[re.Pattern[str], Callable[[Op, re.Match[str]], Judge | None]] = {
    re.compile(rf"void at::native::elementwise_kernel<{_SIZE}, {_SIZE},"): _strided,
    re.compile(r"void at::native::(?:vectorized|unrolled)_elementwise_kernel<"): _vectorized,
    re.compile(r"void at::native::\(anonymous namespace\)::vectorized_layer_norm_kernel<"): _layer_norm,
    re.compile(r"void at::native::sbtopk::gatherTopK<"): _top_k,
    re.compile(r"void at::native::vectorized_gather_kernel<"): _gather,
    re.compile(r"triton_(poi|per|red)_fused"): _inductor,
}


def grid_judge(op: Op, kernel: str) -> Judge | None:
    """Return the function that judges this kernel's grids for the op's shapes; None if no law applies."""
    if (tiled := name_facts(kernel).grid_law) and tiled.cluster:  # older GPUs' grids were not checked against ops
        return _tiled_gemm(op, tiled)
    for names, law in _LAWS.items():
        if name := names.match(kernel):
            return law(op, name)
    return None


def row_counts(op: Op, category: str) -> tuple[int, ...]:
    """Return the blocks of a row-wise kernel that runs one per row, as most do; nothing for other kernels."""
    dims = next((dims for dims in _shapes(op) if len(dims) > 1), None)
    return (dims[0], prod(dims[:-1])) if dims and category in _ROW_WISE else ()
