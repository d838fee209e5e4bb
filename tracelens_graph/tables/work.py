"""The ledger's entries as columns, for sums over ops, categories and steps."""

from collections.abc import Sequence
from math import nan
from operator import attrgetter

import numpy as np
from msgspec import Struct

from perf_models.rooflines import attainable_share
from tracelens_graph.base.arrays import Floats, Pool, distinct
from tracelens_graph.shapes.costs import Cost, Limit
from tracelens_graph.shapes.ledger import Entry

_TUNED = 0.8  # of what the best kernels reach on their best shapes: what tuning can be trusted to give
_NO_COST = Cost(nan, nan, nan, nan)
_NO_LIMIT = Limit(nan, nan, nan, "", nan, ())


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
        costs = [entry.cost or _NO_COST for entry in entries]
        limits = [entry.roofline or _NO_LIMIT for entry in entries]
        flops, moved, fewest_bytes, most_bytes = _columns(costs, "flops", "bytes", "fewest_bytes", "most_bytes")
        compute_us, memory_us, attainable_us = _columns(limits, "compute_us", "memory_us", "attainable_time_us")
        most_bytes = np.minimum(most_bytes, *_columns(entries, "most_bytes"))
        fewest_flops, most_flops = flops.copy(), flops.copy()
        for number, entry in enumerate(entries):
            if entry.cut:
                fewest_flops[number], most_flops[number] = entry.cut.flops_range
        of_compute, of_memory, measured_compute, measured_memory = _shares(entries, limits)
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


def _columns(records: Sequence[object], *names: str) -> list[Floats]:
    return [np.fromiter(map(attrgetter(name), records), np.float64, len(records)) for name in names]


def _shares(entries: list[Entry], limits: list[Limit]) -> Floats:
    """Return the attainable shares of the compute peak and of the bandwidth, then both with 1 for an assumed one."""
    gpus = np.array([id(entry.device) for entry in entries], np.int64)  # a device is slow to hash
    precisions: Pool[str] = Pool()
    peak, examples = distinct(gpus, np.array([precisions[limit.precision] for limit in limits], np.int32))
    shares = np.full((4, len(examples)), nan)
    for number, first in enumerate(examples.tolist()):
        if device := entries[first].device:
            names = (limits[first].precision, "bandwidth")
            shares[:2, number] = [attainable_share(device, name) for name in names]
            shares[2:, number] = [device.attainable.get(name, 1) for name in names]
    return shares[:, peak]


def _scaled(time_us: Floats, amount: Floats, expected: Floats) -> Floats:
    return time_us * np.divide(amount, expected, out=np.ones(len(amount)), where=expected != 0)
