"""Tables as CSV files that a spreadsheet opens safely."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from tracelens_graph.base.arrays import Floats
from tracelens_graph.base.atomic import replacing
from tracelens_graph.base.text import printable
from tracelens_graph.tables.category_ops import around_parameters
from tracelens_graph.tables.columns import texts
from tracelens_graph.tables.tables import Tables

_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS_AT_ONCE = 50_000
_ROWS_PER_WRITE = 100  # so that their text stays in the cache


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    """Write all tables. Those of the categories repeat the rows of `ops`, whose cells are formatted only once."""
    before, after = around_parameters(tables.ops)
    starts, ends = (texts(_lines(_pieces(part))) for part in (before, after))
    written = [
        _write_lines(folder / "ops.csv", table, _lines([starts, ends]))
        if name == "ops"
        else write_table(table, folder / f"{name}.csv")
        for name, table in tables.named(events=events).items()
    ]
    for name, own in tables.parameters.items():
        lines = _lines([starts[own.index], *_pieces(own), ends[own.index]])
        written.append(_write_lines(folder / f"{name}.csv", [*before, *own, *after], lines))
    return written


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> list[Path]:
    return [write_table(table, folder / f"{name}.csv") for name, table in tables.items()]


def write_table(table: pd.DataFrame, path: Path) -> Path:
    """Write the table and return its path. Text is quoted, so that no separator can start a cell inside a name."""
    parts = (table.iloc[start : start + _ROWS_AT_ONCE] for start in range(0, len(table), _ROWS_AT_ONCE))
    return _write_lines(path, table, chain.from_iterable(_lines(_pieces(part)) for part in parts))


def _write_lines(path: Path, columns: Iterable[Hashable], lines: Iterator[str]) -> Path:
    with replacing(path) as file:
        file.write((",".join(map(_cell, columns)) + "\n").encode())
        while some := list(islice(lines, _ROWS_PER_WRITE)):
            file.write("\n".join([*some, ""]).encode())
    return path


def _lines(pieces: Iterable[Iterable[str]]) -> Iterator[str]:
    return map(",".join, zip(*pieces, strict=True))


def _pieces(table: pd.DataFrame) -> Iterator[list[str]]:
    """Yield the cells of each column. Neighbouring columns of floats come as one, with their commas."""
    for is_float, columns in groupby((column for _, column in table.items()), lambda column: column.dtype.kind == "f"):
        if is_float:
            yield _float_cells(np.column_stack([column.to_numpy(np.float64, na_value=np.nan) for column in columns]))
        else:
            yield from map(_cells, columns)


def _cells(column: "pd.Series[Any]") -> list[str]:
    """Return a column's cells. Each distinct value is formatted once, which `csv.writer` would do for every row."""
    if column.dtype.kind in "iu" and len(column) and not column.hasnans:
        numbers = np.ascontiguousarray(column.to_numpy())
        return orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY).decode()[1:-1].split(",")
    values = np.asarray(column.array, object).tolist()
    if column.dtype == object and len(set(map(type, values))) > 1:  # where 1, 1.0 and True may meet
        return list(map(lru_cache(None, typed=True)(_cell), values))
    return list(map({value: _cell(value) for value in set(values)}.__getitem__, values))


def _float_cells(rows: Floats) -> list[str]:
    """orjson writes the digits that `str` does, ten times as fast, but spells exponents and infinity otherwise."""
    lines = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY).decode()[2:-2].replace("null", '""').split("],[")
    lines = lines[: len(rows)]  # the text of no rows splits into one
    sizes = np.abs(rows)
    for row, column in np.argwhere((sizes >= 1e16) | ((sizes > 0) & (sizes < 1e-4))).tolist():
        cells = lines[row].split(",")
        cells[column] = str(float(rows[row, column]))
        lines[row] = ",".join(cells)
    return lines


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return str(value) if isinstance(value, int) or not pd.isna(value) else '""'
    text = printable(value).replace('"', '""')
    return f'"\'{text}"' if text.lstrip().startswith(_FORMULA_STARTS) else f'"{text}"'
