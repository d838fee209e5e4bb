"""Aligns the streams of a replay with the launches of a capture, and keeps every reading that is nearly as good.

A beam search takes the events one at a time. A state is how far the capture has been read and which event each
stream is at. The capture's order is one that all dependencies allow, so each stream's events appear in it in order.
"""

from collections.abc import Callable
from functools import cache
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Ints, groups
from tracelens_graph.graphs.captures.captured import Program
from tracelens_graph.graphs.replays.patterns import Pattern

# A cost is about the negative logarithm of the odds. A reading is one way to pair all events with launches.
_MARGIN = 3.5  # a reading that costs less than this above the best one is not ruled out
_WIDE_MARGIN = 6.0  # where streams and lost events come together, a wrong reading is easily the best
_BEAM = 18.0  # a state that costs this much more than the best is dropped: it would hardly catch up
_MAX_STATES = 400  # kept per event, to bound the time
_FEW_STATES = 3  # up to here a cache costs more than it saves
_MAX_STREAMS = 12  # tried at each step, the earliest first
_LOSS, _BURST, _BURST_LENGTH = 4.0, 8.0, 4.0  # one lost event; a run of them, and the most that its length adds
_CUT, _CUT_STREAMS, _CUT_LENGTH = 2.0, 4, 64  # a branch that an edge of the recording cuts; how many; their events
_NEAR_EDGE = 12  # events; a stream that begins or ends further from the edge was not cut by it
_UNCAPTURED = 6.0  # an event with no launch, such as a copy that the runtime adds
_SWITCH, _SWITCH_IN_CALL = 0.5, 8.0  # between streams: with no wait between the two launches; inside one op
_LATE, _LATEST = 0.75, 8.0  # an event that was ready and waited: for each other that ended meanwhile; the most
_LAUNCH_LATENCY_US = 3.0  # an event that starts within this of being ready did not wait
_WORK = 300_000  # events times the longest run of losses that is tried, to bound the time


class Slack(NamedTuple):
    """How a replay may differ from its capture."""

    lost: int
    open_start: bool = False  # the recording began inside it
    open_end: bool = False


class Reach(NamedTuple):
    """How far a search goes."""

    overtaken: int  # how many events may end while one that is ready waits
    states: float  # per event; it gives up after that many


REACHES = (Reach(6, inf), Reach(16, 60), Reach(64, 20))
_ALWAYS_AFFORDED = 30_000  # states; a search this small is never given up


class Undecidable(Exception):
    """Too many readings are nearly as good as the best. A wider search would only find more."""


class Alignment(Struct, frozen=True):
    best: list[int]  # per node of the replay: its launch in the best reading, NONE for one that was not captured
    candidates: list[frozenset[int]]  # in all readings within the margin


Cost = Callable[[int, int], float]
_Edge = tuple[int, int, float, int, int]  # from, to, cost, event, launch
_Heads = tuple[int, ...]  # the next event of each stream that has begun or soon will, in order of time
_State = tuple[int, _Heads, int]  # the launches read, the heads, and the lane of the last event
_Layer = dict[_State, list[Any]]  # the state's cost, its number, and how many events end no later than its own


def align(program: Program, nodes: Pattern, lane: Ints, cost: Cost, slack: Slack, reach: Reach) -> Alignment | None:
    """Each node's likely launches, or None if the search gives up. The nodes of one `lane` keep their order."""
    return _Search(program, nodes, lane, cost, slack, reach).run()


