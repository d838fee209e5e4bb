"""Which captured graph the replays of one form are, given their step's batch and the recorder's mark."""

from enum import Enum
from functools import cache
from typing import NamedTuple

from msgspec import Struct

from tracelens_graph.base.grouping import grouped
from tracelens_graph.graphs.aligning.fitting import Fit, Fitter, slack_for
from tracelens_graph.graphs.aligning.search import Slack
from tracelens_graph.graphs.captures.captured import CapturedGraph, Program
from tracelens_graph.graphs.choosing.padding import Padding, StepHint, padding
from tracelens_graph.graphs.replays.folding import Form
from tracelens_graph.servers import CaptureLabel

_Rank = tuple[int, Padding, bool]  # better first


class Outcome(Enum):
    LINKED = "linked"
    ASSUMED_PADDING = "linked to the next captured size, though the server may have had one between"
    ASSUMED_SIZE = "linked, though nothing shows the batch"
    NO_CAPTURE = "its rank has no capture"
    NO_MATCH = "no captured graph has its kernels"
    OTHER_SIZE = "only graphs of other batch sizes have them"
    AMBIGUOUS = "several different graphs fit"


class Variant(Struct, frozen=True, eq=False):
    """Captured graphs with the same launches and batch, such as the pieces of repeated layers."""

    program: Program
    label: CaptureLabel | None  # where the capture has none, the batch that the shapes suggest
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
        """The option that needs the fewest lost events, or None if different graphs tie."""
        fewest = min((option.fit.missing for option in self.options), default=0)
        best = [option for option in self.options if option.fit.missing == fewest]
        return best[0] if len({option.variant.program for option in best}) == 1 else None


class Chooser:
    """Chooses among the captured graphs of one rank."""

    def __init__(self, graphs: list[CapturedGraph], strict: Fitter, trusting: Fitter) -> None:
        self.graphs, self._strict, self._trusting = graphs, strict, trusting
        self.variants = _variants(graphs)
        self._unmarked = _variants([graph for graph in graphs if graph.mark is None])
        marked = grouped(graphs, lambda graph: graph.mark)
        labels = grouped(filter(None, (variant.label for variant in self.variants)), lambda label: label.mode)
        self._marked = {mark: _variants(found) for mark, found in marked.items() if mark}
        self._sizes = {mode: frozenset(label.size for label in found) for mode, found in labels.items()}
        self._families = {False: _families(self.variants), True: _families(self._unmarked)}
        self._promising = cache(self._promising_variants)

    def choose(self, form: Form, step: StepHint, mark: str | None) -> Choice:
        if not self.graphs:
            return Choice([], Outcome.NO_CAPTURE)
        if mark in self._marked:
            fits = [(variant, self._fit_of_marked(variant.program, form)) for variant in self._marked[mark]]
            options = [Option(variant, fit, Padding.EXPECTED, True) for variant, fit in fits if fit]
            return Choice(options) if options else Choice([], Outcome.NO_MATCH)
        return self._by_evidence(form, step, self._promising(form, mark is not None))

    def _by_evidence(self, form: Form, step: StepHint, promising: list[tuple[Variant, int]]) -> Choice:
        """The best-supported graphs. Aligning is slow, so it stops once no remaining graph could rank as high."""
        paddings = {variant: padding(step, variant.label, self._sizes) for variant, _ in promising}
        hopes = [(_rank(variant, support, paddings[variant], step), variant) for variant, support in promising]
        ranked: list[tuple[_Rank, Option]] = []
        failure = Outcome.NO_MATCH
        for hope, variant in sorted(hopes, key=lambda pair: pair[0]):
            if any(rank < hope for rank, _ in ranked):
                break
            if fit := self._strict.fit(variant.program, form.nodes, _slack(variant.program, form)):
                option = Option(variant, fit, paddings[variant], variant.graphs[0].in_trace)
                failure = Outcome.OTHER_SIZE
                if _is_admitted(option):
                    ranked.append((_rank(variant, fit.support, option.padding, step), option))
        best = min((rank for rank, _ in ranked), default=None)
        return Choice([option for rank, option in ranked if rank == best]) if ranked else Choice([], failure)

    def _promising_variants(self, form: Form, unmarked_only: bool) -> list[tuple[Variant, int]]:
        variants = self._unmarked if unmarked_only else self.variants
        most: dict[Program, int] = {}
        for family in self._families[unmarked_only]:
            most |= self._strict.most_supports(family, form.nodes, _slack(family[0], form))
        return [(variant, most[variant.program]) for variant in variants if variant.program in most]

    def _fit_of_marked(self, program: Program, form: Form) -> Fit | None:
        slack = _slack(program, form)._replace(lost=len(program))
        return self._strict.fit(program, form.nodes, slack) or self._trusting.fit(program, form.nodes, slack)


def _slack(program: Program, form: Form) -> Slack:
    return slack_for(program, form.replays, form.open_start, form.open_end)


def _variants(graphs: list[CapturedGraph]) -> list[Variant]:
    def key(graph: CapturedGraph) -> tuple[Program, CaptureLabel | None]:
        tokens = graph.program.tokens
        return graph.program, graph.label or (CaptureLabel(tokens, is_from_shapes=True) if tokens else None)

    return [Variant(program, label, found) for (program, label), found in grouped(graphs, key).items()]


def _families(variants: list[Variant]) -> list[list[Program]]:
    programs = dict.fromkeys(variant.program for variant in variants)
    return list(grouped(programs, lambda program: program.order).values())


def _is_admitted(option: Option) -> bool:
    """Whether the graph may be linked. Exact grids overrule the step's batch, since an encoder's graph has another."""
    if option.fit.proof:
        return True
    if option.fit.support or option.certain:
        return option.padding is not Padding.TOO_SMALL
    return option.padding < Padding.UNKNOWN or (option.padding is Padding.UNKNOWN and not option.fit.doubted)


def _rank(variant: Variant, support: int, padded: Padding, step: StepHint) -> _Rank:
    return -support, max(padded, Padding.PLAUSIBLE), not (variant.label and step.is_of_phase(variant.label))
