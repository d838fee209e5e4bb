"""How much time an op could win, as a range."""

from typing import NamedTuple

import numpy as np

from tracelens_graph.base.arrays import Floats
from tracelens_graph.trace.columns import KERNEL, GpuEvents

GAINS = ("recoverable_us", "recoverable_us_min", "recoverable_us_max")
_FLOOR_PERCENTILE = 2  # the very shortest kernel is often an outlier
_HIGHEST_FLOOR_US = 10.0  # for a trace with no small kernel


class Targets(NamedTuple):
    """The time that some work would take once it is fixed, in the order of `GAINS`."""

    likely_us: Floats
    cautious_us: Floats
    hopeful_us: Floats

    def with_floor(self, floor_us: Floats | float) -> "Targets":
        """Return the times of kernels that take at least the floor. With caution, it comes on top of their work."""
        likely, cautious, hopeful = self
        return Targets(np.maximum(likely, floor_us), cautious + floor_us, np.maximum(hopeful, floor_us))


def kernel_floor_us(gpu: GpuEvents) -> float:
    """Return the time that a kernel with next to no work takes in this trace."""
    durations = gpu.duration[(gpu.kind == KERNEL) & (gpu.duration > 0)]
    if not len(durations):
        return 0.0
    return min(float(np.percentile(durations, _FLOOR_PERCENTILE, method="lower")) / 1000, _HIGHEST_FLOOR_US)
