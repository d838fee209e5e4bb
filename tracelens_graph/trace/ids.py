"""Joins events by the profiler's ids. These repeat in a file that holds several profiles; time then decides."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracelens_graph.base.arrays import NONE, Ints, run_starts, sort_order

_SKEW_NS = 1_000_000  # by how much an event may seem to precede its cause, since they are timed by two clocks
_FAR = np.iinfo(np.int64).max // 2


def match_ids(ids: NDArray[Any], starts: Ints, wanted: NDArray[Any], times: Ints) -> tuple[Ints, bool]:
    """Return the row with each wanted id (NONE without one), and whether any had several to choose from.

    Of several it is the last that started by that time, unless the next one is far closer.
    """
    if not len(ids):
        return np.full(len(wanted), NONE), False
    order = sort_order(ids, starts)
    ids = ids[order]
    runs = run_starts(wanted)  # all events of a replay want one id
    first = np.repeat(np.searchsorted(ids, wanted[runs]).clip(max=len(ids) - 1), np.diff(runs, append=len(wanted)))
    exists = ids[first] == wanted
    repeated = np.flatnonzero(exists & np.append(ids[1:] == ids[:-1], False)[first])
    if len(repeated):
        end = np.searchsorted(ids, wanted[repeated], "right")
        first[repeated] = _nearest(starts[order], first[repeated], end, times[repeated])
        exists &= (starts[order[first]] - times < _SKEW_NS) | (times == 0)  # else only a later profile has the id
    return np.where(exists, order[first], NONE), bool(len(repeated))


def _nearest(starts: Ints, first: Ints, end: Ints, times: Ints) -> Ints:
    """Return the place for each time within its own `starts[first:end]`, by a binary search of all at once."""
    low, high = first, end
    while (high - low > 1).any():
        middle = (low + high) // 2
        begun = starts[middle] <= times
        low, high = np.where(begun, middle, low), np.where(begun, high, np.maximum(middle, low + 1))
    ahead = np.where(low + 1 < end, starts[np.minimum(low + 1, end - 1)] - times, _FAR)
    return np.asarray(low + ((ahead < _SKEW_NS) & (ahead < (times - starts[low]) // 10)))
