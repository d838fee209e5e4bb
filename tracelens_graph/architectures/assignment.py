"""Gives the GPU events their roles: once per distinct run, batch and GPU, then for all events at once."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from perf_models import Device
from tracelens_graph.architectures.batch import EVERY_TOKEN, Count, Demand, PassTokens, find_batch
from tracelens_graph.architectures.blocks.block import OpSlot
from tracelens_graph.architectures.config import quoted
from tracelens_graph.architectures.evidence import Mismatch, why_not_product, why_not_reduction
from tracelens_graph.architectures.fit import PassFit, PassFitter, why_unfit
from tracelens_graph.architectures.parallel import world_of
from tracelens_graph.architectures.rank import Rank
from tracelens_graph.architectures.roles import Roles
from tracelens_graph.architectures.runs import Runs, memsets_of_gemms
from tracelens_graph.architectures.served import Served
from tracelens_graph.architectures.time_check import CallFloor, Timed, call_floors, check_time
from tracelens_graph.base.arrays import NONE, Ints, Pool, distinct, groups, pick
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.text import counted
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.steps import Steps

_ADVICE = (
    "Check that it is the served model's, and check --tensor-parallel, --tokens and --device; --rules can name kernels "
    "that are in the wrong category. A pipeline stage, or a profile that lost many kernels, needs a capture."
)


@dataclass
class _Case:
    """The runs that have the same kernels, annotation and GPU."""

    kind: int
    demand: Demand
    gpu: int
    steps: Ints  # one for each run
    cells: slice
    passes: list[tuple[PassFit, PassTokens]] = field(default_factory=list)
    cause: str = ""  # why it has no passes
    is_refuted: bool = False  # it has the config's layers, but not its widths


class Assignment:
    def __init__(self, served: Served, trace: Trace, steps: Steps, runs: Runs, devices: list[Device | None]) -> None:
        self.served, self.trace, self.runs, self.devices = served, trace, runs, devices
        self.world = world_of(trace, steps.server, len(devices))
        fitter = PassFitter(served, self.world)
        self.fits = [self._fit(fitter, kind) for kind in range(len(runs.kinds))]
        demands, demand = self._demands(steps)
        case_of_run, examples = distinct(runs.kind, demand, runs.gpu)
        # A cell is one place of one case.
        first_cell = np.cumsum([0, *(len(runs.kinds[kind]) for kind in runs.kind[examples])])
        self.cell, self.cell_count = first_cell[case_of_run[runs.run]] + runs.place, int(first_cell[-1])
        self.cases = []
        for (at, own), run in zip(groups(case_of_run), examples.tolist(), strict=True):
            own_steps, cells = runs.step[own], slice(first_cell[at], first_cell[at + 1])
            self.cases.append(_Case(int(runs.kind[run]), demands[demand[run]], int(runs.gpu[run]), own_steps, cells))
        self.total_us = np.bincount(self.cell, trace.gpu.duration[runs.events], self.cell_count) / 1000
        mean_us = self.total_us / np.maximum(np.bincount(self.cell, minlength=self.cell_count), 1)
        for case in self.cases:
            self._find_batches(case)
        self.is_option_used = self._apply_option(served.tokens) if served.tokens else False
        self._floors = self._find_floors()
        for case in self.cases:
            measured = (mean_us[case.cells].tolist(), case.gpu)
            try:
                case.passes = [(fit, self._checked(fit, batch, *measured)) for fit, batch in case.passes]
            except Mismatch as mismatch:
                case.passes, case.cause, case.is_refuted = [], str(mismatch), True

    def _fit(self, fitter: PassFitter, kind: int) -> list[PassFit] | Mismatch:
        try:
            return fitter.fit(self.runs.kinds[kind], self.runs.captured_tokens[kind])
        except Mismatch as mismatch:
            return mismatch

    def _demands(self, steps: Steps) -> tuple[list[Demand], Ints]:
        """Return the distinct batches that the steps' annotations state, and each run's index into them."""
        runs, demands = self.runs, Pool[Demand]()
        alone = [Demand.of(load) for load in (*steps.loads, StepLoad())]
        of_load = np.array([(demands[each], demands[each.among_several()]) for each in alone])
        passes = np.array([len(fits) if isinstance(fits, list) else 0 for fits in self.fits], np.int64)
        step_on_gpu = distinct(runs.step, runs.gpu)[0]
        has_several = np.bincount(step_on_gpu, passes[runs.kind])[step_on_gpu] > 1
        return demands.listed, of_load[pick(steps.load, runs.step), has_several.astype(int)]

    def _find_batches(self, case: _Case) -> None:
        fits = self.fits[case.kind]
        if isinstance(fits, Mismatch):
            case.cause, case.is_refuted = str(fits), True
        elif fits:
            case.passes = [(fit, find_batch(case.demand, fit.shown, self.world.server)) for fit in fits]
        else:
            case.cause = why_unfit(self.runs.kinds[case.kind], self.served.model)

    def _apply_option(self, tokens: int) -> bool:
        """Apply --tokens to the commonest graph whose batch is unknown, else guessed. Return whether there is one."""
        graphs: defaultdict[tuple[bool, object], list[tuple[_Case, int]]] = defaultdict(list)
        for case in self.cases:
            demand = case.demand
            for at, (fit, batch) in enumerate(case.passes):
                fewest = max(demand.tokens or demand.requests or 1, fit.shown.grids.least)
                if not batch.padded.is_sure and fewest <= tokens:
                    requests = None if demand.tokens else demand.requests
                    graph = fit.looks, requests and self.world.server.padded_requests(requests)
                    graphs[batch.padded.rows is None, graph].append((case, at))
        if graphs:
            chosen = max(graphs, key=lambda key: (key[0], sum(len(case.steps) for case, _ in graphs[key])))
            for case, at in graphs[chosen]:
                fit = case.passes[at][0]
                case.passes[at] = fit, find_batch(case.demand, fit.shown, self.world.server, tokens)
        return bool(graphs)

    def _find_floors(self) -> dict[tuple[Rank, OpSlot, int], dict[int, CallFloor | None]]:
        """Return each product's floors on each GPU, for all the rows that it has in some pass."""
        # Unknown rows count as one, and `_checked` may make the logits' rows unknown.
        sizes: defaultdict[tuple[Rank, OpSlot, int], set[int]] = defaultdict(lambda: {1})
        for case in self.cases:
            for fit, batch in case.passes:
                for own in fit.layout.products:
                    sizes[fit.layout.rank, own.slot, case.gpu].add(batch.of(own.slot).rows or 1)
        return {
            (rank, slot, gpu): call_floors(rank, slot, device, sorted(rows))
            for (rank, slot, gpu), rows in sizes.items()
            if (device := self.devices[gpu])
        }

    def _checked(self, fit: PassFit, batch: PassTokens, mean_us: list[float], gpu: int) -> PassTokens:
        """Return the batch, less a guess at the logits' rows that the time refutes. Raises Mismatch for the config."""
        try:
            self._check(fit, batch, mean_us, gpu)
        except Mismatch:
            if EVERY_TOKEN not in batch.sampled.assumptions:
                raise
            # Without annotations a prefill looks like a decode step, but only its requests' last tokens get logits.
            return self._checked(fit, batch._replace(sampled=Count(), has_prefill=True), mean_us, gpu)
        return batch

    def _check(self, fit: PassFit, batch: PassTokens, mean_us: list[float], gpu: int) -> None:
        products, device = [], self.devices[gpu]
        for slot, op, places, mains in fit.layout.products:
            count = batch.of(slot)
            rows = count.rows if count.is_sure else None
            if op.weight:
                for kernel in {(k.looks, k.op): k for k in map(fit.kernels.__getitem__, places)}.values():
                    if kernel.facts.helper:
                        cause = why_not_reduction(kernel, slot.role, op.weight)
                    else:
                        cause = why_not_product(kernel, slot.role, op.weight, rows, self.world.sms)
                    if cause:
                        raise Mismatch(cause)
            if device and (floor := self._floors[fit.layout.rank, slot, gpu][count.rows or 1]):
                # A call whose main kernel was lost has no time, and would look fast.
                timed = [(at == main, mean_us[at]) for at, main in zip(places, mains, strict=True) if mean_us[main] > 0]
                products.append(Timed(slot.role, floor, sum(own for own, _ in timed), sum(us for _, us in timed)))
        if device:
            check_time(products, device)

    def roles(self, context_length: float | None, diagnostics: Diagnostics) -> Roles:
        fitting = [case for case in self.cases if case.passes]
        # Passes of other widths are a draft model's if they share their steps with the config's. If not, the config
        # is the wrong one, and the passes that do not show it are no better.
        served_steps = np.concatenate([np.empty(0, np.int32), *(case.steps[case.steps != NONE] for case in fitting)])
        against = [
            case
            for case in self.cases
            if case.is_refuted and case.demand.phase != "draft" and not np.isin(case.steps, served_steps).any()
        ]
        if against or not fitting:
            cause = self._main_cause(against or self.cases)[0] or "the trace has no attention kernels"
            diagnostics.add(*self._mismatch(cause))
            return Roles.none(len(self.trace.gpu))
        if guessed := self.served.model.guessed:
            diagnostics.add(
                "assumed",
                f"The model type {quoted(guessed)} is not known. Its config is read as a plain decoder's, and the "
                "trace's kernels confirm those layers; a projection that is wider than the config says may go unseen.",
            )
        if self.served.is_chosen:  # a recording's capture fills the gaps
            self._report_gaps(fitting, diagnostics)
        return self._spread(context_length)

    def _mismatch(self, cause: str) -> tuple[str, str]:
        """Return the diagnostic's code and message for a config that fits no pass."""
        model = self.served.model
        if model.guessed:
            cause = f"the model type {quoted(model.guessed)} is not known, and as a plain decoder, {cause}"
        if not self.served.is_chosen:
            return "config_partial", f"The recording's {model.path.name} gives no shapes or layers: {cause}."
        return "config_mismatch", f"{model.path} does not fit this trace, and gives no shapes: {cause}. {_ADVICE}"

    def _main_cause(self, cases: list[_Case]) -> tuple[str, float]:
        """Return the reason for no fit that covers the most GPU time, and the nanoseconds that all reasons cover."""
        weights: Counter[str] = Counter()
        for case in cases:
            if case.cause:
                weights[case.cause] += round(self.total_us[case.cells].sum() * 1000)
        return next((cause for cause, _ in weights.most_common(1)), ""), weights.total()

    def _report_gaps(self, fitting: list[_Case], diagnostics: Diagnostics) -> None:
        name = self.served.model.path.name
        cause, nanoseconds = self._main_cause(self.cases)
        if cause:
            percent = 100 * nanoseconds / max(int(self.trace.gpu.duration.sum()), 1)
            diagnostics.add(
                "config_partial",
                f"{name} gives no shapes to passes with {percent:.1f}% of the GPU time: {cause}. They may be a draft "
                "model's, which needs its own config, or be cut off by the profile's start or end.",
            )
        fits = [fit for case in fitting for fit, _ in case.passes]
        if spoilt := max(fit.layout.spoilt for fit in fits):
            cause = "the profiler lost kernels, or their order leaves the roles open"
            if any(fit.layout.rank.split.moves_tokens for fit in fits):
                cause = "the ranks exchange tokens after attention, and the trace does not say how many each gets"
            diagnostics.add(
                "config_partial",
                f"In up to {counted(spoilt, 'layer')} of a pass, {name} gives some GEMMs no shapes: {cause}. A capture "
                "would give them.",
            )
        if self.served.tokens and not self.is_option_used:
            message = "--tokens is not used: for every pass, the trace gives the batch or shows that it is larger."
            diagnostics.add("unused_option", message)
        elif self.served.tokens and any(batch.padded.rows is None for case in fitting for _, batch in case.passes):
            diagnostics.add(
                "config_partial",
                "--tokens is taken as the batch of the most frequent graph. Passes with other kernels or other "
                "numbers of requests ran other batches, and get no rooflines.",
            )

    def _spread(self, context_length: float | None) -> Roles:
        uses: Pool[tuple[Rank, OpSlot, Count, int | None]] = Pool()  # the arguments of `Rank.role_op`
        op_of_cell, call_of_cell, layer_of_cell, part_of_cell = np.full((4, self.cell_count), NONE, np.int32)
        for case in self.cases:
            first = case.cells.start
            for fit, batch in case.passes:
                own = np.flatnonzero(fit.layout.parts != NONE)
                layer_of_cell[first + own], part_of_cell[first + own] = fit.layout.layers[own], fit.layout.parts[own]
                rank, (places, mains, slots) = fit.layout.rank, fit.layout.kernel_slots
                used = [uses[rank, each.slot, batch.of(each.slot), batch.padded.rows] for each in fit.layout.slots]
                op_of_cell[first + places], call_of_cell[first + places] = np.take(used, slots), mains
        ops = [Rank.role_op(*use, context_length) for use in uses]
        of_event, layer, part = np.full((3, len(self.trace.gpu)), NONE, np.int32)
        for column, of_cell in ((of_event, op_of_cell), (layer, layer_of_cell), (part, part_of_cell)):
            column[self.runs.events] = of_cell[self.cell]
        call_of_event = np.full(len(self.trace.gpu), NONE, np.int64)
        call_of_event[self.runs.events] = self.runs.run * max(map(len, self.runs.kinds)) + call_of_cell[self.cell]
        call_of_event[of_event == NONE] = NONE
        memsets, gemms = memsets_of_gemms(self.trace)
        for values in (of_event, call_of_event, layer, part):
            values[memsets] = values[gemms]
        return Roles(ops, of_event, call_of_event, layer, part)
