"""Each op against the GPU's limits: the log-log roofline, and the bandwidth by the size of a call."""

from collections.abc import Collection
from math import log10, sqrt
from typing import Any

import pandas as pd

from perf_models import Device
from tracelens_graph.base.grouping import grouped
from tracelens_graph.base.text import counted
from tracelens_graph.classify import colour_of
from tracelens_graph.render import views
from tracelens_graph.render.plots.figure import GREY, Figure, Series, axis, hover, plain, rounded
from tracelens_graph.render.summary import duration, percent, refuted_range
from tracelens_graph.tables.tables import Tables

_MOST_POINTS = 500
_SMALLEST_DOT, _LARGEST_DOT = 6, 30
_MOST_OF_THE_RUN_PERCENT = 50
_REFUTED = "A ring is the middle of a range: the time refutes that op's assumed work."
_ABOVE = "Diamonds ran faster than the roofline allows: their modelled work is too high."

Range = tuple[float, float]  # powers of ten


def roofline_figures(tables: Tables, rows_in_page: int, wanted: Collection[int] = ()) -> list[Figure]:
    """Return the compute plot and the bandwidth plot. An op without FLOPs is only in the second.

    wanted: Rows of the ops table that get a dot however small they are.
    """
    entries, of_row = tables.analysis.ledger.entries, tables.op_rows.entries_by_row
    on_gpu = [row for row, own in of_row.items() if (model := entries[own[0]].estimate.model) and model.has_roofline]
    ops = tables.ops.iloc[[row for row in on_gpu if row < rows_in_page]]
    moving = _largest(ops[ops.gb_per_s > 0], wanted)
    computing = _largest(ops[(ops.gb_per_s > 0) & (ops.tflops > 0)], wanted)
    peaks: dict[Device, dict[float, dict[str, None]]] = {each: {} for each in tables.analysis.devices if each}
    for entry in (entries[at] for row in computing.index for at in of_row[row]):
        if entry.device and entry.roofline and entry.roofline.peak_tflops > 0:
            peaks[entry.device].setdefault(entry.roofline.peak_tflops, {})[entry.roofline.precision] = None
    figures = [_compute_figure(tables, computing, peaks)] if len(computing) else []
    return [*figures, _bandwidth_figure(tables, moving, list(peaks))] if len(moving) else []


def plotted_rows(figures: list[Figure]) -> set[int]:
    """Return the rows of the ops table that have a dot."""
    return {row for figure in figures for series in figure.data for row in series.get("customdata", ())}


def _largest(ops: pd.DataFrame, wanted: Collection[int]) -> pd.DataFrame:
    """Return the ops with 99% of the time. The tiny rest would stretch the axes by several powers of ten."""
    needed = int((ops.time_us.cumsum() - ops.time_us < 0.99 * ops.time_us.sum()).sum())
    return ops.loc[[row for at, row in enumerate(ops.index) if at < min(needed, _MOST_POINTS) or row in wanted]]


def _compute_figure(tables: Tables, ops: pd.DataFrame, peaks: dict[Device, dict[float, dict[str, None]]]) -> Figure:
    ops = ops.assign(x=ops["flops"] / ops["bytes"], y=ops.tflops)
    roofs = [(device, peak, ", ".join(names)) for device, own in peaks.items() for peak, names in sorted(own.items())]
    ridges = [peak * 1000 / device.bandwidth_gb_per_s for device, peak, _ in roofs]
    across = _decades([*ops.x, *ridges])
    up = _decades([*ops.y, *(peak for _, peak, _ in roofs)])
    left, right = _ends(across)
    lines = []
    for (device, peak, names), ridge in zip(roofs, ridges, strict=True):
        owner = f"{device.name} " if len(peaks) > 1 else ""
        points = [(left, peak * left / ridge), (ridge, peak), (right, peak)]
        side = _label_side(peak, [other for _, other, _ in roofs], up)
        lines.append(_roof(points, f"{owner}{names}: {views.RATE.show(peak)}", side))
    layout = {"xaxis": _log_axis("FLOPs per byte", across), "yaxis": _log_axis("TFLOP/s", up), **_labels(ops)}
    slopes = ", ".join(f"{device.bandwidth_gb_per_s:,.0f} GB/s ({device.name})" for device in peaks)
    limits = f"The slope is {slopes}." if roofs else "No roof: the GPU's peaks are unknown."
    return Figure("Compute", _caption(tables, ops, limits), lines + _dots(tables, ops), layout)


