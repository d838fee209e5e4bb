"""The work that goes into padding a batch up to a captured graph's size."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from perf_models import Model, roofline
from tracelens_graph.base.arrays import NONE, Bools, Floats, distinct, pick, sums
from tracelens_graph.base.text import counted
from tracelens_graph.servers.action import Facts
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import optional
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.ops import OpRows
from tracelens_graph.tables.steps import padded_tokens

_MOST_SIZES = 3
_TOKEN_FIELDS = ("m", "tokens", "rows")  # what a model calls the size that grows with the batch


def padding(analysis: Analysis, rows: OpRows, needless: Bools) -> Iterator[Finding]:
    """Yield a finding with how far padding raises the ops' floors, which their own findings leave alone."""
    ledger, steps = analysis.ledger, analysis.steps
    real, padded = optional(load.tokens for load in steps.loads)[steps.load], padded_tokens(analysis)
    is_padded = (real > 0) & (padded > real) & analysis.selection.steps
    trusted = pick(rows.is_trusted, rows.of_entry, False) & (rows.work.roofline_us > 0)
    calls = ledger.is_main & analysis.selection.shown & (analysis.replays.of_event != NONE) & trusted[ledger.of_event]
    events = np.flatnonzero(calls & ~needless & pick(is_padded, steps.of_event, False))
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
    saved = np.minimum(saved, analysis.timing.exclusive[events] / 1000)
    if (total := float(saved.sum())) > 0:
        by_load = sums(steps.load[step], saved, len(steps.loads))
        worst = step[steps.load[step] == np.argmax(by_load)][0]
        advice = (
            f"{counted(int(is_padded.sum()), 'step')} ran a larger graph than the batch needed (such as {real[worst]} "
            f"tokens in the graph for {padded[worst]}). Assumes that padding tokens cost what real ones do."
        )
        yield Finding("padding", "batch padding", advice, total, total, facts=_missing_sizes(steps.loads, by_load))


def _missing_sizes(loads: list[StepLoad], saved_us: Floats) -> Facts:
    """Return the few batch sizes whose own graphs would win the most, in the phase of the first."""
    by_size: defaultdict[tuple[str, int | None, int | None], float] = defaultdict(float)
    for number in np.flatnonzero(saved_us).tolist():
        by_size[loads[number].phase, loads[number].tokens, loads[number].requests] += saved_us[number]
    ranked = sorted(by_size, key=lambda size: -by_size[size])
    phase = ranked[0][0]
    _, tokens, requests = zip(*[size for size in ranked if size[0] == phase][:_MOST_SIZES], strict=True)
    listed = [", ".join(map(str, sorted(set(filter(None, sizes))))) for sizes in (tokens, requests)]
    return Facts(phase=phase, tokens=listed[0], requests=listed[1])


def _without_padding(model: Model, real: int, padded: int) -> Model | None:
    for name in _TOKEN_FIELDS:
        size = vars(model).get(name)  # only a field can be replaced, and the experts' `rows` is derived
        if size and size % padded == 0:
            return replace(model, **{name: size // padded * real})
    return None
