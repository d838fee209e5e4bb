"""The few lines and small tables that sum a report up, for every renderer. All cells are plain text."""

from collections.abc import Mapping
from math import isnan
from typing import Any

import pandas as pd
from msgspec import Struct

from tracelens_graph.base.text import counted
from tracelens_graph.shapes.ledger import is_synthetic
from tracelens_graph.tables.tables import Tables

UNKNOWN = "-"
_MINOR_PERCENT = 1
_MODULES = 4


class Grid(Struct, frozen=True):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def duration(microseconds: float) -> str:
    if isnan(microseconds):
        return UNKNOWN
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if abs(microseconds) >= size:
            return f"{microseconds / size:,.2f} {unit}"
    return f"{microseconds:.1f} us"


def percent(value: float, digits: int = 0) -> str:
    return UNKNOWN if isnan(value) else f"{value:.{digits}f}%"


def percent_range(low: float, high: float, digits: int = 0) -> str:
    return "-".join(dict.fromkeys(f"{end:.{digits}f}" for end in (low, high))) + "%"


def refuted_range(row: Mapping[Any, Any]) -> str:
    """Return the range of a row's roofline fraction if the time refuted its assumed work, else nothing."""
    if not row.get("assumption_refuted") or "roofline_time_fraction_min" not in row:  # `layers` has no range
        return ""
    return percent_range(*(100 * row[f"roofline_time_fraction_{end}"] for end in ("min", "max")))


def compact_dims(input_dims: str) -> str:
    return input_dims.replace(", []", "").replace("[], ", "").replace(", ", ",")


def gpu_names(tables: Tables) -> str:
    return ", ".join(dict.fromkeys(tables.timeline.gpu.fillna("unknown GPU")))


def headline(tables: Tables) -> str:
    timeline, graphs = tables.timeline, tables.graphs
    gpus = gpu_names(tables)
    parts = [f"{len(timeline)} x {gpus}" if len(timeline) > 1 else gpus]
    parts.append(counted(int(tables.ops.launches.sum()), "GPU event"))
    if len(tables.steps):
        parts.append(counted(len(tables.steps), "step"))
    if len(graphs):
        parts.append(f"{counted(int(graphs.replays.sum()), 'replay')} of {counted(len(graphs), 'graph')}")
    return f"{tables.analysis.trace.path.name}: {', '.join(filter(None, parts))}"


def overview(tables: Tables) -> list[str]:
    """Return lines on the GPU time, the share of it with a roofline, and the speed of the steps."""
    if tables.ops.empty:
        return []
    stalled = set(tables.steps.phase[tables.steps.one_off_stall_us > 0])
    has_draft = bool((tables.phases.phase == "draft").any())
    rates = [_phase_line(phase, phase.phase in stalled, has_draft) for phase in _main_phases(tables.phases)]
    return [_time_line(tables), _coverage_line(tables), *rates, *tables.analysis.snapshot.lines()]


def _time_line(tables: Tables) -> str:
    timeline, shown = tables.timeline, tables.ops.time_us.sum()
    line = f"GPU time {duration(shown)}"
    if tables.analysis.selection.by_kernel:
        line += f" in the chosen kernels, of {duration(tables.analysis.total_ns / 1000)}"
    span, stalls = timeline.span_us.sum(), timeline.one_off_stall_us.sum()
    if not timeline.idle_reliable.all():
        return f"{line}; idle time is unreliable"
    if span > 0:
        line += f"; idle {percent(100 * timeline.idle_us.sum() / span)} of {duration(span)}"
    return f"{line}, with {duration(stalls)} in one-off stalls" if stalls else line


def _coverage_line(tables: Tables) -> str:
    coverage, total = tables.coverage, tables.ops.time_us.sum() or float("nan")
    shares = zip(coverage.shape_provenance, 100 * coverage.time_us / total, strict=True)
    sources = ", ".join(f"{name} {percent(share, 1)}" for name, share in shares if share >= 0.05)
    return f"Roofline for {percent(tables.modelled_percent, 1)} of it; shapes: {sources}"


def _main_phases(phases: pd.DataFrame) -> list[Any]:
    return list(phases[phases.tokens_per_s.notna()].nlargest(2, "steps").itertuples()) if len(phases) else []


def _phase_line(phase: Any, stalled: bool, has_draft: bool) -> str:
    left_out = " and ".join(["the stalls"] * stalled + ["the draft model"] * has_draft)
    line = f"{phase.phase.capitalize()}: {phase.tokens_per_s:,.0f} tokens/s" + (left_out and f" without {left_out}")
    if isnan(phase.roofline_tokens_per_s):
        return line
    low, high = (f"{rate:,.0f}" for rate in (phase.roofline_tokens_per_s_min, phase.roofline_tokens_per_s_max))
    line += f", {phase.roofline_tokens_per_s:,.0f} at the roofline" + (f" ({low} to {high})" if low != high else "")
    return f"{line}; MFU {percent(phase.mfu_percent, 1)}, bandwidth {percent(phase.bandwidth_percent)}"


