"""A table per category: its rows of the ops table, with their models' parameters as columns."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

import perf_models
from perf_models import Model
from tracelens_graph.base.arrays import NONE
from tracelens_graph.base.grouping import grouped
from tracelens_graph.base.lockstep import table_in_lockstep
from tracelens_graph.shapes.ledger import Entry
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.ops import OpRows

_BUILT_IN = {getattr(perf_models, name) for name in perf_models.__all__}  # a plugin's model gets plain numbers


def category_parameters(analysis: Analysis, rows: OpRows) -> dict[str, pd.DataFrame]:
    """Return the columns that each category's table adds. Their index is the row of the ops table."""
    ops, models, tables = rows.table, _only_models(analysis, rows), {}
    for category, own in sorted(grouped(range(len(ops)), ops.category.tolist().__getitem__).items()):
        found = [models.get(row) or model_parameters(analysis, rows, row) for row in own]
        columns = table_in_lockstep(_cells, found, map(type, found))
        parameters = pd.DataFrame(columns, index=own, dtype=object).convert_dtypes()
        if "message_bytes" in parameters:
            parameters["algorithm_gb_per_s"] = ops.gb_per_s
        if "bus_factor" in parameters:
            parameters["bus_gb_per_s"] = ops.gb_per_s * parameters.bus_factor.astype("Float64")
        tables[f"{category.lower()}_ops"] = parameters.rename(columns={name: f"model_{name}" for name in ops})
    return tables


def _only_models(analysis: Analysis, rows: OpRows) -> dict[int, Model | None]:
    """Return the model of each row whose entries all have the same one, if that is built in and was not cut."""
    used = np.flatnonzero((rows.calls > 0) & (rows.of_entry != NONE))
    entries = map(analysis.ledger.entries.__getitem__, used.tolist())
    models: dict[int, Model | None] = {}
    for row, entry in zip(rows.of_entry[used].tolist(), entries, strict=True):
        model = entry.estimate.model if type(entry.estimate.model) in _BUILT_IN and not entry.cut else None
        if (first := models.setdefault(row, model)) is not model and first != model:
            models[row] = None
    return models


def _cells(found: Model | dict[str, Any]) -> dict[str, Any]:
    return found if isinstance(found, dict) else {"model": type(found).__name__, **found.parameters()}


def around_parameters(ops: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the columns of the ops table that stand before a category's parameters, and those after them."""
    before = list(ops.columns).index("calls")
    return ops.iloc[:, :before], ops.iloc[:, before:]


def category_table(ops: pd.DataFrame, parameters: pd.DataFrame) -> pd.DataFrame:
    before, after = around_parameters(ops.loc[parameters.index])
    return pd.concat([before, parameters, after], axis=1).reset_index(drop=True)


def model_parameters(analysis: Analysis, rows: OpRows, row: int) -> dict[str, Any]:
    """Return the name and the parameters of the model behind a row of the ops table; nothing if it has none."""
    entries = rows.entries_by_row.get(row, [])
    if len(entries) == 1:
        return _parameters_of(analysis.ledger.entries[entries[0]])
    found = [_parameters_of(analysis.ledger.entries[entry]) for entry in entries]
    calls_with: defaultdict[str, defaultdict[Any, int]] = defaultdict(lambda: defaultdict(int))
    for parameters, calls in zip(found, rows.calls[entries].tolist(), strict=True):
        for name, value in parameters.items():
            calls_with[name][value] += calls
    return {name: _typical(calls) for name, calls in calls_with.items()}


def _parameters_of(entry: Entry) -> dict[str, Any]:
    if not (model := entry.estimate.model):
        return {}
    return _cells(model) | entry.cut.sizes if entry.cut else _cells(model)


def _typical(calls: dict[Any, int]) -> Any:
    """Return one value for a parameter. If it differs between calls: the mean of numbers, or a list of texts."""
    if len(calls) == 1:
        return next(iter(calls))
    if all(type(value) in (int, float) for value in calls):
        return sum(value * count for value, count in calls.items()) / sum(calls.values())
    return "; ".join(sorted(map(str, calls)))
