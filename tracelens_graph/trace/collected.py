"""What a format's reader fills: a file's events as columns, in any order."""

from array import array
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tracelens_graph.base.arrays import Ints, Pool
from tracelens_graph.trace.columns import KERNEL, NO_CORRELATION


class Table(IntEnum):
    FRAME, ANNOTATION, OP, API, GPU = range(5)


class Key(NamedTuple):
    """What many events share. For a GPU event without `device` and `stream`, `pid` and `tid` stand in."""

    name: str
    pid: int | str
    tid: int | str
    kind: int = KERNEL  # of a GPU event


# Each column's default, which also gives its type. Times are nanoseconds, and -1 means unknown.
_SPAN = {"key": np.int32(0), "start": np.int64(0), "duration": np.int64(0)}
_LAUNCH = {**_SPAN, "correlation": NO_CORRELATION, "geometry": np.int32(0), "bytes": np.int64(-1)}
_COLUMNS: dict[Table, dict[str, Any]] = {
    Table.FRAME: _SPAN,
    Table.ANNOTATION: _SPAN,
    # Of two equal spans, the one with the lower serial is the outer.
    Table.OP: {**_SPAN, "serial": np.int64(0), "args": np.int32(0), "sequence": np.int32(-1)},
    Table.API: {**_LAUNCH, "kernel": np.int32(0), "serial": np.int64(0)},  # the serial of its op; 0 for none
    Table.GPU: {**_LAUNCH, "device": np.int32(-1), **dict.fromkeys(("stream", "graph", "graph_node"), np.int64(-1))},
}
_EMPTY_VALUES = {"key": Key("", 0, 0), "geometry": ((), ()), "kernel": "", "args": b"{}"}

Renumbering = dict[str, "array[int]"]  # for each pooled column, the own number of each number of another `Collected`


class Rows(NamedTuple):
    """Rows on their way from one process to another, with the pooled values that the receiver has not seen."""

    data: dict[Table, dict[str, bytearray]]
    new_values: dict[str, list[Any]]


class Collected:
    """The columns grow in place, so that reading needs no second copy of them.

    The columns in `pools` hold numbers that stand for values: a `Key`, a (grid, block) pair, the name of the launched
    kernel, and an op's arguments as JSON. That JSON and `metadata` use Kineto's keys, such as `Input Dims` and
    `deviceProperties`.
    """

    def __init__(self) -> None:
        self.metadata: dict[str, Any] = {}
        self.ranks: dict[str, int] = {}  # by `Key.pid` as text, where the file holds several processes
        self.pools: dict[str, Pool[Any]] = {column: Pool() for column in _EMPTY_VALUES}
        self._data, self._handed = _no_rows(), dict.fromkeys(self.pools, 0)
        for column, value in _EMPTY_VALUES.items():
            self.numbers(column, [value])

    def numbers(self, column: str, values: Iterable[Any]) -> Ints:
        """Return the numbers that stand for these values in a pooled column."""
        return np.fromiter(map(self.pools[column].__getitem__, values), np.int32)

    def append(self, table: Table, **columns: ArrayLike) -> None:
        """Add rows. A column that is left out gets its default."""
        rows = np.size(columns["key"])
        for name, data in self._data[table].items():
            default = _COLUMNS[table][name]
            values = columns[name] if name in columns else np.full(rows, default)
            data += np.ascontiguousarray(values, default.dtype).data

    def peek(self, table: Table, column: str) -> NDArray[Any]:
        """Return a view of a column. No row can be added while it exists."""
        return np.frombuffer(self._data[table][column], _COLUMNS[table][column].dtype)

    def pop(self, table: Table, column: str) -> NDArray[Any]:
        return np.frombuffer(self._data[table].pop(column), _COLUMNS[table][column].dtype)

    def hand_over(self) -> Rows:
        """Return the rows and pooled values that were added since the last call, and drop those rows."""
        rows = Rows(self._data, {column: pool.listed[self._handed[column] :] for column, pool in self.pools.items()})
        self._data, self._handed = _no_rows(), {column: len(pool) for column, pool in self.pools.items()}
        return rows

    def absorb(self, rows: Rows, numbers: Renumbering) -> None:
        """Add the rows that another `Collected` handed over. Pass the same `numbers`, at first empty, each time."""
        for column, values in rows.new_values.items():
            numbers.setdefault(column, array("i")).extend(map(self.pools[column].__getitem__, values))
        for table, columns in rows.data.items():
            for name, data in columns.items():
                own = np.asarray(numbers[name])[np.frombuffer(data, np.int32)].data if name in numbers else data
                self._data[table][name] += own


def _no_rows() -> dict[Table, dict[str, bytearray]]:
    return {table: {name: bytearray() for name in columns} for table, columns in _COLUMNS.items()}
