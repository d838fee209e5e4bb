"""The ledger's entries as columns, for sums over ops, categories and steps."""

from collections.abc import Iterable
from math import nan

import numpy as np
from msgspec import Struct

from perf_models import Device
from perf_models.rooflines import attainable_share
from tracelens_graph.base.arrays import Floats, Pool
from tracelens_graph.shapes.ledger import Entry

_TUNED = 0.8  # of what the best kernels reach on their best shapes: what tuning can be trusted to give


class Work(Struct, frozen=True):
    """The work and times of one call of each ledger entry. NaN where there is no model, or no roofline."""

    flops: Floats
    bytes: Floats
    fewest_bytes: Floats
    most_bytes: Floats
    roofline_us: Floats
    shortest_roofline_us: Floats
    longest_roofline_us: Floats
    compute_us: Floats
    memory_us: Floats
    attainable_us: Floats  # with the best kernels
    hopeful_us: Floats  # with the least work, and at the whole peak where no share was measured
    cautious_us: Floats  # with the most work, in a well tuned kernel

    @classmethod
    def of(cls, entries: list[Entry]) -> "Work":
        figures = _columns(map(_figures, entries), 9)
        flops, moved, fewest_bytes, most_bytes, fewest_flops, most_flops, compute_us, memory_us, attainable_us = figures
        of_compute, of_memory, measured_compute, measured_memory = _shares(entries)
        least_compute, most_compute = (_scaled(compute_us, amount, flops) for amount in (fewest_flops, most_flops))
        least_memory, most_memory = (_scaled(memory_us, amount, moved) for amount in (fewest_bytes, most_bytes))
        return cls(
            flops=flops,
            bytes=moved,
            fewest_bytes=fewest_bytes,
            most_bytes=most_bytes,
            roofline_us=np.maximum(compute_us, memory_us),
            shortest_roofline_us=np.maximum(least_compute, least_memory),
            longest_roofline_us=np.maximum(most_compute, most_memory),
            compute_us=compute_us,
            memory_us=memory_us,
            attainable_us=attainable_us,
            hopeful_us=np.maximum(least_compute / measured_compute, least_memory / measured_memory),
            cautious_us=np.maximum(most_compute / of_compute, most_memory / of_memory) / _TUNED,
        )


def _columns(rows: Iterable[tuple[float, ...] | None], width: int) -> Floats:
    return np.array([row or (nan,) * width for row in rows], np.float64).reshape(-1, width).T


def _figures(entry: Entry) -> tuple[float, ...] | None:
    if not (cost := entry.cost):
        return None
    flops, limit = cost.flops, cost.roofline
    return (
        *(flops, cost.bytes, cost.fewest_bytes, min(cost.most_bytes, entry.most_bytes)),
        *(entry.cut.flops_range if entry.cut else (flops, flops)),
        *((limit.compute_us, limit.memory_us, limit.attainable_time_us) if limit else (nan, nan, nan)),
    )


def _shares(entries: list[Entry]) -> Floats:
    """Return the attainable shares of the compute peak and of the bandwidth, then both with 1 for an assumed one."""
    peaks: Pool[tuple[Device | None, str]] = Pool()
    peak = [peaks[entry.device, limit.precision if (limit := entry.roofline) else ""] for entry in entries]
    shares = [
        (
            *(attainable_share(device, name) for name in (precision, "bandwidth")),
            *(device.attainable.get(name, 1) for name in (precision, "bandwidth")),
        )
        if device
        else None
        for device, precision in peaks.listed
    ]
    return _columns(shares, 4)[:, peak]


def _scaled(time_us: Floats, amount: Floats, expected: Floats) -> Floats:
    return time_us * np.divide(amount, expected, out=np.ones(len(amount)), where=expected != 0)
