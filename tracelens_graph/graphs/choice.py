"""Which captured graph the replays of one form are, given their step's batch and the recorder's mark."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import NamedTuple

from tracelens_graph.graphs.alignment import Slack
from tracelens_graph.graphs.batches import Batch, Padding, padding
from tracelens_graph.graphs.captured import CapturedGraph, Program
from tracelens_graph.graphs.fitting import Fit, Fitter, slack_for
from tracelens_graph.graphs.folding import Form
from tracelens_graph.graphs.labels import Label


class Outcome(Enum):
    LINKED = "linked"
    ASSUMED_PADDING = "linked to the next captured size, though the server may have had one between"
    ASSUMED_SIZE = "linked, though nothing shows the batch"
    NO_CAPTURE = "its rank has no capture"
    NO_MATCH = "no captured graph has its kernels"
    OTHER_SIZE = "only graphs of other batch sizes have them"
    AMBIGUOUS = "several different graphs fit"


@dataclass(frozen=True, eq=False)
class Variant:
    """The captured graphs that nothing but their place in a forward pass tells apart."""

    program: Program
    label: Label | None  # where the capture has none, the batch that the shapes suggest
    graphs: list[CapturedGraph]


class Option(NamedTuple):
    variant: Variant
    fit: Fit
    padding: Padding
    certain: bool  # by the recorder's mark, or because the trace itself holds the capture

    @property
    def outcome(self) -> Outcome:
        if self.certain or self.fit.support or self.padding is Padding.EXPECTED:
            return Outcome.LINKED
        return Outcome.ASSUMED_SIZE if self.padding is Padding.UNKNOWN else Outcome.ASSUMED_PADDING


class Choice(NamedTuple):
    options: list[Option]  # those that neither the grids nor the batch tell apart
    failure: Outcome = Outcome.AMBIGUOUS  # why there is no single one

    @property
    def single(self) -> Option | None:
        """A whole replay of one graph is likelier than a replay of another that lost just what tells them apart."""
        fewest = min((option.fit.missing for option in self.options), default=0)
        best = [option for option in self.options if option.fit.missing == fewest]
        return best[0] if len({option.variant.program for option in best}) == 1 else None


class Chooser:
    """Knows the captured graphs of one rank."""

    def __init__(self, graphs: list[CapturedGraph], strict: Fitter, trusting: Fitter) -> None:
        self.graphs, self._strict, self._trusting = graphs, strict, trusting
        self.variants = _variants(graphs)
        self._unmarked = _variants([graph for graph in graphs if graph.mark is None])
        marked, sizes = defaultdict(list), defaultdict(set)
        for graph in graphs:
            marked[graph.mark].append(graph)
        for label in filter(None, (variant.label for variant in self.variants)):
            sizes[label.mode].add(label.size)
        self._marked = {mark: _variants(found) for mark, found in marked.items() if mark}
        self._sizes = {mode: sorted(found) for mode, found in sizes.items()}
        self._fitting = cache(self._fitting_variants)

    def choose(self, form: Form, batch: Batch, mark: str | None) -> Choice:
        if not self.graphs:
            return Choice([], Outcome.NO_CAPTURE)
        if mark in self._marked:
            fits = [(variant, self._fit_of_marked(variant.program, form)) for variant in self._marked[mark]]
            options = [Option(variant, fit, Padding.EXPECTED, True) for variant, fit in fits if fit]
            return Choice(options) if options else Choice([], Outcome.NO_MATCH)
        options = [self._option(variant, fit, batch) for variant, fit in self._fitting(form, mark is not None)]
        if not options:
            return Choice([], Outcome.NO_MATCH)
        ranked = [(_rank(option, batch), option) for option in options if _is_admitted(option)]
        if not ranked:
            return Choice([], Outcome.OTHER_SIZE)
        best = min(rank for rank, _ in ranked)
        return Choice([option for rank, option in ranked if rank == best])

    def _fitting_variants(self, form: Form, unmarked_only: bool) -> list[tuple[Variant, Fit]]:
        fits = [
            (variant, self._strict.fit(variant.program, form.nodes, form.tokens, _slack(variant.program, form)))
            for variant in (self._unmarked if unmarked_only else self.variants)
        ]
        return [(variant, fit) for variant, fit in fits if fit]

    def _fit_of_marked(self, program: Program, form: Form) -> Fit | None:
        slack = _slack(program, form)._replace(lost=len(program))
        strict = self._strict.fit(program, form.nodes, form.tokens, slack)
        return strict or self._trusting.fit(program, form.nodes, form.tokens, slack)

    def _option(self, variant: Variant, fit: Fit, batch: Batch) -> Option:
        sizes = self._sizes[variant.label.mode] if variant.label else []
        return Option(variant, fit, padding(batch, variant.label, sizes), variant.graphs[0].in_trace)


def _slack(program: Program, form: Form) -> Slack:
    return slack_for(program, form.replays, form.open_start, form.open_end)


def _variants(graphs: list[CapturedGraph]) -> list[Variant]:
    members = defaultdict(list)
    for graph in graphs:
        rows = graph.program.rows
        members[graph.program, graph.label or (Label(rows) if rows else None)].append(graph)
    return [Variant(program, label, found) for (program, label), found in members.items()]


def _is_admitted(option: Option) -> bool:
    """Grids overrule the annotation: a step can also launch the graphs of an encoder, or of half its batch."""
    if option.fit.proof:
        return True
    if option.fit.support or option.certain:
        return option.padding is not Padding.TOO_SMALL
    return option.padding < Padding.UNKNOWN or (option.padding is Padding.UNKNOWN and not option.fit.doubted)


def _rank(option: Option, batch: Batch) -> tuple[int, Padding, bool]:
    label = option.variant.label
    return -option.fit.support, max(option.padding, Padding.PLAUSIBLE), not (label and batch.is_of_phase(label))
