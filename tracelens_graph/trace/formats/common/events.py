"""Fills `Collected` from a profiler that traces whole processes, one chunk of rows at a time."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tracelens_graph.base.arrays import NONE, Bools, Ints, Pool, distinct
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.text import first_few
from tracelens_graph.trace.collected import Collected, Key, Table
from tracelens_graph.trace.columns import KERNEL
from tracelens_graph.trace.formats.common.ranges import RangeTexts
from tracelens_graph.trace.metadata import PROFILER_KEY

Rows = Mapping[str, NDArray[Any]]  # columns of one length: int64, or objects for text
GRID, BLOCK = ([f"{what}_{axis}" for axis in "xyz"] for what in ("grid", "block"))
_GPU_DETAILS = ("correlation", "device", "stream", "bytes", "graph", "graph_node")
# Kineto leaves these calls out too: they can be most of a trace, and do nothing on the GPU.
_TRIVIAL_CALLS = ("hipGetDevice", "hipSetDevice", "hipGetLastError", "hipPeekAtLastError", "__hip")
_LEAST_RANK_SHARE = 0.01  # of the busiest process's GPU events


def per_distinct(value_of: Callable[..., Any], *columns: NDArray[Any]) -> NDArray[Any]:
    """Return `value_of` for each row of the columns, as objects. It is called once per distinct row."""
    numbers, first = distinct(*(_numbered(column) if column.dtype == object else column for column in columns))
    values = np.empty(len(first), object)
    for at, row in enumerate(zip(*(column[first].tolist() for column in columns), strict=True)):
        values[at] = value_of(*row)
    return np.asarray(values[numbers])


def _numbered(texts: NDArray[Any]) -> Ints:
    return np.fromiter(map(Pool[str]().__getitem__, texts), np.int64, len(texts))


def take(rows: Rows, wanted: Bools) -> Rows:
    return {name: column[wanted] for name, column in rows.items()}


def in_blocks(rows: Rows, counts_threads: ArrayLike = True) -> Rows:
    """Return the rows with their grids in blocks, where the profiler counted threads."""
    blocks = {grid: -(-rows[grid] // np.maximum(rows[block], 1)) for grid, block in zip(GRID, BLOCK, strict=True)}
    return {**rows, **{grid: np.where(counts_threads, blocks[grid], rows[grid]) for grid in GRID}}


class Events:
    """Rows have `start` and `end` in nanoseconds, and a `pid`, which is 0 where the file does not say.

    Add a process's GPU events before its host events: those of a process without any, such as a server's front end,
    are left out.
    """

    def __init__(self, profiler: str) -> None:
        self.collected = Collected()
        self.metadata = self.collected.metadata
        self.metadata[PROFILER_KEY] = profiler
        self.range_texts = RangeTexts()
        self._work: Counter[tuple[int, int]] = Counter()  # the GPU events of each (pid, device)

    def count(self, table: Table) -> int:
        return len(self.collected.peek(table, "key"))

    def add_gpu(self, kind: int, names: NDArray[Any], rows: Rows) -> None:
        """Add kernels, copies or memsets. Rows have a `device` and a `stream`; a device of -1 is the process's own.

        They may have `GRID`, `BLOCK` and the other columns of `Table.GPU`. A `queue` stands in for a stream of -1.
        """
        details = {name: rows[name] for name in _GPU_DETAILS if name in rows}
        if GRID[0] in rows:
            details["geometry"] = per_distinct(self._geometry, *(rows[name] for name in (*GRID, *BLOCK)))
        self._append(Table.GPU, names, {**rows, "tid": rows.get("queue", rows["stream"])}, kind, **details)
        numbers, first = distinct(rows["pid"], rows["device"])
        for row, count in zip(first.tolist(), np.bincount(numbers).tolist(), strict=True):
            self._work[int(rows["pid"][row]), int(rows["device"][row])] += count

    def add_calls(self, names: NDArray[Any], rows: Rows) -> None:
        """Add calls of the runtime or the driver. Rows have a `tid` and a `correlation`."""
        is_trivial = per_distinct(lambda name: name.startswith(_TRIVIAL_CALLS), names).astype(bool)
        wanted = self._use_gpu(rows["pid"]) & ~is_trivial
        self._append(Table.API, names[wanted], take(rows, wanted), correlation=rows["correlation"][wanted])

    def add_ranges(self, parsed: Ints, rows: Rows) -> None:
        """Add NVTX or ROCTx ranges, whose texts `range_texts` has parsed. Rows have a `tid`. Instants are left out."""
        wanted = self._use_gpu(rows["pid"]) & (rows["end"] > rows["start"])
        (kind, serial, sequence), rows = parsed[wanted].T, take(rows, wanted)
        names = per_distinct(lambda number: self.range_texts.describe(number)[0], kind)
        args = per_distinct(self._args, kind).astype(np.int32)
        is_op = args != NONE
        self._append(Table.ANNOTATION, names[~is_op], take(rows, ~is_op))
        details = {"args": args[is_op], "serial": serial[is_op], "sequence": sequence[is_op]}
        self._append(Table.OP, names[is_op], take(rows, is_op), KERNEL, **details)

    def finish(self, file_name: str, diagnostics: Diagnostics) -> Collected:
        """Return the events. Each process is a rank, in the order of their GPUs; nearly idle ones come last."""
        events: Counter[int] = Counter()
        own_device: dict[int, int] = {}
        for (pid, device), count in sorted(self._work.items(), key=lambda item: (item[0][1] >= 0, item[1])):
            events[pid] += count
            own_device[pid] = max(device, 0)  # its busiest comes last
        self._fill_devices(own_device)
        if len(events) > 1:
            least = _LEAST_RANK_SHARE * max(events.values())
            pids = sorted(events, key=lambda pid: (events[pid] < least, own_device[pid], pid))
            self.collected.ranks = {str(pid): rank for rank, pid in enumerate(pids)}
            diagnostics.add(
                "ranks_by_process",
                f"{file_name} has {len(pids)} processes with GPU work, and does not state their ranks. They are "
                f"numbered from 0 in the order of their GPUs: {first_few([f'pid {pid}' for pid in pids], 8, ', ')}.",
            )
        return self.collected

    def _fill_devices(self, own_device: Mapping[int, int]) -> None:
        device, keys = self.collected.peek(Table.GPU, "device"), self.collected.pools["key"].listed
        unknown = np.flatnonzero(device < 0)
        device[unknown] = per_distinct(
            lambda key: own_device[keys[key].pid], self.collected.peek(Table.GPU, "key")[unknown]
        )

    def _use_gpu(self, pid: Ints) -> Bools:
        known = {pid for pid, _ in self._work}
        return np.asarray(np.isin(pid, [0, *known]) | (not known or 0 in known))

    def _append(self, table: Table, names: NDArray[Any], rows: Rows, kind: int = KERNEL, **details: ArrayLike) -> None:
        keys = self.collected.pools["key"]
        key = per_distinct(lambda name, pid, tid: keys[Key(name, pid, tid, kind)], names, rows["pid"], rows["tid"])
        self.collected.append(table, key=key, start=rows["start"], duration=rows["end"] - rows["start"], **details)

    def _geometry(self, *sizes: int) -> int:
        grid, block = (tuple(part) if min(part) > 0 else () for part in (sizes[:3], sizes[3:]))
        return self.collected.pools["geometry"][grid, block]

    def _args(self, kind: int) -> int:
        args = self.range_texts.describe(kind)[1]
        return NONE if args is None else self.collected.pools["args"][args]


def as_rows(names: Sequence[str], records: Sequence[Sequence[Any]], texts: Sequence[str] = ()) -> Rows:
    """Return records as columns with these names. All but `texts` are integers."""
    if not texts:
        return dict(zip(names, np.array(records, np.int64).reshape(-1, len(names)).T, strict=True))
    table = np.array(records, object).reshape(-1, len(names))
    return {
        name: column if name in texts else column.astype(np.int64) for name, column in zip(names, table.T, strict=True)
    }
