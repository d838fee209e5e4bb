"""Chooses each finding's action, from what the trace shows of the finding and of the run."""

import re
from functools import cache, cached_property
from string import Template

import numpy as np

from perf_models import DType, Gemm, GroupedGemm, Model, Moe
from tracelens_graph.architectures.roles import PARTS
from tracelens_graph.base.arrays import NONE, distinct, pick, sums
from tracelens_graph.classify import Role, Trait, categories_with
from tracelens_graph.servers.action import Action, Facts
from tracelens_graph.shapes.ledger import Entry
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.findings.general_actions import GENERAL_ACTIONS
from tracelens_graph.tables.ops import OpRows
from tracelens_graph.trace.device import architecture_of

_NEAR_ROOF = 0.7
_MOST_GRAPH_TOKENS = 1024  # a larger batch keeps the GPU busy without a graph
_LEAST_PIECES = 3
_LEAST_VOCABULARY = 30_000
_UNQUANTISED = ("", DType.BF16, DType.FP16, DType.FP32, DType.TF32, DType.FP64)
_PRODUCTS = categories_with(Trait.PRODUCT)


def actions_of(analysis: Analysis, rows: OpRows, findings: list[Finding]) -> list[str]:
    """Return, for each finding, the first action that fits: the server's, else the vendor's, else PyTorch's."""
    actions = (*analysis.steps.server.actions, *GENERAL_ACTIONS)
    run = _Run(analysis, rows)

    @cache
    def is_found(pattern: object, fact: object) -> bool:
        return bool(re.search(str(pattern), str(fact), re.IGNORECASE | re.MULTILINE))

    def fits(action: Action, facts: Facts) -> bool:
        wanted, excluded = (
            (is_found(pattern, facts.get(name, "")) for name, pattern in own.items())
            for own in (action.when, action.unless)
        )
        return all(wanted) and not any(excluded)

    texts = []
    for facts in map(run.facts_of, findings):
        action = next(action for action in actions if fits(action, facts))
        texts.append(Template(action.text).substitute(facts) + (f" ({action.release})." if action.release else "."))
    return texts


class _Run:
    """Gathers the facts that actions ask about."""

    def __init__(self, analysis: Analysis, rows: OpRows) -> None:
        self._analysis, self._rows = analysis, rows
        self._entries = analysis.ledger.entries
        self._phases: dict[str, Facts] = {}

    def facts_of(self, finding: Finding) -> Facts:
        facts = Facts(kind=finding.kind, op=finding.op, category=finding.category or "", phase=finding.phase or "")
        if finding.kernel:
            facts["kernel"] = self._analysis.classifier.classify(finding.kernel).short_name
        if finding.op_row is not None and (own := self._rows.entries_by_row.get(finding.op_row)):
            entry = self._entries[own[0]]
            facts |= Facts(dtype=self._dtype(entry), shape=self._shape(entry.estimate.model))
            facts["part"] = self._part(finding.op_row, entry.estimate.model)
        if finding.roofline_time_fraction >= 0:
            facts["speed"] = "near" if finding.roofline_time_fraction >= _NEAR_ROOF else "far"
        phase = finding.facts.get("phase", facts["phase"])
        if phase not in self._phases:
            self._phases[phase] = self._of_phase(phase)
        return self._of_run | self._phases[phase] | facts | finding.facts

    @cached_property
    def _of_run(self) -> Facts:
        analysis, recorded = self._analysis, self._analysis.snapshot.facts
        device = next(filter(None, analysis.devices), None)
        kernels = analysis.kernels.values()
        ops = {entry.label.op for entry in self._entries if entry.site}
        products = {
            (entry.label.kernel, entry.label.dtypes, not entry.cost): entry  # one stands for all its sizes
            for entry in self._entries
            if entry.category in _PRODUCTS
        }.values()
        narrow_weights = recorded.quantization or any(self._dtype(entry) not in _UNQUANTISED for entry in products)
        narrow_cache = re.search("fp[48]|float[48]|int8", recorded.kv_dtype or "") or any(
            kernel.precision.fp8_cache for kernel in kernels if kernel.role in (Role.ATTENTION, Role.CACHE)
        )
        return Facts(
            gpu=architecture_of(analysis.trace.metadata, device),
            device=device.name if device else "this GPU",
            release=recorded.release or "",
            names="\n".join([*(kernel.short_name for kernel in kernels), *ops]),
            quantised=" ".join(["weights"] * bool(narrow_weights) + ["cache"] * bool(narrow_cache)),
        )

    def _of_phase(self, phase: str) -> Facts:
        steps, replays = self._analysis.steps, self._analysis.replays
        own = np.flatnonzero(steps.phase == phase)
        if not len(own):
            return Facts() if replays.graphs else Facts(graphs="none")
        step_of_replay = pick(steps.of_api, replays.launch)
        usual = np.median(np.bincount(step_of_replay + 1, minlength=len(steps) + 1)[own + 1])
        # A draft step replays a whole graph for each token that it proposes.
        graphs = "none" if not usual else "pieces" if usual >= _LEAST_PIECES and phase != "draft" else "whole"
        loads = [steps.loads[load] for load in steps.load[own].tolist()]
        sized = sorted((load.tokens, load.requests or 0) for load in loads if load.tokens)
        if not sized or sized[len(sized) // 2][0] > _MOST_GRAPH_TOKENS:
            return Facts(graphs=graphs)
        tokens, requests = sized[len(sized) // 2]
        return Facts(graphs=graphs, tokens=str(tokens), requests=str(requests or ""))

    def _dtype(self, entry: Entry) -> str:
        """Return the format of the weights, cache or state that the op reads: by its kernel's name, else its model."""
        named, model = self._analysis.classifier.classify(entry.label.kernel), entry.estimate.model
        if named.precision.narrow and entry.category in _PRODUCTS:
            return str(named.precision.narrow)
        if model:
            stored = next((vars(model)[name] for name in ("b", "weights", "kv", "state") if name in vars(model)), "")
            return str(model.precision if stored == DType.FP32 and isinstance(model, Gemm) else stored)
        if named.precision.packed:
            return "packed"
        is_wide = named.precision.fp8_cache is False if named.role == Role.ATTENTION else named.precision.unquantised
        return str(named.precision.floats or "") if is_wide else ""

    def _shape(self, model: Model | None) -> str:
        if isinstance(model, Gemm):
            return "batched" if model.batch > 1 else "unaligned" if model.n % 8 or model.k % 8 else "plain"
        if not isinstance(model, Moe | GroupedGemm):
            return ""
        widths = (model.hidden, model.intermediate) if isinstance(model, Moe) else self._analysis.expert_widths(model)
        return f"E={model.held_experts}" + (f", N={widths[1]}" if widths and widths[1] else "")

    def _part(self, row: int, model: Model | None) -> str:
        if (part := self._part_of_row[row]) != NONE:
            return PARTS[part]
        return "lm_head" if isinstance(model, Gemm) and model.n >= _LEAST_VOCABULARY else ""

    @cached_property
    def _part_of_row(self) -> dict[int, int]:
        """Return the part of the model in which each row of the ops table spends the most time."""
        analysis = self._analysis
        row, part = self._rows.of_entry[analysis.ledger.of_event], analysis.places.part
        pair, first = distinct(row, part)
        longest_last = first[np.argsort(sums(pair, analysis.trace.gpu.duration, len(first)), kind="stable")]
        return dict(zip(row[longest_last].tolist(), part[longest_last].tolist(), strict=True))
