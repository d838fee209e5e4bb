"""The run of kernels that repeats in a graph of a model that is no decoder."""

from typing import NamedTuple

import numpy as np

from tracelens_graph.base.arrays import Ints, groups

_MAX_PERIODS = 64
_LEAST_SHARE = 0.25  # of the graph: a repeat that covers less is a loop inside a layer
_LEAST_SECOND = 0.8  # of a layer: the last one may end differently


class Repeat(NamedTuple):
    start: int
    period: int
    layers: int  # whole ones


def find_repeat(sequence: Ints) -> Repeat | None:
    """Return the longest stretch in which the sequence equals itself one period later."""
    best, longest = None, 0
    for period in _likely_periods(sequence):
        if len(sequence) - period <= longest:  # no longer period can match more
            break
        differs = np.flatnonzero(np.concatenate(([True], sequence[period:] != sequence[:-period], [True])))
        at = int(np.argmax(np.diff(differs)))
        matched = int(differs[at + 1] - differs[at] - 1)
        if matched > longest and matched >= _LEAST_SECOND * period and matched + period >= _LEAST_SHARE * len(sequence):
            best, longest = Repeat(int(differs[at]), period, matched // period + 1), matched
    return best


def _likely_periods(sequence: Ints) -> list[int]:
    """Return the commonest distances from a value to its next few uses, shortest first."""
    distances = [np.empty(0, np.int64)]
    for _, places in groups(sequence):
        distances += [places[later:] - places[:-later] for later in range(1, min(len(places), 9))]
    counts = np.bincount(np.concatenate(distances))
    common = np.argsort(-counts, kind="stable")[:_MAX_PERIODS]
    return sorted(period for period in common.tolist() if period > 1 and counts[period])
