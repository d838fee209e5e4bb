"""Tables as CSV files that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import pandas as pd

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
    with replacing(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(table.columns)
        for start in range(0, len(table), _ROWS_AT_ONCE):
            writer.writerows(_cells(table.iloc[start : start + _ROWS_AT_ONCE]))
    return path


def _cells(table: pd.DataFrame) -> list[list[object]]:
    cells = table.to_numpy(object, copy=True)
    cells[pd.isna(cells)] = ""
    as_text = cache(_as_text)
    return [[as_text(cell) if type(cell) is str else cell for cell in row] for row in cells.tolist()]


def _as_text(value: str) -> str:
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
