"""Reads what `record --count-experts` counted, and takes the counting itself out of the trace.

The recorder puts a replay or an eager call of experts between the marks `tracelens_experts_begin#N` and
`tracelens_experts_end#N`, and does its own work inside the marks. The trace's metadata lists the layers of each N.
"""

import re
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Struct, structs

from tracelens_graph.base.arrays import NONE, Bools, Ints, pick
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.columns import GpuEvents, Trace
from tracelens_graph.trace.cuts import Cuts
from tracelens_graph.trace.spans import Spans

_KEY = "tracelens_experts"
_MARK = re.compile(r"tracelens_experts_(begin|end)#(\d{0,18})")
_Columns = TypeVar("_Columns", bound=Spans | GpuEvents)
_Spans = TypeVar("_Spans", bound=Spans)


class LayerCount(NamedTuple):
    held: int  # the experts on this rank, shared ones included
    used: int
    rows: int  # pairs of a token and one of these experts
    slots: int | None  # tokens times top-k, with those of other ranks and of padding


class _Stored(msgspec.Struct):
    version: Literal[1]
    counts: dict[str, list[LayerCount]]


class ExpertCounts(Struct, frozen=True):
    runs: list[list[LayerCount]]  # for each counted replay or call, its MoE layers in order
    run_of_event: Ints  # NONE for a GPU event of no counted run


def take_out_counting(trace: Trace, diagnostics: Diagnostics) -> tuple[Trace, ExpertCounts | None]:
    """Return the trace as it would be without the counting, and the counts; None if none were asked for."""
    found = {at: mark for at in trace.name_numbers(_KEY).tolist() if (mark := _MARK.fullmatch(trace.names[at]))}
    if not found and _KEY not in trace.metadata:
        return trace, None
    is_mark = np.isin(trace.annotations.name, list(found))
    marks = _rows(trace.annotations, is_mark)
    runs, spans = _runs(marks, [found[name] for name in marks.name.tolist()], _stored(trace, diagnostics))
    is_own_call = marks.innermost(trace.api) != NONE
    is_own = pick(is_own_call, trace.launch, False)
    cuts = _time_of_counting(trace, marks, is_own)
    gpu = _rows(trace.gpu, ~is_own)
    without = replace(
        trace,
        frames=_shortened(trace.frames, marks.innermost(trace.frames) == NONE, cuts),
        annotations=_shortened(trace.annotations, ~is_mark, cuts),
        ops=_shortened(trace.ops, marks.innermost(trace.ops) == NONE, cuts),
        api=_shortened(trace.api, ~is_own_call, cuts),
        gpu=structs.replace(gpu, start=cuts.shorten(gpu.start)),
        cuts=cuts,
    )
    return without, ExpertCounts(runs, pick(spans.innermost(trace.api), trace.launch[~is_own]))


def _stored(trace: Trace, diagnostics: Diagnostics) -> dict[str, list[LayerCount]]:
    try:
        return msgspec.convert(trace.metadata[_KEY], _Stored).counts if _KEY in trace.metadata else {}
    except msgspec.ValidationError as error:
        diagnostics.add("experts_not_counted", f"{trace.path.name}: its counts of experts cannot be read: {error}.")
        return {}


def _runs(
    marks: Spans, names: list[re.Match[str]], stored: dict[str, list[LayerCount]]
) -> tuple[list[list[LayerCount]], Spans]:
    """Return the counts of each run that has both its marks, and the host's time between these."""
    is_merged = len(np.unique(marks.name)) < len(marks)  # several processes, of which the metadata has only one
    begins = [
        at
        for at in range(0 if is_merged else len(names) - 1)
        if (names[at][1], names[at + 1][1]) == ("begin", "end") and names[at][2] == names[at + 1][2] in stored
    ]
    rows = np.array(begins, np.int64)
    spans = Spans(marks.name[rows], marks.thread[rows], marks.end[rows], marks.start[rows + 1])
    return [stored[names[at][2]] for at in begins], spans


def _time_of_counting(trace: Trace, marks: Spans, is_own: Bools) -> Cuts:
    """Return the time in which the program's GPU work waited for the counting, and for nothing else.

    That is when the host was counting and the GPU had nothing queued, or queued work stood behind the counting's.
    """
    gpu = trace.gpu
    end = gpu.start + gpu.duration
    queued = np.minimum(pick(trace.api.start, trace.launch, np.iinfo(np.int64).max), gpu.start)
    own, program = is_own & gpu.timed, ~is_own & gpu.timed
    # A kernel also costs the gap before it, from when it was queued and the GPU was free.
    ends = np.append(0, np.sort(end[program]))
    own_start = np.maximum(queued[own], ends[np.searchsorted(ends, gpu.start[own], "right") - 1])
    edges = np.unique(
        np.concatenate([marks.start, marks.end, own_start, end[own], *(t[program] for t in (queued, gpu.start, end))])
    )

    def during(starts: Ints, stops: Ints) -> Bools:
        begun, ended = (np.searchsorted(np.sort(times), edges[:-1], "right") for times in (starts, stops))
        return np.asarray(begun > ended)

    is_queued, is_running = during(queued[program], end[program]), during(gpu.start[program], end[program])
    is_cut = np.where(is_queued, during(own_start, end[own]) & ~is_running, during(marks.start, marks.end))
    return Cuts(edges[:-1][is_cut], edges[1:][is_cut])


def _rows(columns: _Columns, kept: Bools) -> _Columns:
    chosen: dict[str, Any] = {name: column[kept] for name, column in structs.asdict(columns).items()}
    return type(columns)(**chosen)


def _shortened(spans: _Spans, kept: Bools, cuts: Cuts) -> _Spans:
    spans = _rows(spans, kept)
    return structs.replace(spans, start=cuts.shorten(spans.start), end=cuts.shorten(spans.end))
