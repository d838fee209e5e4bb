"""The parts, stages and modules tables: the time and the work by where in the model they are."""

from collections import Counter

import numpy as np
import pandas as pd

from tracelens_graph.architectures.roles import PARTS
from tracelens_graph.base.arrays import NONE, Floats, Ints, Pool, distinct, pick, sums
from tracelens_graph.parts.training import BACKWARD, FORWARD, STAGES, stacks_with_backward
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import largest_first, ratio, texts
from tracelens_graph.tables.ops import OpRows


def parts_table(analysis: Analysis, rows: OpRows) -> pd.DataFrame:
    """Return a row per phase and part: the longest phase first, and its parts by falling time."""
    phases: Pool[str] = Pool()
    phase = np.array([phases[entry.phase] for entry in analysis.ledger.entries], np.int32)[analysis.ledger.of_event]
    group, first = distinct(phase, analysis.places.part)
    labels = {
        "phase": texts(phases.listed)[phase[first]],
        "part": pick(texts(PARTS), analysis.places.part[first], None),
    }
    table = _totals(analysis, rows, group, labels)
    table = table.assign(phase_us=table.groupby("phase").time_us.transform("sum"))
    table = table.sort_values(["phase_us", "phase", "time_us", "part"], ascending=[False, True, False, True])
    return table[table.launches > 0].drop(columns="phase_us").reset_index(drop=True)


def stages_table(analysis: Analysis, rows: OpRows) -> pd.DataFrame:
    """Return a row per stage of training, in their order; none for a trace with no backward pass."""
    stage = analysis.places.stage
    table = _totals(analysis, rows, np.where(stage == NONE, len(STAGES), stage), {"stage": texts([*STAGES, None])})
    return table[(table.launches > 0) & (BACKWARD in stage)].reset_index(drop=True)


def modules_table(analysis: Analysis, rows: OpRows) -> pd.DataFrame:
    """Return a row per class of module, by falling time with its submodules; none where no stack names a module."""
    stage, shown_ns = analysis.places.stage, analysis.trace.gpu.duration * analysis.selection.shown
    stack_of_event, stacks = stacks_with_backward(analysis.trace, analysis.calls, stage)
    stack_ns = sums(stack_of_event, shown_ns, len(stacks) + 1)[:-1]
    inclusive_ns: Counter[str] = Counter()
    for stack, time in zip(stacks, stack_ns.tolist(), strict=True):
        inclusive_ns.update(dict.fromkeys(stack.modules, time))
    number = {name: at for at, name in enumerate([*inclusive_ns, None])}
    group = pick(np.array([number[stack.module] for stack in stacks], np.int32), stack_of_event, number[None])
    table = _totals(analysis, rows, group, {"module": texts(number)})
    table["inclusive_us"] = [*(time / 1000 for time in inclusive_ns.values()), table.time_us.iloc[-1]]
    for name, own in (("forward_us", FORWARD), ("backward_us", BACKWARD)):
        table[name] = sums(group, shown_ns * (stage == own), len(number)) / 1000 if BACKWARD in stage else np.nan
    table = table[(table.inclusive_us > 0) & any(inclusive_ns.values())]
    return largest_first(table, "inclusive_us", "module").reset_index(drop=True)


def _totals(analysis: Analysis, rows: OpRows, group: Ints, labels: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return the figures of each group of events. Over all groups they add up to those of the ops table."""
    ledger, selection, work = analysis.ledger, analysis.selection, rows.work
    count = len(next(iter(labels.values())))
    cell, first = distinct(group, ledger.of_event)
    group, entry = group[first], ledger.of_event[first]
    row = rows.of_entry[entry]

    def of_events(values: np.ndarray) -> Floats:
        return sums(cell, values, len(first)).astype(np.float64)

    def total(values: Floats) -> Floats:
        known = np.bincount(group, ~np.isnan(values), count) > 0
        return np.where(known, sums(group, np.nan_to_num(values), count), np.nan)

    launches, calls = of_events(selection.shown), of_events(selection.shown & ledger.is_main)
    calls[calls == 0] = np.nan
    time_ns, whole_ns = (of_events(analysis.trace.gpu.duration * own) for own in (selection.shown, selection.in_steps))
    has_roofline = pick(rows.modelled_us, row, 0) > 0
    time_us, roofline_us = np.nan_to_num(total(time_ns)) / 1000, total(calls * work.roofline_us[entry])
    exclusive_us = of_events(analysis.timing.exclusive * selection.shown) / 1000
    excess_us = np.maximum(exclusive_us - np.nan_to_num(calls * work.attainable_us[entry]), 0)
    above, refuted = (
        pick(rows.table[flag].to_numpy(bool), row, False) & (launches > 0)
        for flag in ("above_roofline", "assumption_refuted")
    )
    modelled_us = total(whole_ns * has_roofline) / 1000
    return pd.DataFrame(
        {
            **labels,
            "launches": np.nan_to_num(total(launches)).astype(np.int64),
            "time_us": time_us,
            "time_percent": ratio(time_us * 1e5, analysis.total_ns),
            "flops": total(calls * work.flops[entry]),
            "bytes": total(calls * work.bytes[entry]),
            "roofline_time_us": roofline_us,
            "roofline_time_fraction": ratio(roofline_us, modelled_us),
            "above_roofline": np.bincount(group, above, count) > 0,
            "modelled_percent": ratio(total(time_ns * has_roofline) / 10, time_us).round(9),
            "recoverable_us": total(_shared_out(rows, row, excess_us)),
            "exclusive_us": np.nan_to_num(total(exclusive_us)).round(3),
            "roofline_time_fraction_min": ratio(total(calls * work.shortest_roofline_us[entry]), modelled_us),
            "roofline_time_fraction_max": ratio(total(calls * work.longest_roofline_us[entry]), modelled_us),
            "assumption_refuted": np.bincount(group, refuted, count) > 0,
        }
    )


def _shared_out(rows: OpRows, row: Ints, excess_us: Floats) -> Floats:
    """Return each cell's share of its op's recoverable time, in proportion to the time that it takes too long."""
    share = np.nan_to_num(ratio(excess_us, np.bincount(row + 1, excess_us)[row + 1]))
    return np.asarray(share * pick(rows.table.recoverable_us.to_numpy(np.float64), row, np.nan))
