"""One rank's GPU events in the order of their launch, to ask what a step launched."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tracelens_graph.base.arrays import NONE, Bools, Ints, distinct, pick
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.owners import find_owners


class Launches:
    """One rank's launches, sorted on first use: most traces' annotations describe their steps without them.

    In a trace without any API calls, an event's own start stands in for the time of its launch.
    """

    def __init__(self, trace: Trace, rank: int) -> None:
        self._trace, self._rank = trace, rank

    @cached_property
    def _events(self) -> Ints:
        trace = self._trace
        if not len(trace.api):
            return np.flatnonzero((trace.gpu.rank == self._rank) & trace.gpu.timed)
        events = np.flatnonzero((trace.gpu.rank == self._rank) & (trace.launch != NONE))
        return events[np.argsort(trace.api.start[trace.launch[events]], kind="stable")]

    @cached_property
    def times(self) -> Ints:
        """When each event was launched, rising."""
        trace = self._trace
        return trace.api.start[trace.launch[self._events]] if len(trace.api) else trace.gpu.start[self._events]

    def by_name(self, events: Ints, number_for: Callable[[str], int]) -> Ints:
        """A number for each event, worked out once per kernel name."""
        names = self._trace.gpu.name[events]
        name, first = distinct(names)
        return np.array([number_for(self._trace.names[each]) for each in names[first].tolist()], np.int32)[name]

    def gpu_time(self, start: int, end: int) -> int:
        """The nanoseconds of the GPU events that were launched from `start` until just before `end`."""
        first, last = np.searchsorted(self.times, [start, end])
        return int(self._trace.gpu.duration[self._events[first:last]].sum())

    def of_kernels(self, is_wanted: Callable[[str], object]) -> tuple[Ints, Ints]:
        """The events of the kernels with a wanted name, and the times of their launches, rising."""
        names = self._trace.gpu.name[self._events]
        wanted = [name for name in np.flatnonzero(np.bincount(names)).tolist() if is_wanted(self._trace.names[name])]
        found = np.isin(names, wanted)
        return self._events[found], self.times[found]

    def are_replayed(self, events: Ints) -> Bools:
        """Whether a graph launched each event."""
        trace = self._trace
        return np.isin(pick(trace.api.name, trace.launch[events]), trace.name_numbers("GraphLaunch"))

    def rows_of(self, events: Ints) -> list[int]:
        """The rows of kernels that run one block per row: from the grid, else from the op's first input, else 0."""
        trace = self._trace
        grids = [trace.geometries[geometry].grid for geometry in trace.gpu.geometry[events].tolist()]
        if all(grids):
            return [grid[0] for grid in grids]
        owners = find_owners(trace, trace.launch[events])
        rows = [next((arg.dims[0] for arg in site.op.args if len(arg.dims) > 1), 0) for site in owners.sites]
        return [0 if site == NONE else rows[site] for site in owners.site.tolist()]
