"""Time in which the GPU computes nothing: gaps that recur, and communication that nothing hides."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import NONE, Bools
from tracelens_graph.classify import Category
from tracelens_graph.servers.action import Facts
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.gaps import PLACES, Gaps
from tracelens_graph.tables.host_idle import HostIdle

_GRAPH_LAUNCH = " A graph's launch takes time, and more when profiled."


def recurring_gaps(analysis: Analysis, gaps: Gaps, idle: HostIdle, largest: pd.DataFrame) -> Iterator[Finding]:
    """Yield a finding for each kind of step whose real time is known, and one for each place of the other gaps."""
    for number, real in enumerate(idle.real_steps):
        own = idle.timed_by == number
        if (gain_us := float(idle.real_us[own].sum())) > 0:
            place = int(np.argmax(np.bincount(gaps.place[own], idle.real_us[own])))
            advice = (
                f"Without the profiler {real.name} takes {real.wall_us:,.0f} us, and the GPU works for "
                f"{real.busy_us:,.0f} of them."
            )
            name = "idle in steps" if real.phase == "unknown" else f"idle in {real.phase} steps"
            time_us = gaps.length[own & gaps.recurs].sum() / 1000
            finding = Finding("idle", name, advice, time_us, gain_us, phase=real.phase, recoverable_us_min=gain_us)
            yield finding._replace(facts=Facts(cause=PLACES[place]))
    for place in range(len(PLACES)):
        own = gaps.recurs & (gaps.place == place) & (idle.timed_by == NONE)
        if idle.excess_us[own].sum() > 0:
            facts = Facts(cause=PLACES[place], phase=analysis.usual_phase(gaps.before[own], gaps.length[own]))
            yield _untimed(gaps, idle, own, PLACES[place], largest)._replace(facts=facts)


def _untimed(gaps: Gaps, idle: HostIdle, own: Bools, name: str, largest: pd.DataFrame) -> Finding:
    lengths_us = gaps.length[own] / 1000
    call = next(iter(largest.host_call[(largest.place == name) & largest.recurs].dropna()), "")
    under = f", the largest under {call}" if call else ""
    advice = f"{len(lengths_us):,} gaps of up to {lengths_us.max():,.1f} us{under}."
    advice += _GRAPH_LAUNCH * ("GraphLaunch" in call)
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
            "No compute runs beside these collectives. The figure is the most that overlapping them can win, and "
            f"includes waiting for other ranks; {source} shows which one is late."
        )
        if not analysis.idle_is_reliable:
            advice = "Some events are lost or mistimed, so the trace does not show how much of this is really exposed."
        recoverable = exposed if analysis.idle_is_reliable else np.nan
        described = ("communication", "exposed communication", advice)
        yield Finding(*described, exposed, recoverable, Category.COMMUNICATION, facts=_longest_collective(analysis))


def _longest_collective(analysis: Analysis) -> Facts:
    gpu = analysis.trace.gpu
    events = np.flatnonzero(analysis.in_category(Category.COMMUNICATION) & analysis.selection.in_steps)
    if not len(events):
        return Facts()
    longest = analysis.kernels[int(np.argmax(np.bincount(gpu.name[events], gpu.duration[events])))]
    return Facts(kernel=longest.short_name, phase=analysis.usual_phase(events, gpu.duration[events]))
