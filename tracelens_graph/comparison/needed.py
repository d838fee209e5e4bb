"""The time that the GPU needs for its work: the figure that `--fail-above` judges."""

import numpy as np

from tracelens_graph.base.arrays import NONE, Ints, groups
from tracelens_graph.tables.analysis import Analysis


def needed_time(analysis: Analysis) -> tuple[Ints, Ints]:
    """Return, per GPU event, the nanoseconds that it adds to its GPU's busy time, and its replay's gap before it.

    Other gaps are the host's. With a kernel filter only the chosen kernels count, without their waits and the gaps.
    """
    gpu, replay, by_kernel = analysis.trace.gpu, analysis.replays.of_event, analysis.selection.by_kernel
    end = gpu.start + gpu.duration
    start = end - analysis.timing.exclusive if by_kernel else gpu.start
    busy, gaps = end - start, np.zeros(len(gpu), np.int64)
    timed = np.flatnonzero(gpu.timed & analysis.selection.shown if by_kernel else gpu.timed)
    last_start = np.full(len(analysis.replays.graph) + 1, np.iinfo(np.int64).min)
    if not by_kernel:
        replayed = timed[replay[timed] != NONE]
        np.maximum.at(last_start, replay[replayed], start[replayed])
    for _, rows in groups(analysis.timing.gpu_of_event[timed]):
        events = timed[rows][np.argsort(start[timed[rows]], kind="stable")]
        later, covered = events[1:], np.maximum.accumulate(end[events])[:-1]
        busy[later] = np.maximum(end[later] - np.maximum(start[later], covered), 0)
        replay_goes_on = np.maximum.accumulate(last_start[replay[events]])[:-1] >= start[later]
        gaps[later] = np.maximum(start[later] - covered, 0) * replay_goes_on
    return busy, gaps
