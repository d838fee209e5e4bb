"""GPU time by layer and part of the model."""

from collections.abc import Iterator

import numpy as np

from tracelens_graph.architectures.roles import PARTS
from tracelens_graph.base.arrays import NONE, Ints, distinct, groups, pick, sums
from tracelens_graph.base.text import counted
from tracelens_graph.classify import Category, colour_of
from tracelens_graph.render.plots.figure import GREY, STACKED, Figure, axis, stacked_bars
from tracelens_graph.tables.columns import ratio
from tracelens_graph.tables.tables import Tables

_MOST_FIGURES = 8
_PARTS = ["unknown", *PARTS]  # at a part's number plus one
_COLOURS = {
    "attention": colour_of(Category.SDPA_FWD),
    "linear_attention": colour_of(Category.LINEAR_ATTENTION),
    "mlp": colour_of(Category.GEMM),
    "experts": colour_of(Category.MOE_FUSED),
}


def layer_figures(tables: Tables) -> Iterator[Figure]:
    """Yield a plot for each phase and GPU, the most time first. The ranks of a pipeline count their own layers."""
    analysis = tables.analysis
    events = np.flatnonzero(analysis.selection.shown & (analysis.places.layer != NONE))
    phases, of_row = np.unique(tables.ops.phase.to_numpy(str), return_inverse=True)
    phase = pick(of_row, tables.op_rows.of_entry)[analysis.ledger.of_event[events]]
    gpu = analysis.timing.gpu_of_event[events]
    sets = [own for _, own in groups(distinct(phase, gpu)[0])]
    for own in sorted(sets, key=lambda own: -analysis.trace.gpu.duration[events[own]].sum())[:_MOST_FIGURES]:
        title = str(phases[phase[own[0]]]).replace("unknown", "no phase").capitalize()
        if len(analysis.timing.gpus) > 1:
            title += ", rank {}, GPU {}".format(*analysis.timing.gpus[gpu[own[0]]])
        yield _figure(tables, title, events[own])


def _figure(tables: Tables, title: str, events: Ints) -> Figure:
    places, duration = tables.analysis.places, tables.analysis.trace.gpu.duration[events]
    layer = places.layer[events].astype(np.int64)
    passes = np.bincount(layer[distinct(places.forward_pass[events], layer)[1]])
    time_ns = sums(layer * len(_PARTS) + places.part[events] + 1, duration, len(passes) * len(_PARTS))
    mean_us = np.nan_to_num(ratio(time_ns.reshape(len(passes), -1) / 1000, passes[:, None]))
    data = stacked_bars(list(range(len(passes))), mean_us, "us", _PARTS, lambda part: _COLOURS.get(part, GREY))
    layers_axis = axis("Layer", showgrid=False, tickformat="d", **({"dtick": 1} if len(passes) < 12 else {}))
    layout = {"xaxis": layers_axis, "yaxis": axis("us", rangemode="tozero"), **STACKED, "bargap": 0.2}
    caption = f"Summed kernel durations, as the mean of {counted(int(passes.max()), 'pass', 'passes')}."
    return Figure(title, caption, data, layout)
