"""Tables as CSV files that a spreadsheet opens safely."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from tracelens_graph.base.arrays import Floats
from tracelens_graph.base.atomic import replacing
from tracelens_graph.base.text import printable
from tracelens_graph.tables.tables import Tables

_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS_AT_ONCE = 50_000


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    return write_tables(tables.named(events=events) | tables.by_category, folder)


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> list[Path]:
    return [write_table(table, folder / f"{name}.csv") for name, table in tables.items()]


def write_table(table: pd.DataFrame, path: Path) -> Path:
    """Write the table and return its path. Text is quoted, so that no separator can start a cell inside a name."""
    with replacing(path) as file:
        file.write(_lines([map(_cell, table.columns)]))
        for start in range(0, len(table), _ROWS_AT_ONCE):
            columns = [_cells(column) for _, column in table.iloc[start : start + _ROWS_AT_ONCE].items()]
            file.write(_lines(zip(*columns, strict=True)))
    return path


def _lines(rows: Iterable[Iterable[str]]) -> bytes:
    return ("\n".join(map(",".join, rows)) + "\n").encode()


def _cells(column: "pd.Series[Any]") -> list[str]:
    """Return a column's cells. Each distinct value is formatted once, which `csv.writer` would do for every row."""
    if column.dtype.kind == "f":
        return _float_cells(np.ascontiguousarray(column.to_numpy(np.float64, na_value=np.nan)))
    return list(map(lru_cache(None, typed=True)(_cell), column.tolist()))


def _float_cells(values: Floats) -> list[str]:
    """orjson writes the digits that `str` does, ten times as fast, but spells exponents and infinity otherwise."""
    cells = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).decode()[1:-1].replace("null", '""').split(",")
    sizes = np.abs(values)
    for row in np.flatnonzero((sizes >= 1e16) | ((sizes > 0) & (sizes < 1e-4))).tolist():
        cells[row] = str(float(values[row]))
    return cells


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return '""' if pd.isna(value) else str(value)
    text = printable(value).replace('"', '""')
    return f'"\'{text}"' if text.lstrip().startswith(_FORMULA_STARTS) else f'"{text}"'
