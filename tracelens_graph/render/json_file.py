"""`report.json`: every table, as a list of rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from tracelens_graph.base.atomic import replacing
from tracelens_graph.tables.columns import texts
from tracelens_graph.tables.tables import Tables

FORMAT = "tracelens-graph report"
VERSION = 1
_ROWS_AT_ONCE = 5_000
_encode = msgspec.json.encode  # NaN becomes null, and integers of any size stay exact


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    head = {"format": FORMAT, "version": VERSION, "trace": _encodable(tables.analysis.trace.path.name)}
    with replacing(path := folder / "report.json") as file:
        file.write(_encode(head).removesuffix(b"}") + b',"tables":{')
        for number, (name, table) in enumerate((tables.named(events=events) | tables.by_category).items()):
            file.write(b"%b\n%b:[" % (b"," if number else b"", _encode(name)))
            file.writelines(_rows(table))
            file.write(b"]")
        file.write(b"}}\n")
    return [path]


def _rows(table: pd.DataFrame) -> Iterator[bytes]:
    names = list(table.columns)
    for start in range(0, len(table), _ROWS_AT_ONCE):
        columns = [_values(column) for _, column in table.iloc[start : start + _ROWS_AT_ONCE].items()]
        rows = (_encode(dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True))
        yield (b",\n" if start else b"\n") + b",\n".join(rows)


def _values(column: "pd.Series[Any]") -> list[object]:
    if pd.api.types.is_numeric_dtype(column):
        return list(np.where(column.isna(), np.array(None), column.to_numpy(object, na_value=0)).tolist())
    numbers, values = pd.factorize(column)
    return list(texts([*map(_encodable, values.tolist()), None])[numbers].tolist())


def _encodable(value: Any) -> Any:
    """Return the value with lone surrogates escaped. They come from file names that are not UTF-8."""
    return value.encode("utf-8", "backslashreplace").decode() if isinstance(value, str) else value
