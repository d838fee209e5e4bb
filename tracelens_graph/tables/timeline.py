"""The timeline table: how each GPU's time divides into compute, communication, copies and idleness."""

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import Ints, groups
from tracelens_graph.classify import Category
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import table_of
from tracelens_graph.tables.gaps import PLACES, Gaps
from tracelens_graph.trace.columns import KERNEL

_TIMES = (
    *("span_us", "busy_us", "idle_us", "compute_us", "exposed_communication_us", "exposed_memory_us"),
    *(f"idle_{place}_us" for place in PLACES),
    "one_off_stall_us",
)


def timeline_table(analysis: Analysis, gaps: Gaps) -> pd.DataFrame:
    """Return a row per GPU. If steps are chosen, the span is their busy time plus the gaps after their events."""
    gpu, chosen = analysis.trace.gpu, np.flatnonzero(analysis.selection.in_steps)
    is_communication, is_stall = analysis.in_category(Category.COMMUNICATION), gaps.is_stall
    is_compute = (gpu.kind == KERNEL) & ~is_communication
    rows = []
    for number, at in groups(analysis.timing.gpu_of_event[chosen]):
        events = chosen[at]
        events = events[gpu.start[events] != 0]
        busy, compute = _union(analysis, events), _union(analysis, events[is_compute[events]])
        with_communication = _union(analysis, events[is_compute[events] | is_communication[events]])
        own = gaps.gpu == number
        idle = [int(gaps.length[own & (gaps.place == place)].sum()) for place in range(len(PLACES))]
        parts = (compute, with_communication - compute, busy - with_communication)
        times = (busy + sum(idle), busy, sum(idle), *parts, *idle, int(gaps.length[own & is_stall].sum()))
        device = analysis.devices[number]
        rows.append(
            (
                *analysis.timing.gpus[number],
                device.name if device else None,
                *(nanoseconds / 1000 if len(events) else np.nan for nanoseconds in times),
                analysis.idle_is_reliable,
            )
        )
    types = {"rank": np.int64, "device": np.int64, "gpu": object, **dict.fromkeys(_TIMES, float), "idle_reliable": bool}
    return table_of(rows, types)


def _union(analysis: Analysis, events: Ints) -> int:
    start = analysis.trace.gpu.start[events]
    covered = np.maximum.accumulate(start + analysis.trace.gpu.duration[events])
    return int(covered[-1] - start[0] - np.maximum(start[1:] - covered[:-1], 0).sum()) if len(events) else 0
