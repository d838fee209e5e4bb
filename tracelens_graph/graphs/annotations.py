"""Which annotation lies around a capture or a graph launch."""

from collections.abc import Callable

import numpy as np

from tracelens_graph.base.arrays import NONE, Ints, groups
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.spans import Spans


def annotations_over(trace: Trace, is_wanted: Callable[[str], object], spans: Spans) -> Ints:
    """For each span, the wanted annotation of its thread that overlaps it most; NONE where none does."""
    marks = trace.annotations
    names = [number for number in np.unique(marks.name).tolist() if is_wanted(trace.names[number])]
    rows = np.flatnonzero(np.isin(marks.name, names))
    found = np.full(len(spans), NONE, np.int32)
    for thread, own in groups(marks.thread[rows]):
        asked, own = np.flatnonzero(spans.thread == thread), rows[own]
        start, end = spans.start[asked], spans.end[asked]
        following = np.searchsorted(marks.start[own], start, "right")
        near = own[np.clip([following - 1, following], 0, len(own) - 1)]
        overlap = np.minimum(marks.end[near], end) - np.maximum(marks.start[near], start)
        best = near[overlap.argmax(axis=0), np.arange(len(asked))]
        found[asked] = np.where(overlap.max(axis=0) >= (end > start), best, NONE)
    return found
