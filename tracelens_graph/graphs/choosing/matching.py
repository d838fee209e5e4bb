"""Gives each replay its captured graph, with the help of the replays around it."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Bools, Ints, Pool, distinct, groups, pick
from tracelens_graph.base.grouping import grouped
from tracelens_graph.graphs.annotations import annotations_over
from tracelens_graph.graphs.captures.captured import CapturedGraph, Program
from tracelens_graph.graphs.choosing.choice import Choice, Chooser, Option, Outcome, Variant
from tracelens_graph.graphs.choosing.padding import Padding, StepHint
from tracelens_graph.graphs.replays.folding import Form
from tracelens_graph.servers.recorder import is_graph_mark
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.steps import Steps


class Match(Struct, frozen=True):
    form: Form
    rank: int
    outcome: Outcome
    graph: CapturedGraph | None = None
    option: Option | None = None


class ReplayHints(NamedTuple):
    """What the host's side says about each replay."""

    rank: Ints
    batch: Ints  # into `batches`
    mark: Ints  # into `Trace.names`, or NONE
    batches: list[StepHint]


def hints_of(trace: Trace, steps: Steps, launch: Ints, first_event: Ints) -> ReplayHints:
    step = pick(steps.of_api, launch)
    inside = pick(trace.api.start, launch) <= pick(steps.end, step)
    numbers, examples = distinct(pick(steps.load, step), inside)
    batches: Pool[StepHint] = Pool()
    loads = [(steps.load_of(int(step[example])), bool(inside[example])) for example in examples.tolist()]
    batch = [batches[StepHint(steps.server, at.queries, at.requests, at.phase, within)] for at, within in loads]
    mark = np.full(len(launch), NONE, np.int32)
    launched = np.flatnonzero(launch != NONE)
    calls = trace.api.take(launch[launched])
    mark[launched] = pick(trace.annotations.name, annotations_over(trace, is_graph_mark, calls))
    return ReplayHints(trace.gpu.rank[first_event], np.array(batch, np.int32)[numbers], mark, batches.listed)


def match_replays(
    forms: list[Form], form: Ints, hints: ReplayHints, names: list[str], choosers: dict[int, Chooser]
) -> tuple[Ints, list[Match]]:
    """The distinct matches, after each replay's index into them."""
    numbers = np.empty(len(form), np.int32)
    matches: list[Match] = []
    for rank, replays in groups(hints.rank):
        chooser = choosers[rank]
        columns = form[replays], hints.batch[replays], hints.mark[replays]
        case, examples = distinct(*columns)
        cases = list(zip(*(column[examples].tolist() for column in columns), strict=True))
        choices = [
            chooser.choose(forms[at], hints.batches[batch], None if mark == NONE else names[mark])
            for at, batch, mark in cases
        ]
        piece = _pieces(chooser, case, choices)
        own, examples = distinct(case, piece)
        numbers[replays] = len(matches) + own
        found = [
            _match(forms[cases[at][0]], rank, choices[at], None if graph == NONE else chooser.graphs[graph])
            for at, graph in zip(case[examples].tolist(), piece[examples].tolist(), strict=True)
        ]
        matches += _without_contradictions(found)
    return numbers, matches


def _match(form: Form, rank: int, choice: Choice, piece: CapturedGraph | None) -> Match:
    option = next(option for option in choice.options if piece in option.variant.graphs) if piece else choice.single
    if option is None:
        return Match(form, rank, choice.failure)
    return Match(form, rank, option.outcome, piece or option.variant.graphs[0], option)


def _pieces(chooser: Chooser, case: Ints, choices: list[Choice]) -> Ints:
    """Each replay's index in `chooser.graphs` where a forward pass's pieces replay in their order; else NONE."""
    series = grouped(range(len(chooser.graphs)), lambda number: chooser.graphs[number].series)
    variant_of = {graph: variant for variant in chooser.variants for graph in variant.graphs}
    programs: Pool[Program] = Pool()
    program = np.array([programs[graph.program] for graph in chooser.graphs], np.int32)

    @cache
    def allows(variant: Variant) -> Bools:
        return np.array([any(option.variant is variant for option in choice.options) for choice in choices])

    piece, torn = np.full(len(case), NONE, np.int32), np.zeros(len(case), bool)
    for members in (members for key, members in series.items() if key and 1 < len(members) <= len(case)):
        starts = np.arange(len(case) - len(members) + 1)
        for offset, number in enumerate(members):
            starts = starts[allows(variant_of[chooser.graphs[number]])[case[starts + offset]]]
        for offset, number in enumerate(members if len(starts) else ()):
            rows = starts + offset
            piece[rows[piece[rows] == NONE]] = number
            torn[rows] |= program[piece[rows]] != program[number]
    return np.where(torn, NONE, piece)


def _without_contradictions(matches: list[Match]) -> list[Match]:
    """The matches, unlinked where two give one captured launch different kernels and neither is the stronger."""
    claims: dict[Program, dict[Form, Option]] = defaultdict(dict)
    for match in matches:
        if match.option:
            rivals = claims[match.option.variant.program]
            rivals[match.form] = max(match.option, rivals.get(match.form, match.option), key=_strength)
    refuted = set()
    for program, rivals in claims.items():
        strongest: dict[tuple[int, ...], Option] = {}
        shown = {
            form: tuple(_tokens_by_launch(program, form, option)) for form, option in rivals.items() if len(rivals) > 1
        }
        for form, tokens in shown.items():
            strongest[tokens] = max(rivals[form], strongest.get(tokens, rivals[form]), key=_strength)
        table = np.array(list(strongest))
        for form, tokens in shown.items():
            differ = ((table != tokens) & (table != NONE) & (np.array(tokens) != NONE)).any(axis=1)
            others = [option for option, differs in zip(strongest.values(), differ, strict=True) if differs]
            if not rivals[form].certain and any(_strength(other) >= _strength(rivals[form]) for other in others):
                refuted.add((program, form))
    return [
        Match(match.form, match.rank, Outcome.AMBIGUOUS)
        if match.graph and (match.graph.program, match.form) in refuted
        else match
        for match in matches
    ]


def _strength(option: Option) -> tuple[bool, int, int]:
    return option.certain, option.fit.support, -min(option.padding, Padding.UNKNOWN)


def _tokens_by_launch(program: Program, form: Form, option: Option) -> list[int]:
    tokens = [NONE] * len(program)
    for token, best, candidates in zip(form.nodes.token.tolist(), option.fit.best, option.fit.candidates, strict=True):
        if best != NONE and len(candidates) == 1 and (op := program.ops[best]) and op.has_tensors:
            tokens[best] = token
    return tokens
