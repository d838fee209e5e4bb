"""The ledger's entries as columns, for sums over ops, categories and steps."""

from dataclasses import dataclass, fields
from math import nan

import numpy as np

from perf_models.rooflines import attainable_share
from tracelens_graph.base.arrays import Floats
from tracelens_graph.shapes.ledger import Entry

_TUNED = 0.8  # of what the best kernels reach on their best shapes: what tuning can be trusted to give


@dataclass(frozen=True)
class Work:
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
        return cls(*np.array([_numbers(entry) for entry in entries], np.float64).reshape(-1, len(fields(cls))).T)


def _numbers(entry: Entry) -> tuple[float, ...]:
    model, limit, device = entry.work, entry.roofline, entry.device
    if not model:
        return (nan,) * len(fields(Work))
    fewest, most = model.bytes_range or (model.bytes, model.bytes)
    work = (model.flops, model.bytes, fewest, min(most, entry.most_bytes))
    if not limit or not device:
        return work + (nan,) * (len(fields(Work)) - len(work))
    least_compute, most_compute = (
        _scaled(limit.compute_us, flops, model.flops)
        for flops in (entry.cut.flops_range if entry.cut else (model.flops, model.flops))
    )
    least_memory, most_memory = (_scaled(limit.memory_us, moved, model.bytes) for moved in work[2:])
    of_compute, of_memory = (attainable_share(device, peak) for peak in (limit.precision, "bandwidth"))
    measured = device.attainable
    return (
        *work,
        *(limit.time_us, max(least_compute, least_memory), max(most_compute, most_memory)),
        *(limit.compute_us, limit.memory_us, limit.attainable_time_us),
        max(least_compute / measured.get(limit.precision, 1), least_memory / measured.get("bandwidth", 1)),
        max(most_compute / of_compute, most_memory / of_memory) / _TUNED,
    )


def _scaled(time_us: float, amount: float, expected: float) -> float:
    return time_us * (amount / expected) if expected else time_us
