"""The summary table: a row per trace."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tracelens_graph.batch.running import Failure
from tracelens_graph.tables.columns import ratio
from tracelens_graph.tables.tables import Tables

_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("trace", "status", "folder", "error", "gpu"), object),
    **dict.fromkeys(("rank", "gpu_events", "steps"), "Int64"),
    **dict.fromkeys(("gpu_time_us", "span_us", "idle_percent", "modelled_percent", "recoverable_us"), float),
    **dict.fromkeys(("top_category", "top_finding", "diagnostics"), object),
}


def describe(tables: Tables) -> dict[str, Any]:
    ops, timeline = tables.ops, tables.timeline
    ranks, span = set(timeline["rank"]), timeline.span_us.sum(min_count=1)
    return {
        "gpu": ", ".join(dict.fromkeys(timeline.gpu.dropna())) or None,
        "rank": tables.analysis.trace.rank if len(ranks) < 2 else None,
        "gpu_events": ops.launches.sum(),
        "steps": len(tables.steps),
        "gpu_time_us": round(ops.time_us.sum(), 3),
        "span_us": span,
        "idle_percent": float(ratio(100 * timeline.idle_us.sum(), span)) if timeline.idle_reliable.all() else None,
        "modelled_percent": tables.modelled_percent,
        "recoverable_us": tables.priorities.recoverable_us.sum(min_count=1),
        "top_category": next(iter(tables.categories.category), None),
        "top_finding": next(iter(tables.priorities.op), None),
        "diagnostics": " ".join(dict.fromkeys(tables.diagnostics.code)),
    }


def summary_table(
    traces: Sequence[Path], folders: Sequence[str], results: Sequence[dict[str, Any] | Failure]
) -> pd.DataFrame:
    rows = [
        {"trace": str(trace), "status": "failed", "error": result.cause(trace)}
        if isinstance(result, Failure)
        else {"trace": str(trace), "status": "ok", "folder": folder, **result}
        for trace, folder, result in zip(traces, folders, results, strict=True)
    ]
    return pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