class _Search:
    def __init__(self, program: Program, nodes: Pattern, lane: Ints, cost: Cost, slack: Slack, reach: Reach) -> None:
        self._program, self._cost, self._slack, self._reach = program, cost, slack, reach
        lanes = [rows for _, rows in groups(lane)]
        start = nodes.start.copy()
        for rows in lanes:
            start[rows] = np.maximum.accumulate(start[rows])
        self._node = np.argsort(start, kind="stable")  # events are numbered in order of time
        event = np.argsort(self._node)
        following = np.full(len(nodes), NONE)
        for rows in lanes:
            following[event[rows[:-1]]] = event[rows[1:]]
        self._following, self._first = following.tolist(), tuple(sorted(int(event[rows[0]]) for rows in lanes))
        self._token, self._lane = nodes.token[self._node].tolist(), lane[self._node].tolist()
        start, end = start[self._node], (start + nodes.duration)[self._node]
        ends = np.sort(end)
        before = np.searchsorted(ends, start, "left")
        self._start, self._ends = start.tolist(), [0.0, *ends.tolist()]
        self._ended_before, self._ended_with = before.tolist(), np.searchsorted(ends, end, "right").tolist()
        # CUDA gives each fork a new stream, so a deep model has many, of which few matter at a time.
        horizon = np.arange(len(nodes) + 1) + reach.overtaken
        self._due = np.searchsorted(before[list(self._first)], horizon, "right").tolist()
        self._missing = len(program) - len(nodes)
        self._margin = _WIDE_MARGIN if self._missing > 0 and len(lanes) > 1 else _MARGIN
        longest = min(max(self._missing, 0), slack.lost, max(8, _WORK // len(nodes)))
        self._skips = [min(_LOSS * run, _BURST + _BURST_LENGTH * run / max(longest, 8)) for run in range(longest + 1)]
        self._states = 1
        ids = None if nodes.node_id is None or lane.any() else nodes.node_id[self._node]
        self._id_gaps = None if ids is None else [0, *(np.diff(ids) - 1).tolist()]
        lasts = sorted(int(event[rows[-1]]) for rows in lanes)
        self._cut_starts = {first for first in self._first[:_CUT_STREAMS] if slack.open_start and first < _NEAR_EDGE}
        near_end = [last for last in lasts[-_CUT_STREAMS:] if last >= len(nodes) - _NEAR_EDGE]
        self._cut_ends = {self._lane[last] for last in near_end if slack.open_end}

    def run(self) -> Alignment | None:
        layer: _Layer = {(0, self._first[: self._due[0]], NONE): [0.0, 0, 0]}
        edges: list[_Edge] = []
        forward = {0: 0.0}
        for done in range(len(self._token)):
            reached, steps = self._advance(layer, done)
            layer = _pruned(reached, self._margin)
            if not layer or len(forward) > max(self._reach.states * len(self._token), _ALWAYS_AFFORDED):
                return None
            forward.update({number: cost for cost, number, _ in layer.values()})
            edges += [edge for edge in steps if edge[1] in forward]
        unread = {number: len(self._program) - read for (read, _, _), (_, number, _) in layer.items()}
        ended = {number: self._skips[min(count, len(self._skips) - 1)] for number, count in unread.items()}
        if not self._slack.open_end:
            return self._readings(edges, forward, ended)
        cut = self._readings(edges, forward, dict.fromkeys(unread, 0.0))
        if not 0 < self._missing <= self._slack.lost:
            return cut
        # The last replay may as well have run to its end, and lost events before that.
        whole = self._readings(edges, forward, ended)
        return Alignment(cut.best, [one | other for one, other in zip(cut.candidates, whole.candidates, strict=True)])

    def _advance(self, layer: _Layer, done: int) -> tuple[_Layer, list[_Edge]]:
        """The states after one more event, and the edges to them. Many states share their heads or their moves."""
        reached: _Layer = {}
        edges = []
        limit, number = inf, self._states
        is_shared = len(layer) > _FEW_STATES
        next_events, moves = (
            (cache(self._next_events), cache(self._moves)) if is_shared else (self._next_events, self._moves)
        )
        for (read, heads, lane), (so_far, source, ready) in layer.items():
            ended_early = lane in self._cut_ends and lane not in map(self._lane.__getitem__, heads)
            for event, own_lane, delay, then, later_heads in next_events(heads, ready):
                allowed, stays = limit - so_far - delay, lane in (own_lane, NONE)
                for launch, now_read, least, switch in moves(read, event, done, ended_early):
                    cost = least if stays else least + switch
                    if cost > allowed and launch != NONE:
                        continue
                    total, target = so_far + cost + delay, (now_read, later_heads, own_lane)
                    if (known := reached.get(target)) is None:
                        known = reached[target] = [total, number, then]
                        number += 1
                    elif total < known[0]:
                        known[0] = total
                    if total + _BEAM < limit:
                        limit = total + _BEAM
                    edges.append((source, known[1], cost + delay, event, launch))
        self._states = number
        return reached, edges

    def _next_events(self, heads: _Heads, ready: int) -> list[tuple[int, int, float, int, _Heads]]:
        """The events that can come next: each with its lane, its lateness, and the next `ready` and heads."""
        found = []
        for place, event in enumerate(heads[:_MAX_STREAMS]):
            overtaken = self._ended_before[event] - ready
            if overtaken > self._reach.overtaken:
                break
            then = max(ready, self._ended_with[event])
            later = [*heads, *self._first[self._due[ready] : self._due[then]]]
            if (following := self._following[event]) == NONE:
                del later[place]
            else:
                later[place] = following
            later.sort()
            delay = self._lateness(event, ready, overtaken) if overtaken > 0 else 0.0
            found.append((event, self._lane[event], delay, then, tuple(later)))
        return found

    def _moves(self, read: int, event: int, done: int, ended_early: bool) -> list[tuple[int, int, float, float]]:
        """The launches that the event can be: each with how far the capture is then read, the cost, and what a change
        of stream adds to it."""
        program, token = self._program, self._token[event]
        spare = self._missing - (read - done)  # lost events still to be placed; below 0, uncaptured ones
        moves = [(NONE, read, _UNCAPTURED, 0.0)] if spare < 0 else []
        skips = self._skip_costs(event, done, max(spare, 0), ended_early)
        for launch, lost in enumerate(skips[: len(program.order) - read], read):
            if (cost := lost + self._cost(program.order[launch], token)) < inf:
                in_call = launch == read and program.launches[program.order[launch]].position
                switch = 0.0 if launch in program.waits else _SWITCH_IN_CALL if in_call else _SWITCH
                moves.append((launch, launch + 1, cost, switch))
        return moves

    def _skip_costs(self, event: int, done: int, spare: int, ended_early: bool) -> list[float]:
        """The cost of skipping 0, 1, 2 and more launches before the event's own, as if their events were lost."""
        if not done and self._slack.open_start:
            return [0.0] * (spare + 1)
        if self._id_gaps and done:  # a gap in the ids is of lost events, or rarely of nodes that run nothing
            gap = self._id_gaps[event]
            return [0.0 if run == gap else _LOSS for run in range(min(gap, spare) + 1)]
        if spare and (event in self._cut_starts or ended_early):
            return [0.0] + [_CUT] * min(spare, _CUT_LENGTH)
        return self._skips[: spare + 1]

    def _lateness(self, event: int, ready: int, overtaken: int) -> float:
        """The cost of an event's wait after all earlier launches had ended: a kernel or two is usual, many are not."""
        if self._start[event] - self._ends[ready] <= _LAUNCH_LATENCY_US:
            return 0.0
        return min(_LATE * overtaken, _LATEST)

    def _readings(self, edges: list[_Edge], forward: dict[int, float], backward: dict[int, float]) -> Alignment:
        limit = min(forward[state] + rest for state, rest in backward.items()) + self._margin
        candidates: list[set[int]] = [set() for _ in self._token]
        onward: dict[int, _Edge] = {}
        for edge in (edge for edge in reversed(edges) if edge[1] in backward):
            source, target, cost, event, launch = edge
            rest = cost + backward[target]
            if rest < backward.get(source, inf):
                backward[source], onward[source] = rest, edge
            if forward[source] + rest < limit:
                candidates[self._node[event]].add(launch)
        best, state = [NONE] * len(self._token), 0
        while state in onward:
            _, state, _, event, launch = onward[state]
            best[self._node[event]] = launch
        return Alignment(best, list(map(frozenset, candidates)))


def _pruned(layer: _Layer, margin: float) -> _Layer:
    """Return the cheapest states. Raises Undecidable if more than _MAX_STATES are within the margin."""
    most = min((known[0] for known in layer.values()), default=0) + _BEAM
    ranked = sorted([item for item in layer.items() if item[1][0] <= most], key=itemgetter(1))
    if len(ranked) > _MAX_STATES and ranked[_MAX_STATES][1][0] < ranked[0][1][0] + margin:
        raise Undecidable
    return dict(ranked[:_MAX_STATES])
