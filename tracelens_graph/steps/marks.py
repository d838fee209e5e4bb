"""Turns one rank's annotations into steps that follow one another. Several annotations may mark the same step."""

from bisect import bisect_left
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tracelens_graph.base.arrays import Ints
from tracelens_graph.servers import Server, read_step_mark
from tracelens_graph.servers.recorder import STEP_MARK
from tracelens_graph.servers.step_load import SUMS, StepLoad
from tracelens_graph.trace.columns import Trace

GpuTime = Callable[[int, int], int]  # of the launches between two instants


class Mark(NamedTuple):
    start: int
    end: int
    name: str
    load: StepLoad
    precedes_target: bool = False  # a draft step that works on the next step's requests, not on the previous one's

    @property
    def is_draft(self) -> bool:
        return self.load.phase == "draft"

    @property
    def is_recorders(self) -> bool:
        return self.name.startswith(STEP_MARK)


def marked_steps(trace: Trace, rows: Ints, server: Server, gpu_time: GpuTime, is_training: bool) -> list[Mark]:
    """The steps that these rows of `trace.annotations` mark, in order of time."""
    spans = trace.annotations.take(rows)
    names = {number: trace.names[number] for number in np.unique(spans.name).tolist()}
    loads = _loads_by_name(names, server, is_training)
    spans = spans.take(np.flatnonzero(np.isin(spans.name, list(loads))))
    marks = [
        Mark(start, end, names[name], loads[name], server.draft_spans.get(names[name]) == "before")
        for start, end, name in zip(spans.start.tolist(), spans.end.tolist(), spans.name.tolist(), strict=True)
    ]
    return [step for nest in _nests(_in_nesting_order(marks)) for step in _steps_of_nest(nest, gpu_time)]


def _loads_by_name(names: dict[int, str], server: Server, is_training: bool) -> dict[int, StepLoad]:
    """The load of each annotation that marks a step. The profiler's marks count only where no server wrote any."""
    if loads := {number: load for number, name in names.items() if (load := read_step_mark(name))}:
        return loads | {number: StepLoad("draft") for number, name in names.items() if name in server.draft_spans}
    load = StepLoad("train" if is_training else "unknown")
    return {number: load for number, name in names.items() if name.startswith("ProfilerStep#")}


def _in_nesting_order(marks: list[Mark]) -> list[Mark]:
    """The marks by time, outer ones first. A server's draft span is cut to fit the recorder's draft mark on it."""
    own = sorted((mark for mark in marks if mark.is_recorders and mark.is_draft), key=lambda mark: mark.start)
    starts = [mark.start for mark in own]

    def fitted(mark: Mark) -> Mark:
        at = bisect_left(starts, mark.end) - 1
        if mark.is_recorders or not mark.is_draft or at < 0 or own[at].end <= mark.start:
            return mark
        return mark._replace(start=max(mark.start, own[at].start), end=min(mark.end, own[at].end))

    return sorted(map(fitted, marks), key=lambda mark: (mark.start, -mark.end))


def _nests(marks: list[Mark]) -> list[list[Mark]]:
    """Groups each outermost mark with those inside it. The recorder's mark need only overlap the server's."""
    nests: list[list[Mark]] = []
    for mark in marks:
        outer = nests[-1][0] if nests else None
        if outer and mark.start < outer.end and (mark.end <= outer.end or mark.is_recorders != outer.is_recorders):
            nests[-1][0] = outer._replace(end=max(outer.end, mark.end))
            nests[-1].append(mark)
        else:
            nests.append([mark])
    return nests


def _steps_of_nest(nest: list[Mark], gpu_time: GpuTime) -> list[Mark]:
    """Return the steps of nested marks: one of the target model, and the draft steps marked inside it."""
    outer, *inner = nest
    if not inner:
        return nest
    if outer.is_draft:
        return [_merged(nest)]
    parts = [step for own in _nests(inner) for step in _steps_of_nest(own, gpu_time)]
    drafts, targets = [part for part in parts if part.is_draft], [part for part in parts if not part.is_draft]
    if outer.load == StepLoad() and targets:  # the outer mark says nothing, and may hold several steps
        steps = parts
    elif not drafts:
        steps = [_merged([outer, *targets])]
    else:
        steps = _around_drafts(outer, targets, drafts, gpu_time)
    return [steps[0]._replace(start=outer.start), *steps[1:]]


def _around_drafts(outer: Mark, targets: list[Mark], drafts: list[Mark], gpu_time: GpuTime) -> list[Mark]:
    """Return the drafts and the target's step, which fills the gap with its own mark, else with the most GPU time."""
    starts, ends = [outer.start, *(draft.end for draft in drafts)], [*(draft.start for draft in drafts), outer.end]
    weights = [
        (any(start <= target.start <= end for target in targets), gpu_time(start, end))
        for start, end in zip(starts, ends, strict=True)
    ]
    if max(weights) == (False, 0) and not outer.is_recorders:  # the server marked a draft model's pass as its own
        return [_merged([*drafts, outer])]
    at = weights.index(max(weights))
    target = _merged([outer, *targets])._replace(start=starts[at], end=ends[at])
    return [*(draft._replace(precedes_target=True) for draft in drafts[:at]), target, *drafts[at:]]


def _merged(marks: list[Mark]) -> Mark:
    """Return the first mark, with the loads of all merged."""
    return marks[0]._replace(
        load=reduce(_merged_load, (mark.load for mark in marks)),
        precedes_target=any(mark.precedes_target for mark in marks),
    )


def _merged_load(first: StepLoad, second: StepLoad) -> StepLoad:
    """Return the load with more known lengths. Its phase is draft or verify if either load's is."""
    best, other = sorted((first, second), key=_detail, reverse=True)
    phases = (best.phase, other.phase)
    telling = next((phase for phase in ("draft", "verify") if phase in phases), phases[best.phase == "unknown"])
    return replace(best, phase=telling)


def _detail(load: StepLoad) -> int:
    sums = [getattr(group, name) for group in (load.prefill, load.decode) if group for name in SUMS]
    return sum(value is not None for value in (load.requests, load.tokens, *sums))