def _bandwidth_figure(tables: Tables, ops: pd.DataFrame, devices: list[Device]) -> Figure:
    ops = ops.assign(x=ops["bytes"] / ops.calls, y=ops.gb_per_s)
    across, up = _decades(list(ops.x)), _decades([*ops.y, *(device.bandwidth_gb_per_s for device in devices)])
    lines = [
        _roof([(x, device.bandwidth_gb_per_s) for x in _ends(across)], f"{device.bandwidth_gb_per_s:,.0f} GB/s")
        for device in devices
    ]
    bytes_axis = _log_axis("Bytes per call", across) | {"tickformat": "~s", "ticksuffix": "B"}
    layout = {"xaxis": bytes_axis, "yaxis": _log_axis("GB/s", up), **_labels(ops)}
    limits = "Small calls cannot reach the roof." if devices else "No roof: the GPU's peaks are unknown."
    return Figure("Bandwidth", _caption(tables, ops, limits), lines + _dots(tables, ops), layout)


def _labels(ops: pd.DataFrame) -> dict[str, Any]:
    """Return room for the roofs' names and, if the plot shows little of the run, a title that says so."""
    share = ops.time_percent.sum()
    title = f"Only {views.PERCENT.show(share)} of the GPU time is shown" if share < _MOST_OF_THE_RUN_PERCENT else ""
    return {"margin": {"r": 90}, "title": {"text": title}}


def _caption(tables: Tables, ops: pd.DataFrame, limits: str) -> str:
    shown = (
        f"{len(ops):,} of {counted(len(tables.ops), 'op')}, with {percent(ops.time_percent.sum(), 1)} of the GPU time"
    )
    above = " ".join([_ABOVE] * bool(ops.above_roofline.any()) + [_REFUTED] * bool(ops.assumption_refuted.any()))
    return (
        f"{shown}; the rest are tiny or have no such work modelled. Larger dots take longer. {limits} {above}".strip()
    )


def _decades(values: list[float]) -> Range:
    """Return an axis range in powers of ten: at least two, with room for a whole dot at each end."""
    low, high = log10(min(values)), log10(max(values))
    room = max((high - low) / 20, 1 - (high - low) / 2, 0.2)
    return round(low - room, 2), round(high + room, 2)


def _ends(powers: Range) -> tuple[float, float]:
    """Return the ends of an axis, the upper one just inside it: Plotly hides a label that is out of range."""
    return 10 ** powers[0], 0.999 * 10 ** powers[1]


def _log_axis(title: str, powers: Range) -> dict[str, Any]:
    return axis(title, type="log", range=powers, dtick=1 + (powers[1] - powers[0] > 10), tickformat=",~r")


def _label_side(peak: float, peaks: list[float], up: Range) -> str:
    """Return where a roof's label goes, away from close roofs. A label is about 1/20 of the plot's height."""
    near = [other for other in peaks if abs(log10(other / peak)) < (up[1] - up[0]) / 20]
    crowded_above, crowded_below = max(near) > peak, min(near) < peak
    return "middle" if crowded_above == crowded_below else "bottom" if crowded_above else "top"


def _roof(points: list[tuple[float, float]], label: str, side: str = "middle") -> Series:
    return {
        "mode": "lines+text",
        "x": [x for x, _ in points],
        "y": [y for _, y in points],
        "text": [""] * (len(points) - 1) + [f" {plain(label)}"],
        "textposition": f"{side} right",
        "cliponaxis": False,
        "line": {"color": GREY, "width": 1.5},
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _dots(tables: Tables, ops: pd.DataFrame) -> list[Series]:
    longest = tables.ops.time_us.max()  # of all ops, so that a sliver of the run does not look like all of it
    rows: list[Any] = list(ops.itertuples())
    return [
        {
            "mode": "markers",
            "name": category,
            "x": [rounded(op.x) for op in own],
            "y": [rounded(op.y) for op in own],
            "customdata": [op.Index for op in own],
            "hovertext": [_describe(tables, op) for op in own],
            "hoverinfo": "text",
            "marker": {
                "color": colour_of(category),
                "size": [
                    round(_SMALLEST_DOT + (_LARGEST_DOT - _SMALLEST_DOT) * sqrt(op.time_us / longest)) for op in own
                ],
                "line": {"width": [2 if op.assumption_refuted else 0.7 for op in own]},
                "symbol": [
                    "diamond" if op.above_roofline else "circle-open" if op.assumption_refuted else "circle"
                    for op in own
                ],
            },
        }
        for category, own in grouped(rows, lambda op: op.category).items()
    ]


def _describe(tables: Tables, op: Any) -> str:
    fraction = op.roofline_time_fraction
    return hover(
        views.op_name(tables, op.op, op.kernel),
        views.SHAPES.show(op.input_dims) if pd.notna(op.input_dims) else None,
        f"{duration(op.time_us)} in {counted(op.calls, 'call')}",
        f"{views.RATE.show(op.tflops)} TFLOP/s, {views.RATE.show(op.gb_per_s)} GB/s",
        f"{refuted_range(op._asdict()) or views.FRACTION.show(fraction)} of the roofline, {op.bound}-bound"
        if pd.notna(fraction)
        else None,
        op.assumptions,
    )
