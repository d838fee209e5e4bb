"""Evidence that a config has the right layers but the wrong widths: recorded shapes, kernel names and launch grids."""

import re
from math import prod

from tracelens_graph.architectures.blocks.block import Weight
from tracelens_graph.architectures.blocks.stem import VOCABULARY_PADDING
from tracelens_graph.architectures.marks import RunKernel
from tracelens_graph.base.arrays import ceil_div
from tracelens_graph.base.text import shorten
from tracelens_graph.trace.ops import Arg, Op

_PRODUCT_OP = re.compile("mm|linear|matmul", re.IGNORECASE)
_UNPACKED_DTYPE = re.compile(r"float$|double|Half|BFloat16|Float8")
_PADDING = 128  # servers may pad an FP8 weight to whole blocks


class Mismatch(Exception):
    """Why a pass that has the model's layers gets no shapes."""


def why_not_product(kernel: RunKernel, role: str, weight: Weight, rows: int | None, sms: int | None) -> str:
    """Return why the kernel's shapes, name or grid rule out a product with this weight; empty if they do not."""
    if weight.batch > 1:
        return ""
    if (matrices := _matrices(kernel.op)) and _weight_among(matrices, role, weight) is None:
        shapes = shorten(" and ".join(str(list(arg.dims)) for arg in matrices), 80)
        return f"{role} should have a weight of {weight.k} x {weight.n}, but its recorded shapes are {shapes}"
    if (named := kernel.facts.weight_shape) and (named[0] != weight.k or not 0 <= named[1] - weight.n < _PADDING):
        return f"{role} should have a weight of {weight.k} x {weight.n}, but its kernel is for {named[0]} x {named[1]}"
    law = kernel.facts.grid_law
    if law and kernel.grid and sms and law.fits(kernel.grid, rows, weight.n, sms=sms) is False:
        outputs, tile = f"{rows} x {weight.n}" if rows else f"{weight.n} columns of", " x ".join(map(str, law.tile))
        return f"{role} should have {outputs} outputs, but its kernel runs {prod(kernel.grid)} tiles of {tile}"
    return ""


def why_not_reduction(helper: RunKernel, role: str, weight: Weight) -> str:
    """Return why the grid of cuBLAS's split-K sum rules out this weight; empty if it does not, or is no such sum."""
    tile = helper.facts.sum_block
    if not tile or len(helper.grid) < 2 or weight.batch > 1 or role == "lm_head":
        return ""
    if any(blocks == ceil_div(weight.n, size) for blocks, size in zip(helper.grid, tile, strict=False)):
        return ""
    return f"{role} should have {weight.n} columns, but its split-K sum has {helper.grid[0]} blocks of {tile[0]}"


def recorded_rows(op: Op | None, role: str, weight: Weight) -> int | None:
    """The rows of a product's input, where its shapes were recorded."""
    matrices = _matrices(op)
    at = _weight_among(matrices, role, weight) if weight.batch == 1 else None
    others = [] if at is None else matrices[:at][::-1] + matrices[at + 1 :]
    return next((prod(other.dims[:-1]) for other in others if other.dims[-1] == weight.k), None)


def _matrices(op: Op | None) -> list[Arg]:
    """Return a recorded product's matrices; none if they are packed, since the config gives unpacked sizes."""
    matrices = [arg for arg in op.args if len(arg.dims) > 1] if op and _PRODUCT_OP.search(op.name) else []
    return matrices if len(matrices) > 1 and all(_UNPACKED_DTYPE.search(arg.type) for arg in matrices) else []


def _weight_among(matrices: list[Arg], role: str, weight: Weight) -> int | None:
    slack = VOCABULARY_PADDING if role == "lm_head" else 1
    sides = ((at, *pair) for at, arg in enumerate(matrices) for pair in (arg.dims[-2:], arg.dims[:-3:-1]))
    return next((at for at, k, n in sides if k == weight.k and 0 <= n - weight.n < slack), None)
