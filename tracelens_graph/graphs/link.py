"""Links the replays of a trace to the graphs that were captured."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from tracelens_graph.base.arrays import NONE, Bools, Ints, Pool, pick
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.classify import Classifier
from tracelens_graph.graphs.aligning.evidence import Evidence
from tracelens_graph.graphs.aligning.fitting import Fitter
from tracelens_graph.graphs.api_calls import roles_of
from tracelens_graph.graphs.assembly import assemble
from tracelens_graph.graphs.captures.captured import capture_windows
from tracelens_graph.graphs.captures.library import Wanted, read_library
from tracelens_graph.graphs.captures.origin import describe, other_dtype
from tracelens_graph.graphs.choosing.choice import Chooser
from tracelens_graph.graphs.choosing.matching import Match, hints_of, match_replays
from tracelens_graph.graphs.choosing.messages import explain
from tracelens_graph.graphs.linked import Replays
from tracelens_graph.graphs.replays.folding import Form, Placement, Seen, fold
from tracelens_graph.graphs.replays.health import Edges, check_health, edges_of
from tracelens_graph.graphs.replays.patterns import FoundReplays, find_replays
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.steps import Steps


def link_replays(
    trace: Trace,
    steps: Steps,
    classifier: Classifier,
    capture: Path | Literal[False] | None,
    diagnostics: Diagnostics,
    progress: bool | None,
    *,
    has_config: bool,
) -> Replays:
    """The trace's replays, linked to `capture`: a file, a folder, None to look in and beside the trace, or False."""
    roles = roles_of(trace)
    windows = capture_windows(trace, roles)
    found = find_replays(trace, roles)
    hints = hints_of(trace, steps, found.launch, found.first_event)
    ranks = np.unique(hints.rank).tolist()
    marks = {trace.names[mark] for mark in np.unique(hints.mark).tolist() if mark != NONE}
    known_ranks = {rank if trace.rank is not None or any(ranks) else None for rank in ranks}
    wanted = Wanted(known_ranks, marks, _only_marked_graphs_ran(trace, found, hints.mark != NONE))
    library = read_library(trace, roles, windows, capture, wanted, diagnostics, progress)

    strict, trusting = (Fitter(Evidence(trace, found.tokens, classifier, trusting=flag)) for flag in (False, True))
    programs = list(dict.fromkeys(graph.program for graph in library.graphs))
    edges = edges_of(trace, found)
    placements = fold(found.patterns, _seen(found, edges), partial(strict.has_rival, programs))
    forms: Pool[Form] = Pool()
    form = np.array([forms[placement.form] for placement in placements], np.int32)[found.pattern]
    choosers = {rank: Chooser(library.of_rank(rank, diagnostics), strict, trusting) for rank in ranks}
    match, matches = match_replays(forms.listed, form, hints, trace.names, choosers)
    replays = assemble(found, placements, match, matches, pick(steps.of_api, found.launch))
    if difference := other_dtype(trace, replays):
        diagnostics.add("capture_mismatch", describe([difference], is_used=not difference.changes_shapes))
        if difference.changes_shapes:
            return link_replays(trace, steps, classifier, False, diagnostics, progress, has_config=has_config)

    explain(matches, np.bincount(match).tolist(), library, steps, diagnostics, has_config=has_config)
    cutting = _cutting_edges(edges, found, placements, match, matches)
    health = check_health(trace, roles, windows.inside, found, replays.lost, cutting, diagnostics)
    return replace(replays, health=health)


def _only_marked_graphs_ran(trace: Trace, found: FoundReplays, is_marked: Bools) -> bool:
    """A replay launched before the profile began has no mark, but its kernels and grids can be a marked one's."""
    marked, unmarked = (
        {token for number in np.unique(found.pattern[chosen]).tolist() for token in found.patterns[number].tokens}
        for chosen in (is_marked, ~is_marked)
    )
    has_grids = any(trace.geometries[found.tokens[token].geometry].grid for token in unmarked)
    return bool(is_marked.all() or (has_grids and unmarked <= marked and (found.launch[~is_marked] == NONE).all()))


def _seen(found: FoundReplays, edges: Edges) -> list[Seen]:
    count = np.bincount(found.pattern, minlength=len(found.patterns))

    def always(flag: Bools) -> list[bool]:
        return list(np.bincount(found.pattern[flag], minlength=len(count)) == count)

    return list(map(Seen, count.tolist(), always(edges.at_start), always(edges.at_end)))


def _cutting_edges(
    edges: Edges, found: FoundReplays, placements: list[Placement], match: Ints, matches: list[Match]
) -> Edges:
    """The replays whose missing events are all explained by the start or the end of the recording."""
    at_start, at_end = edges.at_start.copy(), edges.at_end.copy()
    for replay in np.flatnonzero(at_start | at_end).tolist():
        placement, option = placements[found.pattern[replay]], matches[match[replay]].option
        has_holes = bool(option and option.fit.holes and placement.form.replays < 2)
        at_start[replay] &= placement.is_tail and not has_holes
        at_end[replay] &= placement.is_head and not has_holes
    return Edges(at_start, at_end)
