"""Puts the recorder's counts of experts into the ledger, in place of uniform routing."""

import numpy as np
from msgspec.structs import replace

from perf_models import GroupedGemm, Moe
from tracelens_graph.base.arrays import NONE, Bools, Ints, Pool, distinct, groups
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.estimate import counted_estimate
from tracelens_graph.shapes.costs import cost_of, limit_of
from tracelens_graph.shapes.ledger import Entry, Ledger
from tracelens_graph.trace.expert_counts import ExpertCounts, LayerCount

_Experts = Moe | GroupedGemm


def with_counted_experts(ledger: Ledger, counts: ExpertCounts | None, diagnostics: Diagnostics) -> Ledger:
    """Return the ledger with an entry for each distinct count. A call that has no certain count keeps its entry."""
    if counts is None:
        return ledger
    models = {
        number: model
        for number, entry in enumerate(ledger.entries)
        if isinstance(model := entry.estimate.model, Moe | GroupedGemm)
    }
    of_experts = np.flatnonzero(np.isin(ledger.of_event, list(models)))
    is_main = ledger.is_main[of_experts]
    mains = of_experts[is_main]
    pool: Pool[LayerCount] = Pool()
    count_of_main = np.full(len(mains), NONE, np.int32)
    for run, rows in groups(counts.run_of_event[mains]):
        if run != NONE:
            rows = np.sort(rows)
            matched = _match([models[entry] for entry in ledger.of_event[mains[rows]].tolist()], counts.runs[run])
            count_of_main[rows] = [pool[count] for count in matched] or NONE
    _report_uncounted(count_of_main == NONE, counts.run_of_event[mains], diagnostics)

    # The other kernels of a call go with its main one.
    part, first = distinct(ledger.part_of_event[of_experts])
    count_of_part = np.full(len(first), NONE, np.int32)
    count_of_part[part[is_main]] = count_of_main
    count_of_event = np.full(len(ledger.of_event), NONE, np.int32)
    count_of_event[of_experts] = count_of_part[part]
    of_event, examples = distinct(ledger.of_event, count_of_event)
    entries = [
        ledger.entries[entry] if count == NONE else _counted(ledger.entries[entry], pool.listed[count])
        for entry, count in zip(ledger.of_event[examples].tolist(), count_of_event[examples].tolist(), strict=True)
    ]
    return replace(ledger, entries=entries, of_event=of_event)


def _match(models: list[_Experts], layers: list[LayerCount]) -> list[LayerCount]:
    """Return the count of each of a run's calls, in order; none unless every call fits its layer.

    A layer has two products, up and down. A call computes both or one.
    """
    products = [2 if isinstance(model, Moe) and model.stage == "both" else 1 for model in models]
    if sum(products) != 2 * len(layers):
        return []
    before = (np.cumsum(products) - products).tolist()
    matched = [layers[done // 2] for done in before]
    is_aligned = not any(done % 2 and own == 2 for done, own in zip(before, products, strict=True))
    return matched if is_aligned and all(map(_fits, models, matched)) else []


def _fits(model: _Experts, count: LayerCount) -> bool:
    slots = model.tokens * (model.top_k + model.shared_experts)
    is_possible = 0 <= count.used <= min(model.held_experts, count.rows) and count.rows <= slots
    return count.held == model.held_experts and count.slots in (None, slots) and is_possible


def _counted(entry: Entry, count: LayerCount) -> Entry:
    estimate = counted_estimate(entry.estimate, count.used, count.rows)
    cost, limit = cost_of(estimate.model), limit_of(estimate.model, entry.device)
    return replace(entry, estimate=estimate, cost=cost, roofline=limit)


def _report_uncounted(is_uncounted: Bools, run: Ints, diagnostics: Diagnostics) -> None:
    causes = {
        "the recorder has no count for them. It cannot see a routing that the experts' own kernel does, a layer that "
        "torch.compile has inlined, or a server that it does not know": is_uncounted & (run == NONE),
        "their number or shapes do not fit the layers that the recorder counted": is_uncounted & (run != NONE),
    }
    for cause, chosen in causes.items():
        if chosen.any():
            share = f"{np.count_nonzero(chosen):,} of {len(chosen):,}"
            diagnostics.add("experts_not_counted", f"Uniform routing is assumed for {share} calls of experts: {cause}.")
