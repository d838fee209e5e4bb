"""What can show that a config has a pass's layers but other widths: recorded shapes, launch grids and time."""

import re
from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from perf_models import Device, Model, roofline
from tracelens_graph.architectures.marks import Kernel
from tracelens_graph.architectures.parallel import Mismatch
from tracelens_graph.architectures.shard import VOCABULARY_PADDING, Weight
from tracelens_graph.base.text import shorten
from tracelens_graph.trace.ops import Op

_PRODUCT = re.compile("mm|linear|matmul", re.IGNORECASE)
_UNPACKED = re.compile(r"float$|double|Half|BFloat16|Float8")
# cuBLAS's names for kernels with one block per tile: the tile, and the cluster to which the grid is rounded up.
_TILED = re.compile(
    r"nvjet_(?:sm\d+_)?[a-z]+_(\d+)x(\d+)_\d+x\d+_(\d+)x(\d+)_(?!.*splitK)|(?:ampere|turing)_\w+gemm_\w+?_(\d+)x(\d+)_"
)
_PERSISTENT_SHARE = 0.7  # of the SMs: a grid as large may hold fewer blocks than there are tiles
_LARGEST_CACHE_BYTES = 256 << 20  # so much of the weights may stay on the chip from one pass to the next
_LEAST_FROM_MEMORY = 0.25  # a cache is at most four times as fast
_CLOCK_SLACK, _BANDWIDTH_SLACK = 1.25, 1.05  # for a card that runs above its datasheet
_ALL = "all its matrix products"


class Timed(NamedTuple):
    """A role's matrix products in one pass."""

    role: str
    model: Model
    weight_bytes: float  # of a call, with the fewest experts
    calls: int
    time_us: float


def recorded_rows(op: Op | None, role: str, weight: Weight) -> int | None:
    """The rows of a recorded product. Packed weights say nothing here; plain ones must be the config's."""
    matrices = [arg for arg in op.args if len(arg.dims) > 1] if op and _PRODUCT.search(op.name) else []
    if len(matrices) < 2 or not all(_UNPACKED.search(arg.type) for arg in matrices) or weight.batch > 1:
        return None
    slack = VOCABULARY_PADDING if role == "lm_head" else 1
    for at, arg in enumerate(matrices):
        if any(k == weight.k and 0 <= n - weight.n < slack for k, n in (arg.dims[-2:], arg.dims[:-3:-1])):
            others = matrices[:at][::-1] + matrices[at + 1 :]
            return next((prod(other.dims[:-1]) for other in others if other.dims[-1] == weight.k), None)
    shapes = shorten(" and ".join(str(list(arg.dims)) for arg in matrices), 80)
    raise Mismatch(f"{role} should have a weight of {weight.k} x {weight.n}, but its recorded shapes are {shapes}")


def check_grid(kernel: Kernel, role: str, weight: Weight, rows: int | None, sms: int | None) -> None:
    found = _TILED.match(kernel.name)
    if not found or not kernel.grid or weight.batch > 1 or not sms:
        return
    height, width, *cluster = (int(size) or 1 for size in found.groups() if size)
    high, wide = cluster or (1, 1)
    blocks = prod(kernel.grid[:2])
    may_persist = bool(cluster) and blocks >= _PERSISTENT_SHARE * sms
    for n_tile, n_group, m_tile, m_group in ((height, high, width, wide), (width, wide, height, high)):
        across = _tiles(weight.n, n_tile, n_group)
        if rows is None:
            if may_persist or blocks % across == 0:
                return
        elif blocks == (tiles := across * _tiles(rows, m_tile, m_group)) or (may_persist and blocks < tiles):
            return
    outputs = f"{rows} x {weight.n}" if rows else f"{weight.n} columns of"
    raise Mismatch(f"{role} should have {outputs} outputs, but its kernel runs {blocks} tiles of {height} x {width}")


def _tiles(size: int, tile: int, group: int) -> int:
    return -(-size // (tile * group)) * group


def check_time(products: Sequence[Timed], device: Device) -> None:
    """With the fewest experts, a pass cannot beat its roofline, nor a role read its weights faster than memory can."""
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
