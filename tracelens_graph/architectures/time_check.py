"""Refutes a config whose matrix products could not have run in the measured time."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from perf_models import Device, roofline
from tracelens_graph.architectures.blocks.block import OpSlot
from tracelens_graph.architectures.evidence import Mismatch
from tracelens_graph.architectures.rank import Rank
from tracelens_graph.base.lockstep import map_in_lockstep

_LARGEST_CACHE_BYTES = 256 << 20  # so much of the weights may stay on the chip from one pass to the next
_LEAST_FROM_MEMORY = 0.25  # a cache is at most four times as fast
_CLOCK_SLACK, _BANDWIDTH_SLACK = 1.25, 1.05  # for a card that runs above its datasheet
_ALL = "all its matrix products"


class CallFloor(Struct, frozen=True):
    """What one call of a product needs at least."""

    weight_bytes: float  # with the fewest experts
    times_us: tuple[float, float] | None  # to compute, and to read those bytes; None without a roofline


class Timed(NamedTuple):
    """A role's matrix products in one pass."""

    role: str
    floor: CallFloor
    calls: int
    time_us: float


def call_floors(rank: Rank, slot: OpSlot, device: Device, sizes: Sequence[int]) -> dict[int, CallFloor | None]:
    """Return the product's floor for each number of rows; None where it has no model."""
    one_token = rank.work(slot, 1)
    if callable(one_token) or not one_token.model:
        return dict.fromkeys(sizes)
    weight_bytes = (one_token.model.bytes_range or (one_token.model.bytes,))[0]
    floors = map_in_lockstep(partial(_floor, rank, slot, device, weight_bytes), sizes, [slot.role] * len(sizes))
    return dict(zip(sizes, floors, strict=True))


def _floor(rank: Rank, slot: OpSlot, device: Device, weight_bytes: float, rows: int) -> CallFloor | None:
    work = rank.work(slot, rows)
    if callable(work) or not work.model:
        return None
    if not (limit := roofline(work.model, device)):
        return CallFloor(weight_bytes, None)
    return CallFloor(weight_bytes, (limit.compute_us, limit.memory_us * weight_bytes / work.model.bytes))


def check_time(products: Sequence[Timed], device: Device) -> None:
    """Raises Mismatch if the pass beats its roofline, or a role reads its weights faster than memory can."""
    traffic = sum(product.calls * product.floor.weight_bytes for product in products)
    from_memory = max(1 - _LARGEST_CACHE_BYTES / max(traffic, 1), _LEAST_FROM_MEMORY)
    least: defaultdict[str, float] = defaultdict(float)
    measured: defaultdict[str, float] = defaultdict(float)
    for role, floor, calls, time_us in products:
        if floor.times_us and time_us > 0:
            compute_us, memory_us = floor.times_us[0], floor.times_us[1] * from_memory
            least[role] += calls * max(compute_us / _CLOCK_SLACK, memory_us / _BANDWIDTH_SLACK)
            least[_ALL] += calls * max(compute_us, memory_us)
            measured[role] += time_us
            measured[_ALL] += time_us
    for key in sorted(least, key=lambda key: -least[key]):
        if least[key] > measured[key]:
            raise Mismatch(
                f"{key} took {measured[key]:,.0f} us in a pass, but would need at least {least[key]:,.0f} us at the "
                f"roofline of {device.name}"
            )
