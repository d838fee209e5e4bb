"""Which API call launched each GPU event."""

from typing import NamedTuple

import numpy as np

from tracelens_graph.base.arrays import NONE, Hashes, Ints, groups, pick
from tracelens_graph.trace.ids import match_ids

_FEW = 0.05  # of the GPU events


class Linkable(NamedTuple):
    """One rank's API calls, or its GPU events."""

    correlation: Hashes
    start: Ints
    owner: Ints  # the process of a call, or the device of an event


def match_launches(calls: Linkable, events: Linkable) -> tuple[Ints, bool]:
    """Return each event's call (NONE without one), and whether the ids repeat as those of several profiles do."""
    found, repeats = match_ids(calls.correlation, calls.start, events.correlation, events.start)
    if not repeats:
        return found, False
    processes, devices = ([rows for _, rows in groups(each.owner)] for each in (calls, events))
    starts = [calls.start[rows] for rows in processes]
    # Time cannot tell apart the launches of processes that ran at once. Each has a GPU of its own.
    if len(processes) == len(devices) > 1 and max(map(np.min, starts)) <= min(map(np.max, starts)):
        for rows in devices:
            ids, times = events.correlation[rows], events.start[rows]
            tries = [pick(own, match_ids(calls.correlation[own], calls.start[own], ids, times)[0]) for own in processes]
            best = int(np.argmax([np.sum((call != NONE) & (calls.start[call] <= times)) for call in tries]))
            found[rows] = tries[best]
            del processes[best]
    ids, counts = np.unique(calls.correlation, return_counts=True)
    return found, bool(np.isin(events.correlation, ids[(counts > 1) & (ids != 0)]).mean() > _FEW)
