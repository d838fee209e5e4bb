"""Builds the replayed graphs from the matches, and gives each GPU event its node."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tracelens_graph.base.arrays import NONE, Bools, Ints, distinct, pick
from tracelens_graph.graphs.aligning.fitting import Fit
from tracelens_graph.graphs.captures.captured import CapturedGraph
from tracelens_graph.graphs.choosing.matching import Match
from tracelens_graph.graphs.linked import Node, NodeLink, ReplayedGraph, Replays
from tracelens_graph.graphs.replays.folding import Form, Placement
from tracelens_graph.graphs.replays.patterns import FoundReplays, blocks

_Key = tuple[int, int]  # a node's place: its launch and 0, or for one without, the launch before and a count


class _View(NamedTuple):
    """The nodes of one form, within a graph."""

    keys: list[_Key]
    links: list[NodeLink | None]


@dataclass(eq=False)
class _Graph:
    captured: CapturedGraph | None
    tokens: dict[_Key, int] = field(default_factory=dict)
    links: dict[_Key, NodeLink] = field(default_factory=dict)

    def takes(self, view: _View, tokens: list[int]) -> bool:
        if self.tokens and any(
            self.tokens.get(key, token) != token for key, token in zip(view.keys, tokens, strict=True)
        ):
            return False
        self.tokens.update(zip(view.keys, tokens, strict=True))
        for key, link in zip(view.keys, view.links, strict=True):
            if link and (link.exact or key not in self.links):
                self.links[key] = link
        return True


def assemble(
    found: FoundReplays, placements: list[Placement], match: Ints, matches: list[Match], step: Ints
) -> Replays:
    """The linked replays, without their health. `match` and `step` have an entry per replay."""
    members = _gather(matches)
    graphs = list(dict.fromkeys(members[at][0] for at in match[distinct(match)[1]].tolist()))
    number_of = {graph: number for number, graph in enumerate(graphs)}
    graph = np.array([number_of[graph] for graph, _ in members], np.int32)[match]
    keys = {graph: sorted(graph.tokens) if graph.captured else list(graph.tokens) for graph in graphs}
    replays = np.bincount(graph, minlength=len(graphs)).tolist()
    sizes = np.array([_size(graph, count) for graph, count in zip(graphs, replays, strict=True)], np.int64)
    lost = np.maximum(sizes[graph] - found.size, 0)
    batches = _padded_tokens([graph.captured for graph in graphs], graph, step)
    finished = [_finish(graph, keys[graph], found, tokens) for graph, tokens in zip(graphs, batches, strict=True)]

    views = {id(view): (graph, view) for graph, view in members}
    readers = {number: _NodeReader(graph, keys[graph], view) for number, (graph, view) in views.items()}
    reader = np.array([id(view) for _, view in members], np.int64)[match]
    case, examples = distinct(found.pattern, reader)
    tables = [readers[int(reader[at])].read(placements[found.pattern[at]]) for at in examples.tolist()]
    return Replays(finished, graph, found.launch, found.of_event, *_spread(found, case, tables), lost)


def _gather(matches: list[Match]) -> list[tuple[_Graph, _View]]:
    """Each match's graph. Forms share one if they have the same capture, or differ only in how streams interleave."""
    known: dict[object, list[_Graph]] = defaultdict(list)
    members: dict[tuple[Form, object], tuple[_Graph, _View]] = {}
    homes = [(match.graph, match.rank) if match.graph else None for match in matches]
    for match, home in zip(matches, homes, strict=True):
        if (match.form, home) in members:
            continue
        nodes = match.form.nodes
        tokens = nodes.token.tolist()
        kind: object
        if match.graph and match.option:
            view, kind = _linked_view(match.graph, match.option.fit), home
        else:
            view, kind = _unlinked_view(match.form), np.sort(nodes.token).tobytes() if nodes.is_forked else match.form
        graphs = known[kind, nodes.graph_id]
        graph = next((graph for graph in graphs if graph.takes(view, tokens)), None)
        if graph is None:
            graphs.append(graph := _Graph(match.graph))
            if not match.graph:
                graph.tokens = {view.keys[node]: tokens[node] for node in _running_order(match.form)}
            graph.takes(view, tokens)
        members[match.form, home] = graph, view
    return [members[match.form, home] for match, home in zip(matches, homes, strict=True)]


def _running_order(form: Form) -> list[int]:
    nodes = form.nodes
    by_time = nodes.is_forked and nodes.node_id is None
    return np.argsort(nodes.start, kind="stable").tolist() if by_time else list(range(len(nodes)))


