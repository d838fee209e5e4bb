"""GPU time by category: step by step, and along the clock. Neither grows with the trace."""

from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import NONE, Floats, Ints, groups, sums
from tracelens_graph.classify import colour_of
from tracelens_graph.render.plots.figure import GREY, STACKED, Figure, Series, axis, rounded, stacked_bars
from tracelens_graph.render.summary import duration
from tracelens_graph.tables.tables import Tables

MOST_GPUS = 8
_MOST_BARS = 200
_MOST_LINES = 40
_STALL_COLOUR = "#c2571a"


def timeline_figures(tables: Tables) -> list[Figure]:
    analysis = tables.analysis
    of_entry = np.array([analysis.categories.index(e.label.category) for e in analysis.ledger.entries], np.int16)
    category = of_entry[analysis.ledger.of_event]
    return [*_by_step(tables, category), *_over_time(tables, category)]


def _by_step(tables: Tables, category: Ints) -> Iterator[Figure]:
    """Yield a plot of time by step for each rank that has several steps."""
    analysis, count = tables.analysis, len(tables.analysis.categories)
    cell = (analysis.steps.of_event.astype(np.int64) + 1) * count + category
    time_ns = sums(cell, analysis.trace.gpu.duration, (len(analysis.steps) + 1) * count).reshape(-1, count)
    time_ms = time_ns[1:][analysis.selection.steps] / 1e6
    ranks = list(tables.steps[tables.steps.gpu_us > 0].groupby("rank"))
    for rank, steps in ranks[:MOST_GPUS]:
        if len(steps) > 1:
            title = f"By step, rank {rank}" if len(ranks) > 1 else "By step"
            yield _step_figure(title, steps, time_ms[steps.index], analysis.categories)


def _step_figure(title: str, steps: pd.DataFrame, time_ms: Floats, names: list[str]) -> Figure:
    size = ceil(len(steps) / _MOST_BARS)
    bar = np.arange(len(steps)) // size
    grouped = steps.assign(steady_us=steps.wall_us - steps.one_off_stall_us).groupby(bar)
    x = grouped.step.first().tolist()
    mean_ms = pd.DataFrame(time_ms).groupby(bar).mean().to_numpy()
    wall_ms = grouped.steady_us.mean() / 1000
    described = [_describe_steps(own) for _, own in grouped]
    data = [
        *stacked_bars(x, mean_ms, "ms", names, colour_of),
        _marks("wall time", x, wall_ms, "line-ew-open", GREY, described),
    ]
    caption = "Bars sum the kernels' durations. Up to the wall-time mark, the GPU is idle."
    if size > 1:
        slowest = grouped.steady_us.max() / 1000
        data.append(_marks("slowest step", x, slowest, "circle", GREY, [duration(ms * 1000) for ms in slowest]))
        caption += f" Each bar is the mean of {size:,} steps."
    if (stall_us := grouped.one_off_stall_us.sum()).any():
        heights = np.fmax(wall_ms, mean_ms.sum(axis=1)).where(stall_us > 0) * 1.06
        data.append(_marks("one-off stall", x, heights, "triangle-up", _STALL_COLOUR, list(map(duration, stall_us))))
        caption += f" Wall time leaves out {duration(stall_us.sum())} of one-off stalls."
    steps_axis = axis("Step", showgrid=False, tickformat="d", **({"dtick": 1} if x[-1] - x[0] < 12 else {}))
    layout = {"xaxis": steps_axis, "yaxis": axis("ms", rangemode="tozero"), **STACKED}
    return Figure(title, caption, data, layout | {"bargap": 0.3 if len(x) < 60 else 0})


def _describe_steps(steps: pd.DataFrame) -> str:
    facts = [duration(steps.steady_us.mean()), *(phase for phase in steps.phase.unique() if phase != "unknown")]
    facts += [f"{steps[name].mean():,.0f} {name}" for name in ("requests", "tokens") if steps[name].notna().all()]
    return ", ".join(facts)


