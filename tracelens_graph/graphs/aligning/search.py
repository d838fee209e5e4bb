"""Aligns the streams of a replay with the launches of a capture, and keeps every reading that is nearly as good.

A beam search takes the events one at a time. A state is how far the capture has been read and which event each
stream is at. The capture's order is one that all dependencies allow, so each stream's events appear in it in order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from tracelens_graph.base.arrays import NONE, Ints, groups
from tracelens_graph.graphs.captures.captured import Program
from tracelens_graph.graphs.replays.patterns import Pattern

_MARGIN = 3.5  # a reading that costs less than this above the best one is not ruled out
_WIDE_MARGIN = 6.0  # where streams and lost events come together, a wrong reading is easily the best
_BEAM = 18.0
_MAX_STATES = 400
_MAX_STREAMS = 12  # tried at each step, the earliest first
_LOSS, _BURST, _BURST_LENGTH = 4.0, 8.0, 4.0  # one lost event; a run of them, and the most that its length adds
_CUT, _CUT_STREAMS, _CUT_LENGTH = 2.0, 4, 64  # a branch that an edge of the recording cuts; how many; their events
_NEAR_EDGE = 12  # events; a stream that begins or ends further from the edge was not cut by it
_UNCAPTURED = 6.0
_SWITCH, _SWITCH_IN_CALL = 0.5, 8.0  # between streams: with no wait between the two launches; inside one op
_LATE, _LATEST = 0.75, 8.0  # an event that was ready and waited: for each other that ended meanwhile; the most
_LAUNCH_LATENCY_US = 3.0
_WORK = 300_000  # events times the longest burst that is tried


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
_ALWAYS_AFFORDED = 30_000  # states


class _State(NamedTuple):
    read: int  # launches of the capture
    heads: tuple[int, ...]  # the next event of each stream that has begun or soon will, in order of time
    lane: int  # of the last event


@dataclass(frozen=True)
class Alignment:
    best: list[int]  # per node of the replay: its launch in the best reading, NONE for one that was not captured
    candidates: list[frozenset[int]]  # in all readings within the margin


Cost = Callable[[int, int], float]
_Edge = tuple[int, int, float, int, int]  # from, to, cost, event, launch
_Layer = dict[_State, list[float]]  # the state's number, its cost, and how many events end no later than its own


def align(program: Program, nodes: Pattern, lane: Ints, cost: Cost, slack: Slack, reach: Reach) -> Alignment | None:
    """The nodes of one `lane` are in order. `cost` takes a distinct launch and a token."""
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
        layer: _Layer = {_State(0, self._first[: self._due[0]], NONE): [0, 0.0, 0]}
        edges: list[_Edge] = []
        forward = {0: 0.0}
        for done in range(len(self._token)):
            reached, steps = self._advance(layer, done)
            layer = _pruned(reached, self._margin)
            if not layer or len(forward) > max(self._reach.states * len(self._token), _ALWAYS_AFFORDED):
                return None
            forward.update((int(number), cost) for number, cost, _ in layer.values())
            edges += [edge for edge in steps if edge[1] in forward]
        unread = {int(number): len(self._program) - state.read for state, (number, *_) in layer.items()}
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
        reached: _Layer = {}
        edges = []
        limit = inf
        for state, (source, so_far, ended) in layer.items():
            ready = int(ended)
            for place, event in enumerate(state.heads[:_MAX_STREAMS]):
                overtaken = self._ended_before[event] - ready
                if overtaken > self._reach.overtaken:
                    break
                delay = self._lateness(event, ready, overtaken)
                moves = self._moves(state, event, done, limit - so_far - delay)
                if not moves:
                    continue
                then = max(ready, self._ended_with[event])
                heads = [*state.heads[:place], *state.heads[place + 1 :]]
                heads += self._first[self._due[ready] : self._due[then]]
                heads += [self._following[event]] * (self._following[event] != NONE)
                heads.sort()
                for launch, read, cost in moves:
                    total = so_far + cost + delay
                    limit = min(limit, total + _BEAM)
                    target = _State(read, tuple(heads), self._lane[event])
                    if target not in reached:
                        reached[target] = [self._states, total, then]
                        self._states += 1
                    known = reached[target]
                    known[1] = min(known[1], total)
                    edges.append((int(source), int(known[0]), cost + delay, event, launch))
        return reached, edges

    def _moves(self, state: _State, event: int, done: int, allowed: float) -> list[tuple[int, int, float]]:
        """The launches that the event can be: each with how far the capture is then read, and the cost."""
        order, token, read = self._program.order, self._token[event], state.read
        spare = self._missing - (read - done)  # lost events still to be placed; below 0, uncaptured ones
        moves = [(NONE, read, _UNCAPTURED)] if spare < 0 else []
        for launch, lost in enumerate(self._skip_costs(state, event, done, max(spare, 0))[: len(order) - read], read):
            if lost <= allowed and (cost := lost + self._cost(order[launch], token)) < inf and cost <= allowed:
                if state.lane not in (NONE, self._lane[event]) and launch not in self._program.waits:
                    in_call = launch == read and self._program.launches[order[launch]].position
                    cost += _SWITCH_IN_CALL if in_call else _SWITCH
                moves.append((launch, launch + 1, cost))
        return moves

    def _skip_costs(self, state: _State, event: int, done: int, spare: int) -> list[float]:
        """Of passing over none, one and more launches before the event's own."""
        if not done and self._slack.open_start:
            return [0.0] * (spare + 1)
        if self._id_gaps and done:  # a gap in the ids is of lost events, or rarely of nodes that run nothing
            gap = self._id_gaps[event]
            return [0.0 if run == gap else _LOSS for run in range(min(gap, spare) + 1)]
        if spare and (event in self._cut_starts or self._has_ended_early(state)):
            return [0.0] + [_CUT] * min(spare, _CUT_LENGTH)
        return self._skips[: spare + 1]

    def _has_ended_early(self, state: _State) -> bool:
        return state.lane in self._cut_ends and all(self._lane[head] != state.lane for head in state.heads)

    def _lateness(self, event: int, ready: int, overtaken: int) -> float:
        """All that an event depends on was captured before it, so it was ready once that had ended. It may then have
        waited for a kernel or two that filled the GPU, but hardly for many."""
        if overtaken <= 0 or self._start[event] - self._ends[ready] <= _LAUNCH_LATENCY_US:
            return 0.0
        return min(_LATE * overtaken, _LATEST)

    def _readings(self, edges: list[_Edge], forward: dict[int, float], backward: dict[int, float]) -> Alignment:
        limit = min(forward[state] + rest for state, rest in backward.items()) + self._margin
        candidates: list[set[int]] = [set() for _ in self._token]
        onward: dict[int, _Edge] = {}
        for edge in reversed(edges):
            source, target, cost, event, launch = edge
            rest = cost + backward.get(target, inf)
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
    """Empty if readings within the margin would have to go: then nothing could be called certain."""
    ranked = sorted(layer.items(), key=lambda item: item[1][1])
    if not ranked or (len(ranked) > _MAX_STATES and ranked[_MAX_STATES][1][1] < ranked[0][1][1] + margin):
        return {}
    return {state: known for state, known in ranked[:_MAX_STATES] if known[1] <= ranked[0][1][1] + _BEAM}
