"""Evidence that a config has the right layers but the wrong widths: recorded shapes, launch grids and time."""

import re
from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from perf_models import Device, Model, roofline
from tracelens_graph.architectures.blocks.block import Weight
from tracelens_graph.architectures.blocks.stem import VOCABULARY_PADDING
from tracelens_graph.architectures.marks import RunKernel
from tracelens_graph.base.arrays import ceil_div
from tracelens_graph.base.text import shorten
from tracelens_graph.trace.ops import Arg, Op

_PRODUCT_OP = re.compile("mm|linear|matmul", re.IGNORECASE)
_UNPACKED_DTYPE = re.compile(r"float$|double|Half|BFloat16|Float8")
_LARGEST_CACHE_BYTES = 256 << 20  # so much of the weights may stay on the chip from one pass to the next
_LEAST_FROM_MEMORY = 0.25  # a cache is at most four times as fast
_CLOCK_SLACK, _BANDWIDTH_SLACK = 1.25, 1.05  # for a card that runs above its datasheet
_PADDING = 128  # servers may pad an FP8 weight to whole blocks
_ALL = "all its matrix products"


class Mismatch(Exception):
    """Why a pass that has the model's layers gets no shapes."""


class Timed(NamedTuple):
    """A role's matrix products in one pass."""

    role: str
    model: Model
    weight_bytes: float  # of a call, with the fewest experts
    calls: int
    time_us: float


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


def check_time(products: Sequence[Timed], device: Device) -> None:
    """Raises Mismatch if the pass beats its roofline, or a role reads its weights faster than memory can."""
    traffic = sum(product.calls * product.weight_bytes for product in products)
    from_memory = max(1 - _LARGEST_CACHE_BYTES / max(traffic, 1), _LEAST_FROM_MEMORY)
    least: defaultdict[str, float] = defaultdict(float)
    measured: defaultdict[str, float] = defaultdict(float)
    for role, model, weight_bytes, calls, time_us in products:
        if (limit := roofline(model, device)) and time_us > 0:
            memory_us = limit.memory_us * weight_bytes / model.bytes * from_memory
            least[role] += calls * max(limit.compute_us / _CLOCK_SLACK, memory_us / _BANDWIDTH_SLACK)
            least[_ALL] += calls * max(limit.compute_us, memory_us)
            measured[role] += time_us
            measured[_ALL] += time_us
    for key in sorted(least, key=lambda key: -least[key]):
        if least[key] > measured[key]:
            raise Mismatch(
                f"{key} took {measured[key]:,.0f} us in a pass, but would need at least {least[key]:,.0f} us at the "
                f"roofline of {device.name}"
            )
