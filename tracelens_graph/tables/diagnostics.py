"""The diagnostics table, and the messages that only the finished tables can give."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from math import isnan

import pandas as pd

from tracelens_graph.base.arrays import sums
from tracelens_graph.base.diagnostics import Diagnostic
from tracelens_graph.base.grouping import grouped
from tracelens_graph.base.text import counted, first_few, shorten
from tracelens_graph.classify import Category
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import texts
from tracelens_graph.tables.gaps import STALL_NS
from tracelens_graph.tables.host_idle import HostIdle, overhead_diagnostics
from tracelens_graph.tables.op_notes import assumptions_of
from tracelens_graph.tables.ops import OpRows
from tracelens_graph.tables.refutations import refuted_assumptions
from tracelens_graph.trace.steps import INFERRED

_NUMBERS = re.compile(r"\d[\d.,]*")
_LEAST_PERCENT = 1


def diagnostics_table(
    analysis: Analysis, rows: OpRows, idle: HostIdle, largest_gaps: pd.DataFrame, steps: pd.DataFrame
) -> pd.DataFrame:
    found = [
        *analysis.diagnostics,
        *_inferred_steps(analysis),
        *_cut_steps(steps),
        *overhead_diagnostics(analysis, idle),
        *refuted_assumptions(rows.table),
        *_missing_rooflines(analysis, rows.table),
        *_above_roofline(rows.table),
        *_stalls(analysis, largest_gaps),
        *_assumptions(analysis, rows),
    ]
    return pd.DataFrame({name: texts(each[at] for each in found) for at, name in enumerate(Diagnostic._fields)})


def _share(percent: float) -> str:
    return f"{percent:.1f}% of the GPU time" if percent >= 0.05 else "under 0.1% of the GPU time"


def _inferred_steps(analysis: Analysis) -> Iterator[Diagnostic]:
    if analysis.steps.are_inferred:
        better = "Call the profiler's step()" if analysis.steps.is_training else "Profile with the server's annotations"
        count = counted(analysis.steps.annotation.count(INFERRED), "step")
        yield Diagnostic(
            "inferred_steps",
            f"No annotation marks the steps, so they are inferred from the samplers or from the replays of a whole "
            f"model: {count}, with unknown batches. {better} for exact ones.",
        )


def _cut_steps(steps: pd.DataFrame) -> Iterator[Diagnostic]:
    if len(cut := steps[steps.cut_off]):
        numbers = first_few([str(step) for step in cut.step.unique()], 5, ", ")
        yield Diagnostic(
            "cut_step",
            f"The profile shows only a part of {counted(len(cut), 'step')} ({numbers}). Such a step has no speed of "
            "light, and no rate unless its start and end are seen. Stop the profiler between steps, on an idle GPU.",
        )


def _missing_rooflines(analysis: Analysis, ops: pd.DataFrame) -> Iterator[Diagnostic]:
    shares: defaultdict[str, float] = defaultdict(float)
    largest: dict[str, str] = {}
    columns = (ops[name].tolist() for name in ("why_no_roofline", "category", "time_percent", "kernel"))
    for reason, category, percent, kernel in zip(*columns, strict=True):
        if reason and category != Category.COMMUNICATION:
            shares[reason] += 0 if isnan(percent) else percent
            largest.setdefault(reason, kernel)
    for reason, percent in sorted(shares.items(), key=lambda item: (-item[1], item[0])):
        if percent >= _LEAST_PERCENT or "context_length" in reason:
            name = shorten(analysis.classifier.classify(largest[reason]).short_name, 50)
            yield Diagnostic("no_roofline", f"No roofline for {_share(percent)} (largest: {name}): {reason}.")


def _above_roofline(ops: pd.DataFrame) -> Iterator[Diagnostic]:
    if ops.above_roofline.any():
        above = ops[ops.above_roofline]
        worst = above.iloc[0]
        yield Diagnostic(
            "above_roofline",
            f"{counted(len(above), 'op')} with {_share(above.time_percent.sum())} ran faster than the roofline allows, "
            f"so the modelled work is too high and no gain is promised. The largest is {shorten(worst.op, 60)}, at up "
            f"to {worst.highest_node_fraction:.2f}: {worst.assumptions.rpartition('; ')[2]}.",
        )


def _stalls(analysis: Analysis, gaps: pd.DataFrame) -> Iterator[Diagnostic]:
    is_stall = ~gaps.recurs.to_numpy(bool) & (gaps.idle_us.to_numpy() >= STALL_NS / 1000)
    if not (analysis.idle_is_reliable and is_stall.any()):
        return
    for gap in gaps[is_stall].to_dict("records"):
        host = f", while the host was in {gap['host_call']}" if pd.notna(gap["host_call"]) else ""
        yield Diagnostic(
            "one_off_stall",
            f"GPU {gap['device']} of rank {gap['rank']} idled once for {gap['idle_us'] / 1000:,.1f} ms before "
            f"{shorten(gap['kernel_after'], 50)}{host}. It does not recur here, so it is no priority; profile more "
            "steps to see whether it comes back.",
        )


def _assumptions(analysis: Analysis, rows: OpRows) -> Iterator[Diagnostic]:
    """Yield a diagnostic per assumption, with its share of the time. Those that differ only in numbers share one."""
    entries = analysis.ledger.entries
    time_ns = sums(analysis.ledger.of_event, analysis.trace.gpu.duration * analysis.selection.shown, len(entries))
    weights: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for entry, weight, row in zip(entries, time_ns.tolist(), rows.of_entry.tolist(), strict=True):
        for text in assumptions_of(entry) if row >= 0 else ():
            weights[text][entry.label.category] += weight
    ranked = sorted(weights, key=lambda text: (-weights[text].total(), text))
    for first, *others in grouped(ranked, lambda text: _NUMBERS.sub("", text)).values():
        by_category = sum((weights[text] for text in others), weights[first].copy()) or weights[first]
        share = _share(100 * by_category.total() / max(analysis.total_ns, 1))
        like = ", and the like" if others else ""
        yield Diagnostic("assumed", f"{', '.join(sorted(by_category))} ({share}): {first}{like}.")
