"""`report.xlsx`: one workbook with a sheet per table."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tracelens_graph.base.atomic import replacing
from tracelens_graph.base.errors import TraceError, how_to_install
from tracelens_graph.base.text import printable, shorten
from tracelens_graph.tables.tables import Tables

try:
    from xlsxwriter import Workbook
except ImportError as error:
    raise TraceError(f"format xlsx needs the package {error.name}. {how_to_install('xlsx')}") from None

# Excel's limits.
_MOST_ROWS = 1_048_575  # below the header
_LONGEST_TEXT = 32_767
_LONGEST_SHEET_NAME = 31
_LARGEST_EXACT_INTEGER = 10**15
_NOT_IN_SHEET_NAMES = re.compile(r"[^\w -]")

_WIDEST_COLUMN = 60
_OPTIONS = {"constant_memory": True, "nan_inf_to_errors": True, "use_zip64": True}


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    return [write_workbook(tables.named(events=events) | tables.by_category, folder / "report.xlsx")]


def write_workbook(tables: Mapping[str, pd.DataFrame], path: Path) -> Path:
    packed = BytesIO()  # so that a full disk raises our OSError, and not the library's own error
    with Workbook(packed, _OPTIONS) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # so that the same tables give the same bytes
        bold = book.add_format({"bold": True})
        for name, table in _sheets(tables):
            _fill(book.add_worksheet(name), table, bold)
    with replacing(path) as file:
        file.write(packed.getbuffer())
    return path


def _sheets(tables: Mapping[str, pd.DataFrame]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each sheet's name and rows. A table that is too long for one goes on in "events 2", and so on."""
    taken = set()
    for table_name, table in tables.items():
        for start in range(0, max(len(table), 1), _MOST_ROWS):
            name = stem = _NOT_IN_SHEET_NAMES.sub("_", table_name)[: _LONGEST_SHEET_NAME - 4]
            number = 1
            while name in taken:
                name = f"{stem} {(number := number + 1)}"
            taken.add(name)
            yield name, table.iloc[start : start + _MOST_ROWS]


def _fill(sheet: Any, table: pd.DataFrame, header_style: Any) -> None:
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(table), len(table.columns) - 1)
    for column, (title, values) in enumerate(table.head(50).items()):
        longest = max(len(text) for text in (str(title), *values) if isinstance(text, str))
        sheet.set_column(column, column, min(max(longest, 8) + 3, _WIDEST_COLUMN))  # 3 for the filter's button
        sheet.write_string(0, column, title, header_style)
    as_text = cache(_as_text)
    for row, cells in enumerate(table.itertuples(index=False, name=None), 1):
        for column, value in enumerate(cells):
            if isinstance(value, str):
                sheet.write_string(row, column, as_text(value))  # never a formula or a link
            elif isinstance(value, bool | np.bool_):
                sheet.write_boolean(row, column, value)
            elif isinstance(value, int | np.integer) and abs(int(value)) >= _LARGEST_EXACT_INTEGER:
                sheet.write_string(row, column, str(value))  # an id, which Excel would round
            elif not pd.isna(value):
                sheet.write_number(row, column, value)


def _as_text(value: str) -> str:
    return shorten(printable(value), _LONGEST_TEXT)
