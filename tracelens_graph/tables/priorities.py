"""The priorities table: the findings, by the time that fixing each could win."""

import pandas as pd

from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import ratio
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.findings.fusion import fusible_runs
from tracelens_graph.tables.findings.padding import padding
from tracelens_graph.tables.findings.slow_layers import slow_layers
from tracelens_graph.tables.findings.slow_ops import slow_ops, unmodelled_ops
from tracelens_graph.tables.findings.waiting import exposed_communication, recurring_gaps
from tracelens_graph.tables.gaps import Gaps
from tracelens_graph.tables.ops import OpRows

_COLUMNS = [
    *("kind", "op", "category", "kernel", "input_dims", "phase", "time_us", "roofline_time_fraction"),
    *("recoverable_us", "recoverable_us_per_step", "recoverable_percent", "advice", "op_row"),
]


def priorities_table(
    analysis: Analysis, rows: OpRows, gaps: Gaps, largest_gaps: pd.DataFrame, timeline: pd.DataFrame
) -> pd.DataFrame:
    fusions, claimed_us = fusible_runs(analysis, rows)
    layers, in_layers_us = (
        ([], 0 * claimed_us) if analysis.selection.by_kernel else slow_layers(analysis, rows, claimed_us)
    )
    findings = [
        *slow_ops(rows, claimed_us, in_layers_us, is_training=analysis.steps.is_training),
        *fusions,
        *layers,
        *padding(analysis, rows),
        *unmodelled_ops(rows),
    ]
    if not analysis.selection.by_kernel:
        findings += [*recurring_gaps(analysis, gaps, largest_gaps), *exposed_communication(analysis, timeline)]
    table = pd.DataFrame(findings, columns=list(Finding._fields))
    table = table.astype(
        {"op_row": "Int64", "time_us": float, "recoverable_us": float, "roofline_time_fraction": float}
    )
    table["recoverable_us_per_step"] = ratio(table.recoverable_us, analysis.steps_with_events)
    table["recoverable_percent"] = ratio(
        100 * table.recoverable_us, (timeline.span_us - timeline.one_off_stall_us).sum()
    )
    table = table.sort_values(["recoverable_us", "time_us", "op"], ascending=[False, False, True], kind="stable")
    return table[_COLUMNS].reset_index(drop=True)
