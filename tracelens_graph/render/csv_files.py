"""Tables as CSV files that a spreadsheet opens safely."""

import csv
import io
from functools import cache
from pathlib import Path

import pandas as pd

from tracelens_graph.base.atomic import replacing
from tracelens_graph.base.text import printable
from tracelens_graph.classify import CATEGORIES
from tracelens_graph.tables.category_ops import category_table_name
from tracelens_graph.tables.tables import Tables

_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS_AT_ONCE = 50_000
_OPS_HEADER = b'"op","category","kernel","input_dims","dtypes","shape_provenance",'
_EVENTS_HEADER = b'"kernel","category","start_us","duration_us","exclusive_us",'


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    named = tables.named(events=events) | tables.by_category
    written = [write_table(table, folder / f"{name}.csv") for name, table in named.items()]
    remove_stale(folder, written)
    return written


def write_table(table: pd.DataFrame, path: Path) -> Path:
    """All text is quoted, so that a spreadsheet set to another separator cannot start a cell inside a name."""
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


def remove_stale(folder: Path, written: list[Path]) -> None:
    """Removes an earlier run's optional files, known by their name and their first rows."""
    for category in CATEGORIES:
        path = folder / f"{category_table_name(category)}.csv"
        if path not in written:
            _remove_if_ours(path, _OPS_HEADER, f',"{category}",'.encode())
    if folder / "events.csv" not in written:
        _remove_if_ours(folder / "events.csv", _EVENTS_HEADER, b"")


def _remove_if_ours(path: Path, header: bytes, in_first_row: bytes) -> None:
    if path.is_file() and not path.is_symlink():
        with path.open("rb") as file:
            ours = file.readline(1 << 16).startswith(header) and in_first_row in file.readline(1 << 20)
        if ours:
            path.unlink()
