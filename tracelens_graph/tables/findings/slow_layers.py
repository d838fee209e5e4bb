"""Layers that are slower than others of their kind, pass after pass."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import NONE, Bools, Ints, distinct, groups, pick
from tracelens_graph.base.text import shorten
from tracelens_graph.classify import Category, Trait, categories_with
from tracelens_graph.parts.placing import PARTS
from tracelens_graph.tables.analysis import Analysis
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


def slow_layers(analysis: Analysis, rows: OpRows) -> Iterator[Finding]:
    """Yield the slowest few of each phase and GPU. Each kernel is held against its like in the same pass."""
    places = analysis.places
    placed = np.flatnonzero((places.layer != NONE) & analysis.selection.in_steps)
    phases = distinct(np.array([entry.phase for entry in analysis.ledger.entries], object))[0]
    for _, own in groups(distinct(phases[analysis.ledger.of_event[placed]], analysis.timing.gpu_of_event[placed])[0]):
        number, passes = distinct(places.forward_pass[placed[own]])
        if len(passes) < _LEAST_PASSES:
            continue
        events = placed[own[number % -(-len(passes) // _MAX_PASSES) == 0]]
        kernels = _against_their_like(analysis, rows, events)
        slow = _slow(kernels[~kernels.varies])
        # Attention and experts may have more to do in some layers, so they only count in a lone outlier.
        with_all = _slow(kernels[~kernels.varies | (kernels.peers >= _LEAST_FOR_LONE_OUTLIER)])
        if len(with_all.index.difference(slow.index)) == 1 or with_all.index.equals(slow.index):
            slow = with_all
        for layer in slow.nlargest(_MAX_FINDINGS, "excess_us").index:
            yield _finding(analysis, kernels[kernels.layer == layer], slow.loc[layer], len(passes))


def _against_their_like(analysis: Analysis, rows: OpRows, events: Ints) -> pd.DataFrame:
    """Return a row per pass, layer and kernel, with its time above the median of the layers of that kind."""
    gpu, places = analysis.trace.gpu, analysis.places
    instance, kind = layer_kinds(analysis, rows, events)
    row = rows.of_entry[analysis.ledger.of_event[events]]
    same = (kind[instance], gpu.name[events], gpu.geometry[events], places.part[events], row)
    look = distinct(places.forward_pass[events], *same)[0]
    cell, first = distinct(look, instance)
    example, launches = events[first], np.bincount(cell)
    table = pd.DataFrame(
        {
            "event": example,
            "forward_pass": places.forward_pass[example],
            "layer": places.layer[example],
            "us": np.bincount(cell, gpu.duration[events]) / 1000,
            "varies": _work_may_vary(analysis, example),
        }
    )
    like = table.us.groupby(distinct(look[first], launches)[0])
    table["peers"] = like.transform("size")
    table["layer_us"] = table.us.groupby(instance[first]).transform("sum")
    # A collective's time is mostly the wait for other ranks.
    is_compared = (table.peers >= _LEAST_LAYERS) & ~_in_categories(analysis, example, (Category.COMMUNICATION,))
    return table.assign(excess_us=table.us - like.transform("median"))[is_compared]


def _work_may_vary(analysis: Analysis, events: Ints) -> Bools:
    """Return which events' work may differ between layers that look alike: by the routing, or by an unknown window."""
    roles = analysis.roles
    has_window = pick(
        np.array([op.sliding_window is not None for op in roles.ops], bool), roles.of_event[events], False
    )
    return _in_categories(analysis, events, _ROUTED) | (_in_categories(analysis, events, _WINDOWED) & ~has_window)


def _in_categories(analysis: Analysis, events: Ints, categories: tuple[str, ...] | frozenset[str]) -> Bools:
    chosen = np.array([entry.label.category in categories for entry in analysis.ledger.entries], bool)
    return chosen[analysis.ledger.of_event[events]]


def _slow(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the median time and excess of each layer that is slow in nearly all passes."""
    passes = kernels.groupby(["layer", "forward_pass"]).agg({"excess_us": "sum", "layer_us": "first"})
    least_us = np.maximum(_LEAST_EXCESS * (passes.layer_us - passes.excess_us), _LEAST_EXCESS_US)
    is_slow = (passes.excess_us >= least_us).groupby("layer")
    layers = passes.groupby("layer").median()
    return layers[(is_slow.mean() >= _LEAST_SLOW_PASSES) & (is_slow.size() >= _LEAST_PASSES)]


def _finding(analysis: Analysis, kernels: pd.DataFrame, layer: "pd.Series[float]", passes: int) -> Finding:
    gpu, events = analysis.trace.gpu, kernels.event.to_numpy()
    kernel = distinct(gpu.name[events], analysis.places.part[events])[0]
    worst = kernels[kernel == np.argmax(np.bincount(kernel, kernels.excess_us))].iloc[0]
    name, entry = (
        analysis.trace.names[gpu.name[worst.event]],
        analysis.ledger.entries[analysis.ledger.of_event[worst.event]],
    )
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
    times = (layer.layer_us * passes, layer.excess_us * passes)
    return Finding(
        "slow_layer", f"layer {worst.layer}{on_gpu}", advice, *times, entry.label.category, name, phase=entry.phase
    )
