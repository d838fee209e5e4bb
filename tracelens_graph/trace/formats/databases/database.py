"""Reads a database's tables in bulk, as chunks of columns."""

import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tracelens_graph.base.errors import TraceError
from tracelens_graph.trace.formats.common.events import Rows, as_rows

_CHUNK_ROWS = 8192


class Database:
    """`tables` has the lower-case names of the tables and views. The readers' own text is all that goes into SQL."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._connection = path, connection
        self.tables = {name for (name,) in self.all("SELECT lower(name) FROM sqlite_master WHERE type != 'index'")}

    def has(self, table: str) -> bool:
        return table.lower() in self.tables

    def require(self, *tables: str) -> None:
        if missing := [table for table in tables if not self.has(table)]:
            raise TraceError(f"{self.path}: this database lacks the table {missing[0]}; copy or export it again, whole")

    def column(self, table: str, *names: str) -> str:
        """Return the first of these columns that the table has, else NULL. Releases add and rename columns."""
        present = {name for (name,) in self.all(f"SELECT lower(name) FROM pragma_table_info('{table}')")}
        return next((name for name in names if name.lower() in present), "NULL")

    def all(self, query: str) -> list[Any]:
        return self._connection.execute(query).fetchall()

    def chunks(self, source: str, integers: Mapping[str, str], **texts: str) -> Iterator[Rows]:
        """Yield the rows of `SELECT ... FROM source`, given each column's expression.

        NULL is read as an empty text, as 0 in a time or a `pid`, and as -1 in any other integer.
        """
        selected = [
            f"IFNULL(CAST({value} AS INTEGER), {0 if name in ('start', 'end', 'pid') else -1})"
            for name, value in integers.items()
        ]
        selected += [f"IFNULL(CAST({value} AS TEXT), '')" for value in texts.values()]
        cursor = self._connection.execute(f"SELECT {', '.join(selected)} FROM {source}")
        while records := cursor.fetchmany(_CHUNK_ROWS):
            yield as_rows([*integers, *texts], records, list(texts))


class Strings(dict[int, str]):
    """The texts that some columns refer to by id. The whole table can hold a text for every call."""

    def __init__(self, database: Database, table: str, column: str, ids: str) -> None:
        text = f"IFNULL(CAST({column} AS TEXT), '')"
        super().__init__(database.all(f"SELECT id, {text} FROM {table} WHERE id IN ({ids})"))

    def __missing__(self, number: int) -> str:
        return ""
