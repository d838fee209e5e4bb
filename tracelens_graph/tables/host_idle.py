"""How much of the time that the GPU waited for the host is real, and how much the profiler may have caused."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Bools, Floats, Ints, pick, sums
from tracelens_graph.base.diagnostics import Diagnostic
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import optional
from tracelens_graph.tables.gaps import INSIDE_REPLAYS, Gaps
from tracelens_graph.trace.busy import busy_by_step

SERVING = ("prefill", "decode", "mixed", "draft", "verify")
_DISPATCH_NS = 2000  # the most that the hardware itself needs between two queued kernels
_EVENT_US = 10  # a generous cost of recording one op, call or Python frame
_LIKE_TOKENS = 1.25  # a recording's step time holds for steps whose tokens are within this factor
_NOTABLE = 0.05  # of the run, or of a step
_SLOWER_KERNELS = 1.1  # the profiler may stretch the GPU's own time by this much
_OTHER_LOAD = 3  # a real step this many times as long as the profiled one is of another load, or in another unit


class RealStep(NamedTuple):
    """Steps whose wall time without the profiler is known. The other times are medians of the profile."""

    phase: str
    wall_us: float
    profiled_us: float
    busy_us: float

    @property
    def name(self) -> str:
        return "a step" if self.phase == "unknown" else f"a {self.phase} step"


class HostIdle(Struct, frozen=True):
    """The arrays have a value for each gap."""

    excess_us: Floats  # of a recurring gap, beyond what the hardware needs
    real_us: Floats  # the part of that which remains without the profiler; NaN where nothing tells
    timed_by: Ints  # into `real_steps`
    real_steps: list[RealStep]
    run_us: float  # the GPUs' span without one-off stalls

    @property
    def doubtful_us(self) -> Floats:
        """Return the idle time that the profiler caused, or may have."""
        return self.excess_us - np.nan_to_num(self.real_us)


def host_idle(analysis: Analysis, gaps: Gaps, run_us: float) -> HostIdle:
    excess_us, waits_for_host = np.zeros(len(gaps.length)), gaps.place != INSIDE_REPLAYS
    for place in np.unique(gaps.place[gaps.recurs & analysis.idle_is_reliable]):
        own = gaps.recurs & (gaps.place == place)
        excess_us[own] = np.maximum(gaps.length[own] - min(np.median(gaps.length[own]), _DISPATCH_NS), 0) / 1000
    # A gap in a replay is the host's too while the graph's launch is still being submitted.
    waits_for_host |= pick(analysis.trace.api.end, analysis.trace.launch[gaps.after], 0) > gaps.start
    real_us = excess_us * np.where(waits_for_host, _real_share(analysis, excess_us[waits_for_host].sum()), 1)
    timed_by = np.full(len(excess_us), NONE, np.int32)
    real_steps: list[RealStep] = []
    for real, chosen, share in _timed_steps(analysis, gaps, excess_us):
        real_us[chosen], timed_by[chosen] = (excess_us * share)[chosen], len(real_steps)
        real_steps.append(real)
    return HostIdle(excess_us, real_us, timed_by, real_steps, run_us)


def _real_share(analysis: Analysis, idle_us: float) -> float:
    """Return the share of the host's idle time that recording its events cannot explain; NaN if there is none.

    A server's host runs ahead of the GPU, so a profiler that slows it can cause all of the idle time.
    """
    trace = analysis.trace
    if len(analysis.replays.graph) or any(load.phase in SERVING for load in analysis.steps.loads):
        return np.nan
    events = (len(trace.ops) + len(trace.api) + len(trace.frames)) * analysis.selection.in_steps.sum()
    cost_us = _EVENT_US * events / max(len(trace.gpu), 1)
    return float(1 - cost_us / idle_us) if idle_us > cost_us else np.nan


def _timed_steps(analysis: Analysis, gaps: Gaps, excess_us: Floats) -> Iterator[tuple[RealStep, Bools, Floats]]:
    """Yield each known step time, the gaps of the steps that it holds for, and the share of each that it confirms."""
    steps, recorded = analysis.steps, analysis.snapshot.facts.step_times
    if not len(steps) or not (analysis.step_time_us or recorded):
        return
    # A step's wall time includes the draft model's passes that follow it.
    owner = np.maximum.accumulate(np.where(steps.phase == "draft", NONE, np.arange(len(steps))))
    step_of_event = pick(owner, steps.of_event)
    number, first, busy_us = busy_by_step(analysis.trace.gpu, step_of_event, analysis.timing.gpu_of_event)
    of_gap, step = number[gaps.before], step_of_event[first]
    is_chosen = pick(analysis.selection.steps, step, False)
    phase, tokens = pick(steps.phase, step, None), pick(optional(load.tokens for load in steps.loads)[steps.load], step)
    idle_us = sums(of_gap, excess_us, len(first))
    unavoidable_us = sums(of_gap, gaps.length / 1000 * gaps.recurs, len(first)) - idle_us

    if analysis.step_time_us:
        known = [(main, analysis.step_time_us, phase == main) for main in _main_phase(phase[is_chosen])]
    else:
        known = [(t.phase, t.wall_us, (phase == t.phase) & _is_like(tokens, t.tokens)) for t in recorded]
    for name, wall_us, is_like in known:
        if (own := is_like & is_chosen).any():
            needed_us = busy_us + unavoidable_us
            # A small or cut step has less GPU work, but the given time is that of a usual one.
            left_us = np.maximum(wall_us - np.maximum(needed_us, np.median(needed_us[own])), 0)
            share = np.divide(left_us, idle_us, out=np.ones(len(first)), where=idle_us > left_us)
            medians = (float(np.median(times[own])) for times in (needed_us + idle_us, busy_us))
            yield RealStep(name, wall_us, *medians), own[of_gap], share[of_gap]


def _main_phase(phases: np.ndarray) -> list[str]:
    """Return the phase that a step time given by the user is about, if there is any: decoding, else the commonest."""
    names = phases.tolist()
    decoding = [name for name in names if name in ("decode", "verify")] or names
    return sorted(set(decoding), key=lambda name: (-decoding.count(name), name))[:1]


def _is_like(tokens: Ints, timed: int) -> Bools:
    return np.asarray((tokens <= timed * _LIKE_TOKENS) & (tokens * _LIKE_TOKENS >= timed))


def overhead_diagnostics(analysis: Analysis, idle: HostIdle) -> Iterator[Diagnostic]:
    if analysis.step_time_us and not idle.real_steps:
        yield Diagnostic("option_conflict", "--step-time-us has no effect: the report has no steps that it could time.")
    for real in idle.real_steps:
        if analysis.step_time_us and real.busy_us > real.wall_us * _SLOWER_KERNELS:
            yield Diagnostic(
                "option_conflict",
                f"--step-time-us is {real.wall_us:,.10g}, but the GPU alone works {real.busy_us:,.0f} us on "
                f"{real.name}. Give the time in microseconds, and for the same load.",
            )
        elif analysis.step_time_us and real.wall_us > real.profiled_us * _OTHER_LOAD:
            yield Diagnostic(
                "option_conflict",
                f"--step-time-us is {real.wall_us:,.10g}, but {real.name} takes only {real.profiled_us:,.0f} us with "
                "the profiler, which can only slow it. Give the time of one step in microseconds, for the same load.",
            )
        elif real.profiled_us > real.wall_us * (1 + _NOTABLE):
            yield Diagnostic(
                "profiler_overhead",
                f"The profiler stretched {real.name} from {real.wall_us:,.0f} to {real.profiled_us:,.0f} us. The idle "
                "findings count only what the real step leaves; tokens/s, MFU and the timeline are as profiled.",
            )
    doubtful_us = idle.doubtful_us[idle.timed_by == NONE].sum()
    if doubtful_us > _NOTABLE * idle.run_us:
        others = " in steps whose real time is unknown" * bool(idle.real_steps)
        stacks = ", above all with Python stacks" * bool(len(analysis.trace.frames))
        yield Diagnostic(
            "profiler_overhead",
            f"The GPU waits for the host for {doubtful_us / idle.run_us:.0%} of the run{others}, which the profiler "
            f"may cause{stacks}. That time is not ranked, and tokens/s may be too low. Pass a step's wall time without "
            "the profiler as --step-time-us (step_time_us= in Python).",
        )
