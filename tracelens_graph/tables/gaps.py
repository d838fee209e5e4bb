"""The stretches in which a GPU did nothing: where they lie, whether they recur, and what the host was doing."""

import re

import numpy as np
import pandas as pd
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Bools, Ints, groups, microseconds, pick
from tracelens_graph.servers import read_step_mark
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import integers, texts
from tracelens_graph.trace.spans import Spans
from tracelens_graph.trace.stacks import stacks_around

PLACES = ("inside_replays", "between_launches", "between_steps")
INSIDE_REPLAYS, BETWEEN_LAUNCHES, BETWEEN_STEPS = range(3)
STALL_NS = 1_000_000  # a smaller gap that does not recur is not worth a message
_LIKE_SIZE = 4  # gaps of one place are like this one if they are at least a quarter as long
_FEW, _MANY = 3, 10
_LISTED_PER_PLACE = 10
_OUTER_FOLDERS = re.compile(r"(?<!\S)\S*/(?=[^\s/]+/[^\s/]+\(\d+\))")


class Gaps(Struct, frozen=True):
    """The idle gaps within the chosen steps, sorted by GPU and time."""

    gpu: Ints
    start: Ints
    length: Ints
    before: Ints  # the GPU event that ended last
    after: Ints
    place: Ints
    recurs: Bools

    @property
    def is_stall(self) -> Bools:
        return np.asarray(~self.recurs & (self.length >= STALL_NS))


def find_gaps(analysis: Analysis) -> Gaps:
    """Return the idle gaps. Each belongs to the step of the event before it, as in a step's wall time."""
    gpu, chosen = analysis.trace.gpu, analysis.selection.in_steps
    timed = np.flatnonzero(gpu.timed)
    found = [_neighbours(timed[rows], analysis) for _, rows in groups(analysis.timing.gpu_of_event[timed])]
    pairs = np.concatenate([np.empty((2, 0), np.int32), *found], axis=1)
    is_chosen = chosen.take(pairs[0])
    before, after = pairs[0][is_chosen], pairs[1][is_chosen]
    start = gpu.start.take(before) + gpu.duration.take(before)
    length = gpu.start.take(after) - start
    step, replay = analysis.steps.of_event.take(before), analysis.replays.of_event.take(before)
    place = np.full(len(start), BETWEEN_LAUNCHES, np.int8)
    place[step != analysis.steps.of_event.take(after)] = BETWEEN_STEPS
    place[(replay == analysis.replays.of_event.take(after)) & (replay != NONE)] = INSIDE_REPLAYS
    on_gpu = analysis.timing.gpu_of_event.take(after)
    recurs = _recurring(on_gpu * len(PLACES) + place, step, length)
    return Gaps(on_gpu, start, length, before, after, place, recurs)


def _neighbours(events: Ints, analysis: Analysis) -> Ints:
    start = analysis.trace.gpu.start[events]
    end = start + analysis.trace.gpu.duration[events]
    covered = np.maximum.accumulate(end)
    last_to_end = np.maximum.accumulate(np.where(end == covered, np.arange(len(events), dtype=np.int32), 0))
    at = np.flatnonzero(start[1:] > covered[:-1])
    return events.astype(np.int32).take(np.stack([last_to_end[at], at + 1]))


def _recurring(series: Ints, step: Ints, length: Ints) -> Bools:
    recurs = np.zeros(len(length), bool)
    for _, rows in groups(series):
        if len(rows) > 1:  # of only two gaps, each needs just the other
            recurs[rows] = length[rows] <= _LIKE_SIZE * _common_length(step[rows], length[rows])
    return recurs


def _common_length(step: Ints, length: Ints) -> int:
    """Return the length that gaps reach in a few steps, or many times. A few in one step may be warm-up."""
    longest_of_step = np.zeros(int(step.max() - step.min()) + 1, np.int64)
    np.maximum.at(longest_of_step, step - step.min(), length)
    if np.count_nonzero(longest_of_step) < _FEW:
        return _nth_longest(length, _FEW)
    return max(_nth_longest(longest_of_step, _FEW), _nth_longest(length, _MANY))


def _nth_longest(length: Ints, n: int) -> int:
    """Return the n-th longest, or the shortest if there are fewer than n."""
    at = max(len(length) - n, 0)
    return int(np.partition(length, at)[at])


def gaps_table(analysis: Analysis, gaps: Gaps) -> pd.DataFrame:
    """Return the largest gaps of each place."""
    largest = [np.empty(0, np.int64)]
    for _, rows in groups(gaps.place):
        least = _nth_longest(gaps.length[rows], _LISTED_PER_PLACE)
        largest.append(_by_length(gaps, rows[gaps.length[rows] >= least])[:_LISTED_PER_PLACE])
    listed = _by_length(gaps, np.concatenate(largest))
    trace, before, after = analysis.trace, gaps.before[listed], gaps.after[listed]

    return pd.DataFrame(
        {
            "rank": trace.gpu.rank[after].astype(np.int64),
            "device": trace.gpu.device[after].astype(np.int64),
            "step": integers(pick(analysis.steps.number, analysis.steps.of_event[before])),
            "place": texts(PLACES[place] for place in gaps.place[listed]),
            "start_us": microseconds(gaps.start[listed]),
            "idle_us": gaps.length[listed] / 1000,
            "recurs": gaps.recurs[listed],
            "reliable": analysis.idle_is_reliable,
            "host_call": texts(_host_calls(analysis, gaps, listed)),
            "kernel_before": texts(analysis.kernels[name].short_name for name in trace.gpu.name[before]),
            "kernel_after": texts(analysis.kernels[name].short_name for name in trace.gpu.name[after]),
        }
    )


def _by_length(gaps: Gaps, rows: Ints) -> Ints:
    return rows[np.argsort(-gaps.length[rows], kind="stable")]


def _host_calls(analysis: Analysis, gaps: Gaps, listed: Ints) -> list[str | None]:
    """Return the innermost host call over the middle half of each gap, on the thread that launched next."""
    trace = analysis.trace
    launch = trace.launch[gaps.after[listed]]
    start, quarter = gaps.start[listed], gaps.length[listed] // 4
    middle = Spans(launch, pick(trace.api.thread, launch), start + quarter, start + 3 * quarter)
    names: list[str | None] = [None] * len(listed)
    shortest = np.full(len(listed), np.iinfo(np.int64).max)
    holder = Spans(launch, middle.thread, middle.start.copy(), middle.end)
    for spans in (trace.annotations, trace.frames, trace.ops, trace.api):
        near = spans.take(spans.holding(middle))
        for at, row in enumerate(near.innermost(middle).tolist()):
            if row != NONE and near.end[row] - near.start[row] <= shortest[at]:
                names[at], shortest[at] = trace.names[near.name[row]], near.end[row] - near.start[row]
                holder.start[at] = near.start[row]
    stack, stacks = stacks_around(trace, holder)
    # The GPU was not waiting for the host where the next event's launch had already returned.
    waited = pick(trace.api.end, launch, 0) > start
    return [
        _in_context(name, stacks[number].call_site if number != NONE else None) if name and late else None
        for name, number, late in zip(names, stack.tolist(), waited.tolist(), strict=True)
    ]


def _in_context(name: str, call_site: str | None) -> str:
    name = "the server's step" if read_step_mark(name) else name
    text = f"{name} in {call_site}" if call_site and call_site != name else name
    return _OUTER_FOLDERS.sub("", text)