def split_lines(tables: Tables) -> list[str]:
    """Return lines that split the GPU time by stage of training or, for the main phases, by part."""
    if len(tables.stages):
        lines = [f"By stage: {_shares(tables.stages, 'stage')}"]
        modules = tables.modules.dropna(subset="module").query("time_us > 0").nlargest(_MODULES, "time_us")
        shares = (f"{name} {percent(share)}" for name, share in zip(modules.module, modules.time_percent, strict=True))
        return lines + [f"By module: {', '.join(shares)}"] * bool(len(modules))
    parts = tables.parts
    placed = parts.phase[parts.part.notna()].unique().tolist()
    phases = [each.phase for each in _main_phases(tables.phases) if each.phase in placed] or placed[:2]
    titles = {phase: "By part" if phase == "unknown" else f"{phase.capitalize()} by part" for phase in phases}
    return [f"{title}: {_shares(parts[parts.phase == phase], 'part')}" for phase, title in titles.items()]


def _shares(table: pd.DataFrame, label: str) -> str:
    shares = (100 * table.time_us / table.time_us.sum()).set_axis(table[label].fillna("unknown"))
    return ", ".join(f"{name} {percent(share)}" for name, share in shares.items() if share >= 0.5)


def category_grid(tables: Tables, most: int) -> Grid:
    """Return the largest categories as text. A star marks one with an op above its roofline."""
    shown, rest = tables.categories.iloc[:most], tables.categories.iloc[most:]
    times = {"Time": "time_us"}
    if tables.categories.exclusive_us.sum() < (1 - _MINOR_PERCENT / 100) * tables.categories.time_us.sum():
        times = {"Exclusive": "exclusive_us", **times}  # the rows are in its order
    rows: list[tuple[str, ...]] = [
        (
            row["category"],
            *(duration(row[time]) for time in times.values()),
            percent(row["time_percent"], 1),
            (refuted_range(row) or percent(100 * row["roofline_time_fraction"])) + "*" * row["above_roofline"],
            percent(row["modelled_percent"]),
            duration(row["recoverable_us"]),
        )
        for row in shown.to_dict("records")
    ]
    if len(rest):
        totals = (duration(rest[time].sum()) for time in times.values())
        rows.append((f"{len(rest)} more", *totals, percent(rest.time_percent.sum(), 1), "", "", ""))
    return Grid(("Category", *times, "Share", "Of roofline", "Modelled", "Recoverable"), rows)


def findings_in_order(tables: Tables) -> pd.DataFrame:
    """Return the priorities, with those of unknown gain before those that would win under 1%.

    An op whose gain may be nothing moves back too, and idle time that the profiler may have caused stays last.
    """
    table = tables.priorities
    is_minor = table.recoverable_percent < _MINOR_PERCENT
    is_unsure = table.op_row.notna() & (table.recoverable_us_min == 0)
    is_doubtful = (table.kind == "idle") & table.recoverable_us.isna()
    return table.iloc[(1 * is_minor + 1 * is_unsure + 3 * is_doubtful).to_numpy().argsort(kind="stable")]


def top_findings(tables: Tables, most: int) -> list[tuple[str, str, str]]:
    """Return a title, the advice and the action for each of the first findings."""
    found = []
    for row in findings_in_order(tables).head(most).to_dict("records"):
        kernel = tables.analysis.classifier.classify(row["kernel"]).short_name if pd.notna(row["kernel"]) else None
        name = kernel if kernel and is_synthetic(row["op"]) else row["op"]
        if pd.notna(row["input_dims"]):
            name += " " + compact_dims(row["input_dims"])
        if kernel and not name.startswith(kernel):
            name += f" in {kernel}"  # an op's kernels can be findings of their own
        title = name if isnan(row["recoverable_us"]) else f"{_gain(row)} {name}"
        found.append((title, row["advice"], row["action"]))
    return found


def _gain(finding: Mapping[Any, Any]) -> str:
    """Return the recoverable time, and its range as a share of the run."""
    per_us = finding["recoverable_percent"] / finding["recoverable_us"]
    low, high = (per_us * finding[f"recoverable_us_{end}"] for end in ("min", "max"))
    share = UNKNOWN if isnan(per_us) else percent_range(low, min(high, 100), 1)
    return f"{duration(finding['recoverable_us'])} ({share})"


def notes(tables: Tables) -> list[tuple[str, str]]:
    """Return the first diagnostic of each code, but not `no_roofline` where `no_capture` already explains it."""
    first = tables.diagnostics.drop_duplicates("code")
    found = dict(zip(first.code, first.message, strict=True))
    if "no_capture" in found and "model_config" not in set(tables.coverage.shape_provenance):
        found.pop("no_roofline", None)
    return list(found.items())