def _marks(name: str, x: list[int], y: Any, symbol: str, colour: str, described: list[str]) -> Series:
    size = 4 if symbol == "circle" else 9 if len(x) > 20 or symbol != "line-ew-open" else 22
    return {
        "mode": "markers",
        "name": name,
        "x": x,
        "y": list(map(rounded, y)),
        "hovertext": described,
        "hovertemplate": "%{hovertext}",
        "marker": {
            "symbol": symbol,
            "color": colour,
            "size": size,
            "opacity": 1,
            "line": {"width": 2, "color": colour},
        },
    }


def _over_time(tables: Tables, category: Ints) -> Iterator[Figure]:
    """Yield a plot of busy time for each GPU. One-off stalls are cut out, or they would fill most of it."""
    analysis, gpu, gaps = tables.analysis, tables.analysis.trace.gpu, tables.all_gaps
    chosen = np.flatnonzero(analysis.selection.in_steps & gpu.timed & (gpu.duration > 0))
    gpus = list(groups(analysis.timing.gpu_of_event[chosen]))
    for number, rows in gpus[:MOST_GPUS]:
        events, (rank, device) = chosen[rows], analysis.timing.gpus[number]
        stalls = np.flatnonzero(gaps.is_stall & (gaps.gpu == number))
        cut = np.append(0, np.cumsum(gaps.length[stalls]))[np.searchsorted(gaps.start[stalls], gpu.start[events])]
        start = gpu.start[events] - cut - (gpu.start[events[0]] - cut[0])
        data, width = _busy_bars(start, start + gpu.duration[events], category[events], analysis.categories)
        steps = _lines(analysis.steps.of_event[events], start, GREY)
        cuts = _lines(np.where(cut > cut[0], cut, NONE), start, _STALL_COLOUR)
        sentences = {
            f"Each bar is {duration(width / 1000)}; above 100%, kernels overlap.": True,
            "Grey lines begin steps.": bool(steps),
            "Steps that were not chosen are blank.": not analysis.selection.in_steps.all(),
            f"One-off stalls of {duration((cut[-1] - cut[0]) / 1000)} are cut out, at orange lines.": cut[-1] > cut[0],
        }
        layout = {
            "xaxis": axis("ms since the first GPU event", showgrid=False, hoverformat=",.4~r"),
            "yaxis": axis("Busy", ticksuffix="%", rangemode="tozero"),
        }
        title = f"Over time, rank {rank}, GPU {device}" if len(gpus) > 1 else "Over time"
        caption = " ".join(sentence for sentence, applies in sentences.items() if applies)
        yield Figure(title, caption, data, layout | STACKED | {"shapes": steps + cuts})


def _busy_bars(start: Ints, end: Ints, category: Ints, names: list[str]) -> tuple[list[Series], float]:
    """Return the bars of busy time, and their width. An event that spans several bars is divided among them."""
    edges, width = np.linspace(0, end.max(), _MOST_BARS + 1, retstep=True)
    busy = np.zeros((_MOST_BARS, len(names)))
    for at, own in groups(category):
        busy[:, at] = np.diff(_elapsed(start[own], edges) - _elapsed(np.sort(end[own]), edges))
    middles = [float(f"{ms:.6g}") for ms in (edges[1:] - width / 2) / 1e6]
    return stacked_bars(middles, (100 * busy / width).round(2), "%", names, colour_of), float(width)


def _elapsed(moments: Ints, edges: Floats) -> Floats:
    """Return, for each edge, the sum of (edge - moment) over the earlier moments, which are sorted."""
    passed = np.searchsorted(moments, edges)
    return np.asarray(passed * edges - np.append(0, np.cumsum(moments, dtype=np.float64))[passed])


def _lines(stretch: Ints, start: Ints, colour: str) -> list[dict[str, Any]]:
    """Return a vertical line at the start of each stretch, or none if they would crowd the plot."""
    numbers, first = np.unique(stretch, return_index=True)
    begins = (start[first[numbers != NONE]] / 1e6).tolist()
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": colour, "width": 1, "dash": "dot"}}
    return [line | {"x0": ms, "x1": ms} for ms in begins] if len(begins) <= _MOST_LINES else []