def _unlinked_view(form: Form) -> _View:
    tokens, seen = form.nodes.token.tolist(), defaultdict[int, int](int)
    keys = [(NONE, NONE)] * len(tokens)
    for node in _running_order(form):
        seen[tokens[node]] += 1
        keys[node] = tokens[node], seen[tokens[node]]
    return _View(keys, [None] * len(keys))


def _linked_view(graph: CapturedGraph, fit: Fit) -> _View:
    keys, links, last = [], [], NONE
    for node, (best, candidates) in enumerate(zip(fit.best, fit.candidates, strict=True)):
        last = last if best == NONE else best
        keys.append((last, node + 1 if best == NONE else 0))
        links.append(_link(graph, best, candidates))
    return _View(keys, links)


def _link(graph: CapturedGraph, best: int, candidates: frozenset[int]) -> NodeLink | None:
    if NONE in candidates:
        return None
    if len(candidates) == 1:
        return graph.links[best]
    ops, link = graph.program.ops, graph.links[best]
    if not ops[best] or any(ops[at] != ops[best] for at in candidates):
        return None
    places = {stack and (stack.module, stack.call_site) for stack in (graph.links[at].stack for at in candidates)}
    return replace(link, exact=False, stack=link.stack if len(places) == 1 else None)


def _size(graph: _Graph, replays: int) -> int:
    """The events of a whole replay. A launch that several replays all lack made no node, and does not count."""
    if graph.captured is None or replays > 1:
        return len(graph.tokens)
    return len(graph.captured.program) + sum(count > 0 for _, count in graph.tokens)


def _finish(graph: _Graph, keys: list[_Key], found: FoundReplays, tokens: int | None) -> ReplayedGraph:
    shown = (found.tokens[graph.tokens[key]] for key in keys)
    links = map(graph.links.get, keys)
    nodes = tuple(Node(token.name, token.geometry, link) for token, link in zip(shown, links, strict=True))
    return ReplayedGraph(nodes, graph.captured.name if graph.captured else None, tokens)


def _padded_tokens(captures: list[CapturedGraph | None], graph: Ints, step: Ints) -> list[int | None]:
    """Each graph's padded batch. A piece with no label and no GEMM takes that of the other pieces in its steps."""
    tokens = [captured.tokens if captured else None for captured in captures]
    vague = [
        at for at, captured in enumerate(captures) if captured and not (captured.label or captured.program.has_gemm)
    ]
    firm = np.array([size or 0 for size in tokens], np.int64)
    firm[vague] = 0
    of_step = np.zeros(step.max(initial=0) + 1, np.int64)
    np.maximum.at(of_step, step[step != NONE], firm[graph[step != NONE]])
    for at in vague:
        if sizes := set(pick(of_step, step[graph == at], 0).tolist()) - {0}:
            tokens[at] = sizes.pop() if len(sizes) == 1 else None
    return tokens


class _NodeReader:
    """Turns the places of a pattern's events in their form into nodes of the graph."""

    def __init__(self, graph: _Graph, keys: list[_Key], view: _View) -> None:
        place = {key: number for number, key in enumerate(keys)}
        # Another form may have settled a node that this one could not.
        nodes = [NONE if link is None and key in graph.links else place[key] for key, link in zip(*view, strict=True)]
        self._node = np.array(nodes, np.int32)
        self._backfilled = np.array([link is not None and not link.exact for link in view.links], bool)
        self._ops = [link.site.op if link and link.site else None for link in view.links]

    def read(self, placement: Placement) -> tuple[Ints, Bools]:
        form, first, last = placement
        node, backfilled = self._node[first], self._backfilled[first]
        token = form.nodes.token
        for event in np.flatnonzero(first != last).tolist():
            low, high = int(first[event]), int(last[event])
            candidates = low + np.flatnonzero(token[low : high + 1] == token[low])
            op = self._ops[low]
            backfilled[event] = alike = op is not None and all(self._ops[at] == op for at in candidates.tolist())
            node[event] = node[event] if alike else NONE
        return node, backfilled


def _spread(found: FoundReplays, case: Ints, tables: list[tuple[Ints, Bools]]) -> tuple[Ints, Bools]:
    node_of_event, backfilled = np.full(len(found.of_event), NONE, np.int32), np.zeros(len(found.of_event), bool)
    if tables:
        nodes, flags = (np.concatenate(column) for column in zip(*tables, strict=True))
        shift = np.cumsum([0, *(len(table) for table, _ in tables)])[case] - found.bounds[:-1]
        for first, last in blocks(found.bounds):
            bounds = found.bounds[first : last + 1]
            rows = np.arange(bounds[0], bounds[-1]) + np.repeat(shift[first:last], np.diff(bounds))
            events = found.events[bounds[0] : bounds[-1]]
            node_of_event[events], backfilled[events] = nodes[rows], flags[rows]
    return node_of_event, backfilled
