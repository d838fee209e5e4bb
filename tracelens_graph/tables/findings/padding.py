"""The work that goes into padding a batch up to a captured graph's size."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from perf_models import Model, roofline
from tracelens_graph.base.arrays import NONE, distinct, pick
from tracelens_graph.base.text import counted
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import optional
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.ops import OpRows
from tracelens_graph.tables.steps import padded_tokens

_TOKEN_FIELDS = ("m", "tokens", "rows")  # what a model calls the size that grows with the batch


def padding(analysis: Analysis, rows: OpRows) -> Iterator[Finding]:
    """Counts how far padding raises each op's floor, which the ops' own findings leave alone."""
    ledger, steps = analysis.ledger, analysis.steps
    real, padded = optional(load.tokens for load in steps.loads)[steps.load], padded_tokens(analysis)
    is_padded = (real > 0) & (padded > real) & analysis.selection.steps
    trusted = pick(rows.is_trusted, rows.of_entry, False) & (rows.work.roofline_us > 0)
    calls = ledger.is_main & analysis.selection.shown & (analysis.replays.of_event != NONE) & trusted[ledger.of_event]
    events = np.flatnonzero(calls & pick(is_padded, steps.of_event, False))
    entry, step = ledger.of_event[events], steps.of_event[events]
    case, first = distinct(entry, real[step], padded[step])

    @cache
    def saved_us(number: int, tokens: int, size: int) -> float:
        own = ledger.entries[number]
        smaller = _without_padding(own.estimate.model, tokens, size) if own.estimate.model else None
        limit = roofline(smaller, own.device) if smaller and own.device else None
        return max(rows.work.attainable_us[number] - max(limit.attainable_time_us, rows.floor_us), 0) if limit else 0

    cases = zip(entry[first].tolist(), real[step[first]].tolist(), padded[step[first]].tolist(), strict=True)
    saved = np.array([saved_us(*each) for each in cases])[case]
    total = float(np.minimum(saved, analysis.timing.exclusive[events] / 1000).sum())
    if total > 0:
        worst = int(np.argmax(np.where(is_padded, padded - real, 0)))
        advice = (
            f"{counted(int(is_padded.sum()), 'step')} ran a larger graph than the batch needed (such as {real[worst]} "
            f"tokens in the graph for {padded[worst]}): capture graphs nearer to the batch sizes that occur. Assumes "
            "that padding tokens cost what real ones do."
        )
        yield Finding("padding", "batch padding", advice, total, total)


def _without_padding(model: Model, real: int, padded: int) -> Model | None:
    for name in _TOKEN_FIELDS:
        size = vars(model).get(name)  # only a field can be replaced, and the experts' `rows` is derived
        if size and size % padded == 0:
            return replace(model, **{name: size // padded * real})
    return None
