"""Host events of one kind, indexed by thread and time."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tracelens_graph.base.arrays import NONE, Ints, groups, run_starts, sort_order

_SLACK_NS = 1  # a tool that rewrites times as floats can move an end by this much


def nesting_order(thread: Ints, start: Ints, end: Ints, *tie_breaks: NDArray[Any]) -> Ints:
    """Return the rows by thread and start, an outer one before those inside it."""
    order = sort_order(start, -end, *tie_breaks)
    return order[np.argsort(thread[order], kind="stable")]


class Spans(Struct, frozen=True, dict=True):
    """Host events in nesting order. Times are nanoseconds; names and threads index the trace's lists."""

    name: Ints
    thread: Ints
    start: Ints
    end: Ints

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: Ints) -> "Spans":
        return Spans(self.name[rows], self.thread[rows], self.start[rows], self.end[rows])

    @cached_property
    def parent(self) -> Ints:
        """The innermost span that holds all of each span. A child that outlasts its parent moves up a level."""
        parent = np.arange(-1, len(self) - 1, dtype=np.int32)
        for first, last in pairwise([*run_starts(self.thread).tolist(), len(self)]):
            # Spans that outlast all before them have no parent, and would each climb through all of those.
            end = self.end[first:last]
            parent[first:last][np.append(True, np.maximum.accumulate(end[:-1]) + _SLACK_NS < end[1:])] = NONE
        self._climb(parent, self.end, parent)
        return parent

    def innermost(self, inner: "Spans") -> Ints:
        """Return, for each of `inner`, the innermost of these spans that holds all of it on the same thread."""
        found = self.begun_by(inner.thread, inner.start)
        self._climb(found, inner.end, self.parent)
        return found

    def begun_by(self, thread: Ints, time: Ints) -> Ints:
        """Return the last span of each thread that began at that time or before it."""
        found = np.full(len(time), NONE, np.int32)
        for number, rows in groups(thread):
            first, last = np.searchsorted(self.thread, np.array([number, number + 1], self.thread.dtype)).tolist()
            count = np.searchsorted(self.start[first:last], time[rows], "right")
            found[rows] = np.where(count > 0, first + count - 1, NONE)
        return found

    def holding(self, inner: "Spans") -> Ints:
        """Return the rows of the spans in which any of `inner` begins."""
        bounds = np.append(run_starts(self.thread), len(self)).tolist()
        found = [np.empty(0, np.int64)]
        for first, last in pairwise(bounds):
            times = np.append(np.sort(inner.start[inner.thread == self.thread[first]]), np.iinfo(np.int64).max)
            begun = np.searchsorted(self.start[first:last], times, "right")
            following = np.repeat(times, np.diff(begun, prepend=0))  # the first time from each span's start on
            found.append(first + np.flatnonzero(following <= self.end[first:last]))
        return np.concatenate(found)

    def _climb(self, found: Ints, end: Ints, parent: Ints) -> None:
        """Replace each of `found` by its first ancestor that lasts until `end`, in place."""
        active = np.flatnonzero(found != NONE)
        while len(active := active[self.end[found[active]] + _SLACK_NS < end[active]]):
            found[active] = parent[found[active]]
            active = active[found[active] != NONE]
