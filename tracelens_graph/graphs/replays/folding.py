"""Groups the replays of each graph into one form, also those that lost events, without the help of a capture."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tracelens_graph.base.arrays import Ints
from tracelens_graph.graphs.replays.patterns import Pattern
from tracelens_graph.graphs.replays.sequences import differences, embed

_SMALL_GRAPH = 40  # nodes; a piece of a piecewise graph is easily a part of another piece by chance
_MAX_DIFFERENCES = 400  # between two replays that are compared, since the time grows with their square
_APART = 6  # nodes between two losses, so that the order of the lost nodes is certain
_RAGGED = 8  # nodes; the branches of a fork do not keep the same pace in every replay
_TOKEN_BITS = 20  # so that one integer holds a stream and a token

HasRival = Callable[[Pattern, Pattern], bool]  # whether a captured graph fits the first and not the second


@dataclass(eq=False)
class Form:
    """One graph as its replays show it: every node that any of them has."""

    nodes: Pattern
    may_grow: bool = False  # it began as a single replay, which may have lost events
    replays: int = 0  # those that show nearly all of it
    open_start: bool = True  # every replay began before the recording
    open_end: bool = True


class Seen(NamedTuple):
    """The replays of one pattern."""

    replays: int
    at_start: bool  # all began before the recording
    at_end: bool

    @property
    def at_edge(self) -> bool:
        return self.at_start or self.at_end


class Placement(NamedTuple):
    """The first and the last node of the form that each event of a pattern can be."""

    form: Form
    first: Ints
    last: Ints

    @property
    def is_head(self) -> bool:
        """Whether the replay lacks only the end of the form, as when the recording stopped inside it."""
        nodes = self.form.nodes
        return _come_first(self.first, nodes.start + nodes.duration * nodes.is_forked, nodes)

    @property
    def is_tail(self) -> bool:
        return _come_first(self.last, -self.form.nodes.start, self.form.nodes)


def fold(patterns: list[Pattern], seen: list[Seen], has_rival: HasRival) -> list[Placement]:
    """For each pattern, its form and its events' places in that form."""
    with_ids = {number: pattern for number, pattern in enumerate(patterns) if pattern.node_id is not None}
    placed = _fold_by_node_id(with_ids)
    folder = _Folder(patterns, seen, has_rival)
    placed |= folder.fold([number for number in range(len(patterns)) if number not in with_ids])
    for number, (form, first, _) in placed.items():
        form.replays += seen[number].replays * (len(first) >= 0.9 * len(form.nodes))
        form.open_start &= seen[number].at_start
        form.open_end &= seen[number].at_end
    return [placed[number] for number in range(len(patterns))]


def _whole(form: Form) -> Placement:
    places = np.arange(len(form.nodes), dtype=np.int32)
    return Placement(form, places, places)


def _ids(pattern: Pattern) -> Ints:
    assert pattern.node_id is not None
    return pattern.node_id


def _fold_by_node_id(patterns: dict[int, Pattern]) -> dict[int, Placement]:
    """Placements by node id. Ids repeat between processes, so patterns that disagree about a node stay apart."""
    forms: dict[tuple[int, int], list[Form]] = defaultdict(list)
    form_of = {}
    for number, pattern in sorted(patterns.items(), key=lambda item: -len(item[1])):
        known = forms[pattern.graph_id, int(_ids(pattern)[0]) >> 32]
        for form in known:
            at = np.searchsorted(_ids(form.nodes), _ids(pattern)).clip(max=len(form.nodes) - 1)
            shared = _ids(form.nodes)[at] == _ids(pattern)
            if (shared.any() or pattern.graph_id > 0) and (form.nodes.token[at] == pattern.token)[shared].all():
                if not shared.all():
                    both = form.nodes.joined(pattern.take(np.flatnonzero(~shared)))
                    form.nodes = both.take(np.argsort(_ids(both), kind="stable"))
                break
        else:
            known.append(form := Form(pattern))
        form_of[number] = form
    places = {number: np.searchsorted(_ids(form.nodes), _ids(patterns[number])) for number, form in form_of.items()}
    return {number: Placement(form_of[number], at, at) for number, at in places.items()}


