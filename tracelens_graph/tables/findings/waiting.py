"""Time in which the GPU computes nothing: gaps that recur, and communication that nothing hides."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tracelens_graph.classify import Category
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.gaps import BETWEEN_STEPS, INSIDE_REPLAYS, PLACES, Gaps

_DISPATCH_NS = 2000  # the most that the hardware itself needs between two queued kernels
_REMEDIES = (
    "Look for waits between the graph's streams, for copy nodes, and for a launch that the host is slow to submit",
    "The host launches too slowly or waits for the GPU: capture this work in a graph, or remove the synchronisation",
    "Overlap the host's scheduling, input preparation and sampling with the previous step (asynchronous scheduling)",
)
_BETWEEN_TRAINING_STEPS = "Load the next batch ahead, in pinned memory, and do not wait for the loss in every step"
_SLOW_GRAPH_LAUNCH = "Launch each graph while the GPU still has work, since a launch takes time (more when profiled)"


def recurring_gaps(analysis: Analysis, gaps: Gaps, largest: pd.DataFrame) -> Iterator[Finding]:
    if not analysis.idle_is_reliable:
        return
    for place, name in enumerate(PLACES):
        lengths = gaps.length[gaps.recurs & (gaps.place == place)]
        if not len(lengths):
            continue
        recoverable = np.maximum(lengths - min(np.median(lengths), _DISPATCH_NS), 0).sum()
        call = next(iter(largest.host_call[(largest.place == name) & largest.recurs].dropna()), "")
        remedy = _BETWEEN_TRAINING_STEPS if analysis.steps.is_training and place == BETWEEN_STEPS else _REMEDIES[place]
        remedy = _SLOW_GRAPH_LAUNCH if "GraphLaunch" in call else remedy
        under = f", the largest under {call}" if call else ""
        advice = f"{len(lengths):,} gaps of up to {lengths.max() / 1000:,.1f} us{under}. {remedy}."
        if len(analysis.trace.frames) and place != INSIDE_REPLAYS:
            advice += " Recording Python stacks slows the host, so confirm this in a profile without them."
        if recoverable > 0:
            yield Finding("idle", f"idle {name.replace('_', ' ')}", advice, lengths.sum() / 1000, recoverable / 1000)


def exposed_communication(analysis: Analysis, timeline: pd.DataFrame) -> Iterator[Finding]:
    exposed = float(timeline.exposed_communication_us.sum())
    if exposed > 0:
        source = "ranks.csv" if timeline["rank"].nunique() > 1 else "a report of all ranks together, in ranks.csv,"
        advice = (
            "No compute runs beside these collectives: overlap them, fuse them with a neighbour or send less. The "
            f"figure is the most that this can win, and includes waiting for other ranks; {source} shows which one is "
            "late."
        )
        if not analysis.idle_is_reliable:
            advice = "Some events are lost or mistimed, so the trace does not show how much of this is really exposed."
        recoverable = exposed if analysis.idle_is_reliable else np.nan
        yield Finding("communication", "exposed communication", advice, exposed, recoverable, Category.COMMUNICATION)
