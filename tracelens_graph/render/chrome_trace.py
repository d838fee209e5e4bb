"""Writes the Trace Event Format, which Perfetto reads, a few thousand events at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np
import orjson

from tracelens_graph.base.arrays import Ints, Pool

Event = dict[str, Any]
_EVENTS_AT_ONCE = 5_000
_FIRST_TID = 100_000  # above every pid: Perfetto calls a thread whose tid is its pid the main one


class Anchors(NamedTuple):
    """The track and start time of some slices, to attach flow arrows to."""

    pid: Ints
    tid: Ints
    start: Ints

    @classmethod
    def nowhere(cls, count: int) -> "Anchors":
        return cls(np.zeros(count, np.int32), np.zeros(count, np.int32), np.zeros(count, np.int64))

    def put(self, rows: Ints, places: "Anchors") -> None:
        for column, values in zip(self, places, strict=True):
            column[rows] = values

    def take(self, rows: Ints) -> "Anchors":
        return Anchors(*(column[rows] for column in self))


class TraceWriter:
    """Writes tracks and flows. It takes nanoseconds, and writes them relative to `origin` so that floats stay exact."""

    def __init__(self, write: Callable[[bytes], object], origin: int, metadata: Mapping[str, Any]) -> None:
        self._write, self._origin = write, origin
        self._processes: Pool[str] = Pool()
        self._next_tid = _FIRST_TID
        self._separator = b"\n"
        write(b'{"metadata":%b,"traceEvents":[' % orjson.dumps(metadata))

    def track(
        self, process: str, name: str, start: Ints, end: Ints, describe: Callable[[slice], Iterable[Event]]
    ) -> Anchors:
        """Write slices, sorted by start, and return their places. `describe` gives their names and arguments."""
        pid, lane = self._pid(process), lanes(start, end)
        tid = self._next_tid + lane
        for number in range(lane.max(initial=-1) + 1):
            title = f"{name}, overlap {number}" if number else name
            self._emit([{"ph": "M", "name": "thread_name", "pid": pid, "tid": self._next_tid, "args": {"name": title}}])
            self._next_tid += 1
        for part in _parts(len(start)):
            times, lengths = self._ts(start[part]), ((end[part] - start[part]) / 1000).tolist()
            self._emit(
                {"ph": "X", "pid": pid, "tid": thread, "ts": ts, "dur": dur, **rest}
                for thread, ts, dur, rest in zip(tid[part].tolist(), times, lengths, describe(part), strict=True)
            )
        return Anchors(np.full(len(start), pid, np.int32), tid, start)

    def flows(self, name: str, sources: Anchors, targets: Anchors) -> None:
        for ends, phase in ((sources, {"ph": "s"}), (targets, {"ph": "f", "bp": "e"})):
            for part in _parts(len(ends.start)):
                rows = zip(ends.pid[part].tolist(), ends.tid[part].tolist(), self._ts(ends.start[part]), strict=True)
                self._emit(
                    {**phase, "cat": name, "name": name, "id": number, "pid": pid, "tid": tid, "ts": ts}
                    for number, (pid, tid, ts) in enumerate(rows, part.start + 1)
                )

    def finish(self) -> None:
        self._write(b"\n]}\n")

    def _pid(self, process: str) -> int:
        is_new, pid = process not in self._processes, self._processes[process] + 1
        if is_new:
            self._emit([{"ph": "M", "name": "process_name", "pid": pid, "args": {"name": process}}])
        return pid

    def _ts(self, nanoseconds: Ints) -> list[float]:
        return list(((nanoseconds - self._origin) / 1000).tolist())

    def _emit(self, events: Iterable[Event]) -> None:
        self._write(self._separator + b",\n".join(map(orjson.dumps, events)))
        self._separator = b",\n"


def lanes(start: Ints, end: Ints) -> Ints:
    """Return the lowest free lane for each slice. Perfetto misplaces slices that partly overlap on one track."""
    lane = np.zeros(len(start), np.int32)
    if (start[1:] >= end[:-1]).all():
        return lane
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    for part in _parts(len(start)):
        for at, (begins, ends) in enumerate(zip(start[part].tolist(), end[part].tolist(), strict=True), part.start):
            while busy and busy[0][0] <= begins:
                heappush(free, heappop(busy)[1])
            lane[at] = number = heappop(free) if free else len(busy)
            heappush(busy, (ends, number))
    return lane


def _parts(count: int) -> Iterator[slice]:
    return (slice(start, start + _EVENTS_AT_ONCE) for start in range(0, count, _EVENTS_AT_ONCE))
