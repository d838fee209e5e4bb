"""Layers that are slower than others of their kind, pass after pass."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import pandas as pd

from tracelens_graph.architectures.roles import PARTS
from tracelens_graph.base.arrays import NONE, Bools, Floats, Ints, distinct, groups, pick
from tracelens_graph.base.text import shorten
from tracelens_graph.classify import Category, Trait, categories_with
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import texts
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.layer_kinds import layer_kinds
from tracelens_graph.tables.ops import OpRows

_LEAST_LAYERS = 3  # of a kind, for their median to be a normal one's time
_LEAST_PASSES = 3
_LEAST_SLOW_PASSES = 0.8  # their share
_LEAST_EXCESS = 0.15  # of the layer's time
_LEAST_EXCESS_US = 5
_LEAST_FOR_LONE_OUTLIER = 12  # layers: with this many, a model that alternates windows has more than one of each
_MAX_PASSES = 100  # of a phase on a GPU; the result is scaled to all
_MAX_FINDINGS = 3
_WINDOWED = (Category.SDPA_FWD, Category.MLA)
_ROUTED = categories_with(Trait.EXPERTS)


def slow_layers(analysis: Analysis, rows: OpRows, counted_us: Floats) -> tuple[list[Finding], Floats]:
    """Return the slowest few layers of each phase and GPU, and the time that they claim from each row of `ops`.

    A row with time in `counted_us` is another finding's, so its excess is not counted again.
    """
    findings, claimed_us = [], np.zeros(len(rows.table))
    for events, passes in () if analysis.selection.by_kernel else _samples(analysis):
        kernels = _against_their_like(analysis, rows, events)
        for layer, times in _slow_layers(kernels).nlargest(_MAX_FINDINGS, "excess_us").iterrows():
            own = kernels[(kernels.layer == layer) & (~kernels.varies | bool(times.with_varying))]
            by_row = own.groupby(["row", "forward_pass"]).excess_us.sum().groupby("row").median().clip(lower=0)
            excess_us = np.bincount(by_row.index, by_row * passes, len(claimed_us)) * (counted_us == 0)
            findings.append(_finding(analysis, own, times, passes, float(excess_us.sum())))
            claimed_us += excess_us
    return findings, claimed_us


def _samples(analysis: Analysis) -> Iterator[tuple[Ints, int]]:
    """Yield, for each phase and GPU, the events in the layers of some of its passes, and how many passes it has."""
    places, ledger = analysis.places, analysis.ledger
    placed = np.flatnonzero((places.layer != NONE) & analysis.selection.in_steps)
    phase = distinct(texts(entry.phase for entry in ledger.entries))[0][ledger.of_event[placed]]
    for _, own in groups(distinct(phase, analysis.timing.gpu_of_event[placed])[0]):
        number, passes = distinct(places.forward_pass[placed[own]])
        if len(passes) >= _LEAST_PASSES:
            yield placed[own[number % ceil(len(passes) / _MAX_PASSES) == 0]], len(passes)


def _slow_layers(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the slow layers' times. Kernels whose work may vary count only where they make one lone outlier."""
    slow = _slow(kernels[~kernels.varies])
    with_all = _slow(kernels)
    is_lone = len(with_all.index.difference(slow.index)) <= 1 and slow.index.isin(with_all.index).all()
    return with_all.assign(with_varying=True) if is_lone else slow.assign(with_varying=False)


def _against_their_like(analysis: Analysis, rows: OpRows, events: Ints) -> pd.DataFrame:
    """Return a row per pass, layer and kernel, with its time above the median of the layers of that kind."""
    gpu, places = analysis.trace.gpu, analysis.places
    instance, kind = layer_kinds(analysis, events)
    row = rows.of_entry[analysis.ledger.of_event[events]]
    same = (kind[instance], gpu.name[events], gpu.geometry[events], places.part[events], row)
    look = distinct(places.forward_pass[events], *same)[0]
    cell, first = distinct(look, instance)
    example, launches = events[first], np.bincount(cell)
    table = pd.DataFrame(
        {
            "event": example,
            "row": row[first],
            "forward_pass": places.forward_pass[example],
            "layer": places.layer[example],
            "us": np.bincount(cell, analysis.timing.exclusive[events]) / 1000,
            "varies": _work_may_vary(analysis, example),
        }
    )
    like = table.us.groupby(distinct(look[first], launches)[0])
    has_peers = like.transform("size") >= np.where(table.varies, _LEAST_FOR_LONE_OUTLIER, _LEAST_LAYERS)
    table["layer_us"] = table.us.groupby(instance[first]).transform("sum")
    # A collective's time is mostly the wait for other ranks.
    is_compared = has_peers & ~analysis.in_category(Category.COMMUNICATION)[example]
    return table.assign(excess_us=table.us - like.transform("median"))[is_compared]


def _work_may_vary(analysis: Analysis, events: Ints) -> Bools:
    """Return which events' work may differ between layers that look alike: by the routing, or by an unknown window."""
    roles = analysis.roles
    has_window = pick(
        np.array([op.sliding_window is not None for op in roles.ops], bool), roles.of_event[events], False
    )
    is_routed, is_windowed = (analysis.in_category(*each)[events] for each in (_ROUTED, _WINDOWED))
    return np.asarray(is_routed | (is_windowed & ~has_window))


def _slow(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the median time and excess of each layer that is slow in nearly all passes."""
    passes = kernels.groupby(["layer", "forward_pass"]).agg({"excess_us": "sum", "layer_us": "first"})
    least_us = np.maximum(_LEAST_EXCESS * (passes.layer_us - passes.excess_us), _LEAST_EXCESS_US)
    is_slow = (passes.excess_us >= least_us).groupby("layer")
    layers = passes.groupby("layer").median()
    return layers[(is_slow.mean() >= _LEAST_SLOW_PASSES) & (is_slow.size() >= _LEAST_PASSES)]


def _finding(
    analysis: Analysis, kernels: pd.DataFrame, layer: "pd.Series[float]", passes: int, gain_us: float
) -> Finding:
    gpu, events = analysis.trace.gpu, kernels.event.to_numpy()
    kernel = distinct(gpu.name[events], analysis.places.part[events])[0]
    worst = kernels[kernel == np.argmax(np.bincount(kernel, kernels.excess_us))].iloc[0]
    name = analysis.trace.names[gpu.name[worst.event]]
    entry = analysis.ledger.entries[analysis.ledger.of_event[worst.event]]
    part = analysis.places.part[worst.event]
    where = shorten(analysis.classifier.classify(name).short_name, 60) + (f" ({PARTS[part]})" if part != NONE else "")
    remedy = (
        "It may have more to do there: check that layer's routing or attention window"
        if worst.varies
        else "Its kernels and grids are the same: check where its weights lie, and what other streams run meanwhile"
    )
    usual_us = layer.layer_us - layer.excess_us
    advice = (
        f"Takes {layer.layer_us:,.1f} us where layers of its kind take {usual_us:,.1f} us, in nearly every pass, "
        f"most of all in {where}. {remedy}."
    )
    on_gpu = f" on rank {gpu.rank[worst.event]}, device {gpu.device[worst.event]}" * (len(analysis.timing.gpus) > 1)
    times = (layer.layer_us * passes, gain_us)
    return Finding(
        "slow_layer", f"layer {worst.layer}{on_gpu}", advice, *times, entry.label.category, name, phase=entry.phase
    )
