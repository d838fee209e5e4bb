"""The priorities table: the findings, by the time that fixing each could win."""

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import sums
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import ratio, texts
from tracelens_graph.tables.findings.actions import actions_of
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.findings.fusion import fusible_runs
from tracelens_graph.tables.findings.needless import needless_work
from tracelens_graph.tables.findings.padding import padding
from tracelens_graph.tables.findings.slow_layers import slow_layers
from tracelens_graph.tables.findings.slow_ops import slow_ops, unmodelled_ops
from tracelens_graph.tables.findings.waiting import exposed_communication, recurring_gaps
from tracelens_graph.tables.gains import GAINS
from tracelens_graph.tables.gaps import Gaps
from tracelens_graph.tables.host_idle import HostIdle
from tracelens_graph.tables.ops import OpRows

_COLUMNS = [
    *("kind", "op", "category", "kernel", "input_dims", "phase", "time_us", "roofline_time_fraction"),
    *("recoverable_us", "recoverable_us_per_step", "recoverable_percent", "advice", "op_row"),
    *("recoverable_us_min", "recoverable_us_max", "action"),
]


def priorities_table(
    analysis: Analysis, rows: OpRows, gaps: Gaps, idle: HostIdle, largest_gaps: pd.DataFrame, timeline: pd.DataFrame
) -> pd.DataFrame:
    needless, is_needless = needless_work(analysis, rows)
    fusions, is_fused = fusible_runs(analysis, rows, is_needless)
    claimed = np.flatnonzero(is_needless | is_fused)
    row_of_claimed = rows.of_entry[analysis.ledger.of_event[claimed]]
    claimed_us = sums(row_of_claimed, analysis.timing.exclusive[claimed], len(rows.table)) / 1000
    layers, in_layers_us = slow_layers(analysis, rows, claimed_us)
    findings = [
        *slow_ops(rows, claimed_us, in_layers_us),
        *needless,
        *fusions,
        *layers,
        *padding(analysis, rows, is_needless),
        *unmodelled_ops(rows, claimed_us),
    ]
    if not analysis.selection.by_kernel:
        findings += [*recurring_gaps(analysis, gaps, idle, largest_gaps), *exposed_communication(analysis, timeline)]
    table = pd.DataFrame(findings, columns=list(Finding._fields))
    table["action"] = texts(actions_of(analysis, rows, findings))
    table = table.astype({"op_row": "Int64", **dict.fromkeys(("time_us", "roofline_time_fraction", *GAINS), float)})
    table["recoverable_us_max"] = table.recoverable_us_max.fillna(table.recoverable_us)
    table["recoverable_us_min"] = table.recoverable_us_min.where(table.recoverable_us_max.notna())
    table["recoverable_us_per_step"] = ratio(table.recoverable_us, analysis.steps_with_events)
    table["recoverable_percent"] = ratio(100 * table.recoverable_us, idle.run_us - idle.doubtful_us.sum())
    table["is_idle"] = table.kind == "idle"  # of the findings with no known gain, idle time comes last
    order = {"recoverable_us": False, "is_idle": True, "time_us": False, "op": True}
    table = table.sort_values(list(order), ascending=list(order.values()), kind="stable")
    return table[_COLUMNS].reset_index(drop=True)