class _Folder:
    def __init__(self, patterns: list[Pattern], seen: list[Seen], has_rival: HasRival) -> None:
        self._patterns, self._seen, self._has_rival = patterns, seen, has_rival
        self._forms: list[Form] = []

    def fold(self, numbers: list[int]) -> dict[int, Placement]:
        numbers = sorted(numbers, key=lambda number: (-len(self._patterns[number]), -self._seen[number].replays))
        drafts = {}
        for number in numbers:
            if placement := self._admit(number):
                drafts[number] = placement, placement.form.nodes
        for form in [form for form in self._forms if form.may_grow]:
            if any(other is not form and self._embedding(form.nodes, False, other) for other in self._forms):
                self._forms.remove(form)
        current = {id(form.nodes) for form in self._forms}
        placed = {number: placement for number, (placement, nodes) in drafts.items() if id(nodes) in current}
        for number in numbers:
            if number not in placed:
                placed[number] = _nearest(self._embeddings(number)) or _whole(Form(self._patterns[number]))
        return self._without_repeated_losses(placed)

    def _admit(self, number: int) -> Placement | None:
        """The pattern's placement in a known or a new form; None if it is ambiguous, or filled the gaps of a form."""
        pattern, single = self._patterns[number], self._seen[number].replays == 1
        if found := self._embeddings(number):
            return _nearest(found)
        if not len(pattern) or (single and any(self._extend(form, pattern) for form in self._forms if form.may_grow)):
            return None
        self._forms.append(Form(pattern, may_grow=single))
        return _whole(self._forms[-1])

    def _embeddings(self, number: int) -> list[Placement]:
        pattern, at_edge = self._patterns[number], self._seen[number].at_edge
        return [placement for form in self._forms if (placement := self._embedding(pattern, at_edge, form))]

    def _embedding(self, pattern: Pattern, at_edge: bool, form: Form) -> Placement | None:
        nodes = form.nodes
        if not pattern.tokens <= nodes.tokens or not len(pattern) or (missing := len(nodes) - len(pattern)) < 0:
            return None
        few = missing <= max(2, len(nodes) // 10) and missing < len(pattern)
        telling = few or (len(nodes) >= _SMALL_GRAPH and len(pattern) >= _SMALL_GRAPH // 2)
        places = _embed_lanes(pattern, nodes) if telling or at_edge else None
        found = Placement(form, *places) if places else None
        if not found or not (telling or found.is_head or found.is_tail):
            return None
        return None if missing and self._has_rival(pattern, nodes) else found

    def _extend(self, form: Form, pattern: Pattern) -> bool:
        union = _union(form.nodes, pattern)
        if union is None or self._has_rival(pattern, union) or self._has_rival(form.nodes, union):
            return False
        form.nodes = union
        return True

    def _without_repeated_losses(self, placed: dict[int, Placement]) -> dict[int, Placement]:
        """The placements, with a form of its own for a pattern that repeats too often to be a chance loss."""
        lossy: dict[Form, int] = defaultdict(int)
        short = {number: at for number, at in placed.items() if len(at.first) < len(at.form.nodes)}
        for number, placement in short.items():
            lossy[placement.form] += self._seen[number].replays
        for number, placement in short.items():
            form, count = placement.form, self._seen[number].replays
            if count == 1 or 3 * count <= lossy[form] or self._seen[number].at_edge:
                continue
            if len(form.nodes) < _SMALL_GRAPH or not (placement.is_head or placement.is_tail):
                placed[number] = _whole(Form(self._patterns[number]))
        return placed


def _nearest(found: list[Placement]) -> Placement | None:
    sizes = [len(placement.form.nodes) for placement in found]
    return found[sizes.index(min(sizes))] if found and sizes.count(min(sizes)) == 1 else None


def _symbols(pattern: Pattern) -> Ints:
    return pattern.stream << _TOKEN_BITS | pattern.token


def _embed_lanes(pattern: Pattern, nodes: Pattern) -> tuple[Ints, Ints] | None:
    """Each event's first and last possible node, stream by stream: a replay may run on other stream ids."""
    if not nodes.is_forked:
        return None if pattern.is_forked else embed(pattern.token, nodes.token)
    if places := embed(_symbols(pattern), _symbols(nodes)):
        return places
    first, last = np.empty((2, len(pattern)), np.int32)
    free = list(nodes.lanes.values())
    for own in pattern.lanes.values():
        for lane in free:
            if places := embed(pattern.token[own], nodes.token[lane]):
                first[own], last[own] = places[0] + lane.start, places[1] + lane.start
                free.remove(lane)
                break
        else:
            return None
    return first, last


def _union(nodes: Pattern, pattern: Pattern) -> Pattern | None:
    """`nodes` with what only the pattern shows, as far as its place is certain; None for two different graphs."""
    if not (nodes.repeated_tokens <= pattern.tokens and pattern.repeated_tokens <= nodes.tokens):
        return None
    limit = min(max(3, len(nodes) // 10), _MAX_DIFFERENCES, len(pattern) // 2)
    size = max(nodes.token.max(), pattern.token.max()) + 1
    ours, theirs = np.bincount(nodes.token, minlength=size), np.bincount(pattern.token, minlength=size)
    one_sided = ours * theirs == 0
    if not 0 < np.abs(ours - theirs).sum() <= limit:
        return None
    if not (nodes.is_forked or pattern.is_forked):
        pattern = replace(pattern, stream=np.full(len(pattern), nodes.stream[0]))
    found = differences(_symbols(nodes), _symbols(pattern), limit)
    if found is None:
        return None
    lacking = np.array([at for in_pattern, at, _ in found if not in_pattern], np.int64)
    before, extra = np.array([at for in_pattern, *at in found if in_pattern], np.int64).reshape(-1, 2).T
    distance = np.abs(before[:, None] - lacking).min(axis=1, initial=_APART)
    if (one_sided[pattern.token[extra]] & (distance <= 1)).any():  # another kernel in the same place
        return None
    shared = np.delete(np.arange(len(pattern)), extra)
    lag = nodes.start[np.delete(np.arange(len(nodes)), lacking)] - pattern.start[shared]
    before, extra = before[distance >= _APART], extra[distance >= _APART]
    added = pattern.take(extra)
    nearest = np.abs(added.start[:, None] - pattern.start[shared]).argmin(axis=1)
    both = nodes.joined(replace(added, start=added.start + lag[nearest]))
    return both.take(np.insert(np.arange(len(nodes)), before, len(nodes) + np.arange(len(extra))))


def _come_first(places: Ints, times: NDArray[np.floating[Any]], nodes: Pattern) -> bool:
    overtaking = (times[places] > np.delete(times, places).min(initial=np.inf)).sum()
    return int(overtaking) <= _RAGGED * nodes.is_forked
