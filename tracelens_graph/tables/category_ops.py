"""A table per category: its rows of the ops table, with their models' parameters as columns."""

from collections import defaultdict
from typing import Any

import pandas as pd

from tracelens_graph.shapes.ledger import Entry
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.ops import OpRows


def category_tables(analysis: Analysis, rows: OpRows) -> dict[str, pd.DataFrame]:
    entries_of = rows.entries_by_row()
    tables = {}
    for category, ops in rows.table.groupby("category"):
        found = [model_parameters(analysis, rows, entries_of.get(row, [])) for row in ops.index]
        parameters = pd.DataFrame(found, index=ops.index, dtype=object).convert_dtypes()
        if "message_bytes" in parameters:
            parameters["algorithm_gb_per_s"] = ops.gb_per_s
        if "bus_factor" in parameters:
            parameters["bus_gb_per_s"] = ops.gb_per_s * parameters.bus_factor.astype("Float64")
        parameters = parameters.rename(columns=lambda name: f"model_{name}" if name in ops else name)  # noqa: B023
        before = ops.columns.get_indexer(pd.Index(["calls"]))[0]
        table = pd.concat([ops.iloc[:, :before], parameters, ops.iloc[:, before:]], axis=1)
        tables[f"{str(category).lower()}_ops"] = table.reset_index(drop=True)
    return tables


def model_parameters(analysis: Analysis, rows: OpRows, entries: list[int]) -> dict[str, Any]:
    """Return the name and the parameters of the model behind these ledger entries; nothing if they have none."""
    found = [_parameters_of(analysis.ledger.entries[entry]) for entry in entries]
    if len(found) == 1:
        return found[0]
    calls_with: defaultdict[str, defaultdict[Any, int]] = defaultdict(lambda: defaultdict(int))
    for parameters, calls in zip(found, rows.calls[entries].tolist(), strict=True):
        for name, value in parameters.items():
            calls_with[name][value] += calls
    return {name: _typical(calls) for name, calls in calls_with.items()}


def _parameters_of(entry: Entry) -> dict[str, Any]:
    if not (model := entry.estimate.model):
        return {}
    return {"model": type(model).__name__, **model.parameters(), **(entry.cut.sizes if entry.cut else {})}


def _typical(calls: dict[Any, int]) -> Any:
    """Return one value for a parameter. If it differs between calls: the mean of numbers, or a list of texts."""
    if len(calls) == 1:
        return next(iter(calls))
    if all(type(value) in (int, float) for value in calls):
        return sum(value * count for value, count in calls.items()) / sum(calls.values())
    return "; ".join(sorted(map(str, calls)))
