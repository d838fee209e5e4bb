"""The few figures at the top of the page."""

from collections.abc import Iterator
from math import isnan
from typing import NamedTuple

from tracelens_graph.base.text import counted
from tracelens_graph.render.summary import UNKNOWN, duration, percent, percent_range
from tracelens_graph.render.views import PERCENT, RATE
from tracelens_graph.tables.tables import Tables

_LEAST_MODELLED_PERCENT = 50  # below it, one fraction would not speak for the run
_PHASES = 2


class Tile(NamedTuple):
    title: str
    value: str
    note: str


def tiles(tables: Tables) -> list[Tile]:
    if tables.ops.empty:
        return []
    return [_gpu_time(tables), _idle(tables), _roofline(tables), _recoverable(tables), *_speeds(tables)]


def _gpu_time(tables: Tables) -> Tile:
    analysis = tables.analysis
    whole = f"chosen kernels, of {duration(analysis.total_ns / 1000)}"
    note = whole if analysis.selection.by_kernel else "the sum of the events' durations"
    return Tile("GPU time", duration(tables.ops.time_us.sum()), note)


def _idle(tables: Tables) -> Tile:
    timeline = tables.timeline
    stalls = timeline.one_off_stall_us.sum()
    span = timeline.span_us.sum() - stalls
    if not timeline.idle_reliable.all() or not span > 0:
        return Tile("Idle", UNKNOWN, "unreliable: events are lost or mistimed")
    note = f"of {duration(span)}" + (f", without {duration(stalls)} of stalls" if stalls else "")
    return Tile("Idle", percent(100 * (timeline.idle_us.sum() - stalls) / span), note)


def _roofline(tables: Tables) -> Tile:
    ops, modelled_us = tables.ops, tables.op_rows.modelled_us.sum()
    share = tables.modelled_percent
    if not share >= _LEAST_MODELLED_PERCENT:
        return Tile(
            "Of roofline", UNKNOWN, f"only {PERCENT.show(share)} of the time has one" if share > 0 else "no op has one"
        )
    note = f"for the {PERCENT.show(share)} of the time that has one"
    if (above := ops.time_percent[ops.above_roofline].sum()) >= 1:
        note += f"; too high, as {percent(above)} runs above it"
    if (refuted := ops.time_percent[ops.assumption_refuted].sum()) >= 1:
        ends = (ops[f"roofline_time_fraction_{end}"] * tables.op_rows.modelled_us for end in ("min", "max"))
        possible = percent_range(*(100 * end.sum() / modelled_us for end in ends))
        return Tile("Of roofline", possible, f"{note}; the assumed work of {percent(refuted)} is refuted")
    return Tile("Of roofline", percent(100 * ops.roofline_time_us.sum() / modelled_us), note)


def _recoverable(tables: Tables) -> Tile:
    gains = tables.priorities.dropna(subset="recoverable_us")
    if gains.empty:
        return Tile("Recoverable", UNKNOWN, "no finding promises a gain")
    note = f"of the run, in {counted(len(gains), 'finding')}; at least {duration(gains.recoverable_us_min.sum())}"
    if (unmodelled := 100 - tables.modelled_percent) >= 0.05:
        note += f"; ops without a roofline ({PERCENT.show(unmodelled)} of the GPU time) could add more"
    return Tile("Recoverable", percent(gains.recoverable_percent.sum(min_count=1)), note)


def _speeds(tables: Tables) -> Iterator[Tile]:
    served = tables.phases[tables.phases.phase != "draft"]
    for phase in served.sort_values("steps", ascending=False, kind="stable").head(_PHASES).to_dict("records"):
        name = "" if phase["phase"] == "unknown" else f"{phase['phase']} "
        if isnan(phase["tokens_per_s"]):
            note = f"median wall time of {counted(phase['steps'], 'step')}"
            yield Tile(f"{name}step".capitalize(), duration(phase["wall_p50_us"]), note)
            continue
        best, low, high = (RATE.show(phase[f"roofline_tokens_per_s{end}"]) for end in ("", "_min", "_max"))
        note = f"{best} at the roofline" + (f" ({low} to {high})" if low != high else "")
        if isnan(phase["roofline_tokens_per_s"]):
            note = f"over {counted(phase['steps'], 'step')}"
        note += "; without the draft model" * (len(served) < len(tables.phases))
        yield Tile(f"{name}tokens/s".capitalize(), RATE.show(phase["tokens_per_s"]), note)
