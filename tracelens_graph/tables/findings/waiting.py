"""Time in which the GPU computes nothing: gaps that recur, and communication that nothing hides."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import NONE, Bools
from tracelens_graph.classify import Category
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.gaps import BETWEEN_STEPS, INSIDE_REPLAYS, PLACES, Gaps
from tracelens_graph.tables.host_idle import SERVING, HostIdle

_REMEDIES = (
    "Look for waits between the graph's streams, for copy nodes, and for a launch that the host is slow to submit",
    "The host launches too slowly or waits for the GPU: capture this work in a graph, or remove the synchronisation",
    "Overlap the host's scheduling, input preparation and sampling with the previous step (asynchronous scheduling)",
)
_BETWEEN_TRAINING_STEPS = "Load the next batch ahead, in pinned memory, and do not wait for the loss in every step"
_SLOW_SERVER = "The host is the limit: use asynchronous scheduling, full graphs, larger batches or a less loaded CPU"
_SLOW_GRAPH_LAUNCH = "Launch each graph while the GPU still has work, since a launch takes time (more when profiled)"


def recurring_gaps(analysis: Analysis, gaps: Gaps, idle: HostIdle, largest: pd.DataFrame) -> Iterator[Finding]:
    """Yield a finding for each kind of step whose real time is known, and one for each place of the other gaps."""
    remedies = list(_REMEDIES)
    if analysis.steps.is_training:
        remedies[BETWEEN_STEPS] = _BETWEEN_TRAINING_STEPS
    for number, real in enumerate(idle.real_steps):
        own = idle.timed_by == number
        if (gain_us := float(idle.real_us[own].sum())) > 0:
            place = int(np.argmax(np.bincount(gaps.place[own], idle.real_us[own])))
            remedy = remedies[place] if place == INSIDE_REPLAYS or real.phase not in SERVING else _SLOW_SERVER
            advice = (
                f"Without the profiler {real.name} takes {real.wall_us:,.0f} us, and the GPU works for "
                f"{real.busy_us:,.0f} of them. {remedy}."
            )
            name = "idle in steps" if real.phase == "unknown" else f"idle in {real.phase} steps"
            time_us = gaps.length[own & gaps.recurs].sum() / 1000
            yield Finding("idle", name, advice, time_us, gain_us, phase=real.phase, recoverable_us_min=gain_us)
    for place in range(len(PLACES)):
        own = gaps.recurs & (gaps.place == place) & (idle.timed_by == NONE)
        if idle.excess_us[own].sum() > 0:
            yield _untimed(gaps, idle, own, PLACES[place], remedies[place], largest)


def _untimed(gaps: Gaps, idle: HostIdle, own: Bools, name: str, remedy: str, largest: pd.DataFrame) -> Finding:
    lengths_us = gaps.length[own] / 1000
    call = next(iter(largest.host_call[(largest.place == name) & largest.recurs].dropna()), "")
    remedy = _SLOW_GRAPH_LAUNCH if "GraphLaunch" in call else remedy
    under = f", the largest under {call}" if call else ""
    advice = f"{len(lengths_us):,} gaps of up to {lengths_us.max():,.1f} us{under}. {remedy}."
    gain_us = float(np.nansum(idle.real_us[own])) or np.nan
    if np.isnan(gain_us):
        advice = f"The profiler may cause this: confirm it with --step-time-us first. {advice}"
    finding = Finding("idle", f"idle {name.replace('_', ' ')}", advice, lengths_us.sum(), gain_us)
    return finding._replace(recoverable_us_max=idle.excess_us[own].sum())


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
