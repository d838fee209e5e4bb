"""The time in which a GPU works on a step, with overlap counted once."""

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import Floats, Ints, distinct, sums
from tracelens_graph.trace.columns import GpuEvents


def busy_by_step(gpu: GpuEvents, step_of_event: Ints, gpu_of_event: Ints) -> tuple[Ints, Ints, Floats]:
    """Number the pairs of a step and a GPU. Return each event's number, and each one's first event and busy us."""
    number, first = distinct(step_of_event, gpu_of_event)
    end = gpu.start + gpu.duration
    covered = pd.Series(end).groupby(number).cummax().groupby(number).shift(fill_value=0).to_numpy()
    added = np.where(gpu.timed, np.maximum(end - np.maximum(gpu.start, covered), 0), gpu.duration)
    return number, first, sums(number, added, len(first)) / 1000
