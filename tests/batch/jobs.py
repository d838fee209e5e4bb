"""The traces of a job's ranks, from when each rank reaches each collective."""

from tests.builders import api, kernel, op, write_trace
from tests.reports import ALL_REDUCE, GEMM

TRANSFER = 40


def run_job(computes, *, groups=None, transfer=TRANSFER, late_end=lambda: 0):
    """Each rank's kernels as (name, start, duration, group).

    computes[call][rank] is how long the rank computes before that collective. A collective ends `transfer` after the
    last of its group has come; groups[call] lists the groups, all ranks by default.
    """
    size = len(computes[0])
    kernels, now = [[] for _ in range(size)], [10] * size
    for call, durations in enumerate(computes):
        for group in groups[call] if groups else [list(range(size))]:
            end = max(now[rank] + durations[rank] for rank in group) + transfer
            for rank in group:
                arrival, leaving = now[rank] + durations[rank], end + late_end()
                kernels[rank] += [
                    (GEMM, now[rank], durations[rank], None),
                    (ALL_REDUCE, arrival, leaving - arrival, group),
                ]
                now[rank] = leaving
    return kernels


def events_of(kernels, *, offset=0, rate=1, name_groups=False):
    """As a rank's own clock shows them."""
    events = []
    for correlation, (name, start, duration, group) in enumerate(kernels, 1):
        start = offset + rate * start
        events += [api(correlation, start - 2), kernel(name, correlation, start, round(rate * duration, 3))]
        if group and name_groups:
            events.append(op("record_param_comms", start - 3, 2.5, [[8]], args={"Process Group Ranks": str(group)}))
    return events


def write_ranks(folder, events_by_rank, world_size=None):
    ranks = events_by_rank if isinstance(events_by_rank, dict) else dict(enumerate(events_by_rank))
    size = world_size or len(ranks)
    return [
        write_trace(folder / f"trace{rank}.json", events, distributedInfo={"rank": rank, "world_size": size})
        for rank, events in ranks.items()
    ]
