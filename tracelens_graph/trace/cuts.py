"""Stretches of time that are cut out of a trace, so that later events move up."""

from dataclasses import dataclass, field

import numpy as np

from tracelens_graph.base.arrays import Ints


@dataclass(frozen=True)
class Cuts:
    """Sorted stretches that do not overlap, in nanoseconds on the file's clock."""

    start: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    end: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def shorten(self, time: Ints) -> Ints:
        """Return the times with the cuts before them taken off. A time inside a cut moves to the cut's start."""
        ended = np.searchsorted(self.end, time, "right")
        next_start = np.append(self.start, np.iinfo(np.int64).max)[ended]
        return np.asarray(np.minimum(time, next_start) - self._total_before()[ended])

    def restore(self, time: Ints) -> Ints:
        """Return shortened times on the file's clock again. A time at a cut is put before it."""
        total = self._total_before()
        return np.asarray(time + total[np.searchsorted(self.start - total[:-1], time)])

    def _total_before(self) -> Ints:
        return np.append(0, np.cumsum(self.end - self.start))
