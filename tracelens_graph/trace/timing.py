"""How the GPU events lie in time: their overlap on a stream, and times that cannot be right."""

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import Bools, Ints, distinct, groups
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.text import counted, shorten
from tracelens_graph.trace.columns import Trace

# A kernel may start early and overlap the one before it. It does not outlast this many later ones by this long.
_OVERRUNS = ((3, 2_000_000), (1, 100_000_000))


class Timing(Struct, frozen=True):
    gpus: list[tuple[int, int]]  # (rank, device), sorted
    gpu_of_event: Ints
    exclusive: Ints  # nanoseconds that overlap no earlier event of the stream


def measure_timing(trace: Trace, diagnostics: Diagnostics) -> Timing:
    gpu = trace.gpu
    numbers, first = distinct(gpu.rank, gpu.device)
    found = list(zip(gpu.rank[first].tolist(), gpu.device[first].tolist(), strict=True))
    gpus = sorted(found)
    gpu_of_event = np.array([gpus.index(each) for each in found], np.int32)[numbers]

    exclusive, overlong = gpu.duration.copy(), np.zeros(len(gpu), bool)
    timed = np.flatnonzero(gpu.timed)
    for _, rows in groups(distinct(gpu_of_event[timed], gpu.stream[timed])[0]):
        events = timed[rows]
        start = gpu.start[events]
        end = start + gpu.duration[events]
        overlong[events] = suspect = _overruns(end)
        covered = np.maximum.accumulate(np.where(suspect, start, end))
        exclusive[events[1:]] = np.maximum(end[1:] - np.maximum(start[1:], covered[:-1]), 0)

    _report(trace, len(gpu) - len(timed), np.flatnonzero(overlong), diagnostics)
    return Timing(gpus, gpu_of_event, exclusive)


def _overruns(end: Ints) -> Bools:
    suspect = np.zeros(len(end), bool)
    for later, nanoseconds in _OVERRUNS:
        suspect[:-later] |= end[:-later] > end[later:] + nanoseconds
    return suspect


def _report(trace: Trace, untimed: int, overlong: Ints, diagnostics: Diagnostics) -> None:
    if untimed:
        diagnostics.add(
            "bad_timestamps",
            f"{counted(untimed, 'GPU event')} with a start of 0, which the profiler writes when it has no time: "
            "kept in the tables, but left out of the timeline.",
        )
    if len(overlong):
        worst = overlong[np.argmax(trace.gpu.duration[overlong])]
        name, milliseconds = shorten(trace.names[trace.gpu.name[worst]], 60), trace.gpu.duration[worst] / 1e6
        diagnostics.add(
            "bad_timestamps",
            f"{counted(len(overlong), 'GPU event')} ran far over later kernels of the same stream (the longest is "
            f"{name}, {milliseconds:,.1f} ms). The durations are kept as written; profile again before you trust them.",
        )
