"""Links the replays of a trace to the graphs that were captured."""

from pathlib import Path
from typing import Literal

import numpy as np

from tracelens_graph.base.arrays import NONE, Pool, pick
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.classify import Classifier
from tracelens_graph.graphs.api_calls import roles_of
from tracelens_graph.graphs.captured import capture_windows
from tracelens_graph.graphs.library import read_library
from tracelens_graph.graphs.linked import Node, ReplayedGraph, Replays
from tracelens_graph.graphs.replays import find_replays
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.steps import Steps


def link_replays(
    trace: Trace,
    steps: Steps,
    classifier: Classifier,
    capture: Path | Literal[False] | None,
    diagnostics: Diagnostics,
    progress: bool | None,
) -> Replays:
    roles = roles_of(trace)
    found = find_replays(trace, roles)
    library = read_library(trace, roles, capture_windows(trace, roles), capture, None, diagnostics, progress)
    if len(found) and not library.graphs:
        diagnostics.add("no_capture", "No capture was found. Pass one with --capture.")
    cases: Pool[tuple[int, int | None]] = Pool()
    loads = [steps.load_of(step).tokens for step in pick(steps.of_api, found.launch).tolist()]
    case = np.array([cases[pair] for pair in zip(found.pattern.tolist(), loads, strict=True)], np.int32)
    graphs: Pool[ReplayedGraph] = Pool()
    numbers = []
    for number, batch in cases.listed:
        pattern = found.patterns[number]
        tokens = [found.tokens[token] for token in pattern.token.tolist()]
        grids = [trace.geometries[token.geometry].grid[:1] for token in tokens]
        fitting = [
            graph
            for graph in library.graphs
            if len(pattern.lanes) == 1
            and len(graph.links) - len(tokens) in (0, int(bool(graph.program.launches[0].kernel)))
            and all(
                graph.program.launches[at].kernel in ("", trace.names[token.name])
                for at, token in zip(graph.program.order, tokens, strict=False)
            )
        ]
        if batch and (sized := [(graph.label.size, graph) for graph in fitting if graph.label]):
            least = min((size for size, _ in sized if size >= batch), default=None)
            fitting = [graph for size, graph in sized if size == least]
        elif any(grids):
            rows = [sum(grid == (g.program.rows,) and op is not None and ("norm" in op.name or "gather" in op.name)
                        for grid, op in zip(grids, g.program.ops, strict=True)) for g in fitting]  # fmt: skip
            fitting = [graph for graph, count in zip(fitting, rows, strict=True) if count == max(rows)]
        chosen = fitting[0] if len({graph.program for graph in fitting}) == 1 else None
        nodes = tuple(Node(t.name, t.geometry, chosen.links[at] if chosen else None) for at, t in enumerate(tokens))
        size = chosen.label.size if chosen and chosen.label else None
        numbers.append(graphs[ReplayedGraph(nodes, chosen.name if chosen else None, size)])
    node_of_event = np.full(len(trace.gpu), NONE, np.int32)
    node_of_event[found.events] = np.arange(len(found.events)) - np.repeat(found.bounds[:-1], np.diff(found.bounds))
    return Replays(graphs.listed, np.array(numbers, np.int32)[case], found.launch, found.of_event, node_of_event)
