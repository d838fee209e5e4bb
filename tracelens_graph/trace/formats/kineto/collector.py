"""Turns chunks of Kineto's events into columns, and keeps nothing else of them."""

import re
import struct
from array import array
from collections import Counter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracelens_graph.base.arrays import NONE, Floats, Ints
from tracelens_graph.trace.collected import Collected, Key, Table
from tracelens_graph.trace.columns import KERNEL, MEMCPY, MEMSET
from tracelens_graph.trace.formats.kineto.records import (
    MALFORMED,
    ApiArgs,
    ExactTime,
    GpuArgs,
    OpArgs,
    RecordDecoder,
)
from tracelens_graph.trace.formats.kineto.scanner import Chunk, Scanner, TakeEvents
from tracelens_graph.trace.formats.kineto.units import Nanoseconds

_GPU_KINDS = {"kernel": KERNEL, "gpu_memcpy": MEMCPY, "memcpy": MEMCPY, "gpu_memset": MEMSET, "memset": MEMSET}
_TABLES = {
    "python_function": Table.FRAME,
    "user_annotation": Table.ANNOTATION,
    **dict.fromkeys(("cpu_op", "operator"), Table.OP),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime"), Table.API),
    **dict.fromkeys(_GPU_KINDS, Table.GPU),
}
# The 2021 format has no category for annotations.
_ANNOTATION_NAMES = ("ProfilerStep#", "execute_context_", "execute_new_", "step[", "tracelens_graph#")
# Where torch drops the inputs of an op made in Python, the recorder writes it as an annotation, with its inputs' names.
_OP_AS_ANNOTATION = re.compile(r"tracelens_op#(.+)\(([^()]*)\)")
_SPAN = "X"  # the `ph` of an event with a duration; flows and instants are not read
_EVENTS_PER_APPEND = 16384
_EXACT_BELOW_US = 2.0**43  # from here on a float no longer tells nanoseconds apart
_MAX_US = 4e15  # so that start + duration fits 64 bits


class _Headers(dict[tuple[Any, ...], int]):
    """Numbers each distinct (cat, name, pid, tid), and notes the table and the key of its events."""

    def __init__(self, collected: Collected) -> None:
        self._keys = collected.pools["key"]
        self.table, self.key = array("b"), array("i")
        self.argument_names: dict[int, str] = {}  # of the ops that are written as annotations
        # For each name, the cat, pid, tid and number of its last event. Comparing those is faster than hashing them.
        self.latest: dict[str, tuple[str, int | str, int | str, int]] = {}

    def __missing__(self, header: tuple[Any, ...]) -> int:
        cat, name, pid, tid = header
        table = _TABLES.get(cat.lower(), NONE)
        if table == Table.ANNOTATION and (op := _OP_AS_ANNOTATION.fullmatch(name)):
            table, name, self.argument_names[len(self)] = Table.OP, op[1], op[2]
        is_mark = name.startswith(_ANNOTATION_NAMES) or (name.startswith("execute_") and "_context_" in name)
        self.table.append(Table.ANNOTATION if table == Table.OP and is_mark else table)
        self.key.append(0 if table == NONE else self._keys[Key(name, pid, tid, _GPU_KINDS.get(cat.lower(), KERNEL))])
        self[header] = number = len(self)
        return number


class _EventFields:
    """The fields of the events of several chunks. Chunks are small to fit the CPU's cache, and NumPy wants more."""

    def __init__(self) -> None:
        self.header: list[int] = []
        self.ts: list[int | float] = []
        self.dur: list[float] = []
        self.args: list[msgspec.Raw] = []
        self.texts: list[tuple[bytes, int]] = []  # each chunk's, with its number of spans

    def take(self, chunk: Chunk, headers: _Headers) -> None:
        """Move the chunk's spans into the batch. The next chunk then reuses the events' memory."""
        header, ts, dur, args, before = self.header, self.ts, self.dur, self.args, len(self.header)
        latest = headers.latest
        for event in chunk.events:
            if event.ph == _SPAN:
                last = latest.get(event.name)
                if last is None or last[0] != event.cat or last[1] != event.pid or last[2] != event.tid:
                    number = headers[event.cat, event.name, event.pid, event.tid]
                    last = latest[event.name] = (event.cat, event.pid, event.tid, number)
                header.append(last[3])
                ts.append(event.ts)
                dur.append(event.dur)
                args.append(event.args)
        self.texts.append((chunk.text, len(header) - before))
        chunk.events.clear()


class Collector:
    def __init__(self, in_ns: Nanoseconds) -> None:
        self.collected = Collected()
        # repaired: events. huge_starts: too large for microseconds, but not for nanoseconds.
        # typed, untyped: chunks with and without a `ph`.
        self.counts: Counter[str] = Counter()
        self.in_ns = in_ns
        self._headers = _Headers(self.collected)
        self._op, self._api, self._gpu = RecordDecoder(OpArgs), RecordDecoder(ApiArgs), RecordDecoder(GpuArgs)
        self._encode = msgspec.json.Encoder().encode

    def add_all(self, scanner: Scanner, take_events: TakeEvents | None = None) -> None:
        """Add the scanner's events, and count what they show."""
        batch = _EventFields()
        for chunk in scanner.chunks(take_events):
            self.counts["typed" if any(event.ph for event in chunk.events) else "untyped"] += 1
            batch.take(chunk, self._headers)
            if len(batch.header) >= _EVENTS_PER_APPEND:
                self._add(batch)
                batch = _EventFields()
        if batch.header:
            self._add(batch)
        self.counts["repaired"] += scanner.repaired
        for decoder in (self._op, self._api, self._gpu):
            self.counts["repaired"] += decoder.repaired
            decoder.repaired = 0

    def _add(self, batch: _EventFields) -> None:
        headers, header = self._headers, _integers(batch.header)
        table_of, key = np.frombuffer(headers.table, np.int8)[header], np.frombuffer(headers.key, np.int32)[header]
        start = _as_written(batch.ts) if self.in_ns.ts else _starts(batch)
        duration = _as_written(batch.dur) if self.in_ns.dur else _nanoseconds(_floats(batch.dur))
        dropped = np.flatnonzero((start == 0) & (table_of != NONE)).tolist()
        self.counts["huge_starts"] += sum(_MAX_US <= batch.ts[row] < 1000 * _MAX_US for row in dropped)
        for table in Table:
            if len(rows := np.flatnonzero(table_of == table.value)):
                details = self._details(table, batch.args, rows, header)
                self.collected.append(table, key=key[rows], start=start[rows], duration=duration[rows], **details)

    def _details(self, table: Table, args: list[msgspec.Raw], rows: Ints, header: Ints) -> dict[str, NDArray[Any]]:
        if table in (Table.FRAME, Table.ANNOTATION):
            return {}
        texts = [args[row] for row in rows.tolist()]
        if table == Table.OP:
            return self._op_details(texts, header[rows])
        return self._api_details(texts) if table == Table.API else self._gpu_details(texts)

    def _op_details(self, texts: list[msgspec.Raw], header: Ints) -> dict[str, NDArray[Any]]:
        records = self._op.all(texts)
        if names := self._headers.argument_names:
            for record, number in zip(records, header.tolist(), strict=True):
                record.argument_names = names.get(number) or record.argument_names
        serial = _integers([record.serial for record in records])
        sequence = _integers([record.sequence for record in records])
        for record in records:
            record.serial, record.sequence = 0, -1
        args = self.collected.numbers("args", map(self._encode, records))
        return {"serial": serial, "sequence": sequence, "args": args}

    def _api_details(self, texts: list[msgspec.Raw]) -> dict[str, NDArray[Any]]:
        records = self._api.all(texts)
        kernel = self.collected.numbers("kernel", [record.kernel for record in records])
        serial = _integers([record.serial for record in records])
        return {"kernel": kernel, "serial": serial, **self._launch_details(records)}

    def _gpu_details(self, texts: list[msgspec.Raw]) -> dict[str, NDArray[Any]]:
        records = self._gpu.all(texts)
        return {
            "device": _integers([record.device for record in records]),
            "stream": _integers([record.stream for record in records]),
            "graph": _integers([record.graph for record in records]),
            "graph_node": _integers([record.graph_node for record in records]),
            **self._launch_details(records),
        }

    def _launch_details(self, records: list[ApiArgs] | list[GpuArgs]) -> dict[str, NDArray[Any]]:
        geometries = self.collected.pools["geometry"]
        return {
            "correlation": _integers([record.correlation for record in records]),
            "bytes": _integers([record.bytes for record in records]),
            "geometry": _integers([geometries[record.grid, record.block] for record in records]),
        }


def _integers(values: list[int]) -> Ints:
    """Return the values as int64. Larger ones wrap around, so that a uint64 column gets an unsigned id whole."""
    try:
        return np.frombuffer(struct.Struct(f"{len(values)}q").pack(*values), np.int64)  # twice as fast as np.array
    except struct.error:
        return np.array([value % 2**64 for value in values], np.uint64).view(np.int64)


def _floats(values: list[Any]) -> Floats:
    """Return the times as floats. An impossible time becomes 0, as the profiler writes one that it could not read."""
    try:
        floats = np.frombuffer(struct.Struct(f"{len(values)}d").pack(*values), np.float64)
    except (struct.error, OverflowError):
        floats = np.array([value if abs(value) < _MAX_US else 0 for value in values], np.float64)
    return np.where(np.abs(floats) < _MAX_US, floats, 0)


def _as_written(times: list[Any]) -> Ints:
    return _integers([round(time) if abs(time) < 1000 * _MAX_US else 0 for time in times])


def _nanoseconds(times: Floats) -> Ints:
    whole = np.floor(times)
    return np.asarray(whole.astype(np.int64) * 1000 + np.rint((times - whole) * 1000).astype(np.int64))


def _starts(batch: _EventFields) -> Ints:
    times = _floats(batch.ts)
    starts = _nanoseconds(times)
    if times.max() >= _EXACT_BELOW_US and float in set(map(type, batch.ts)):
        digits = [time for text, count in batch.texts for time in _written_digits(text, count)]
        for row in np.flatnonzero(times >= _EXACT_BELOW_US).tolist():
            starts[row] = round(digits[row] * 1000) if digits[row] else starts[row]
    return starts


def _written_digits(text: bytes, count: int) -> list[Any]:
    try:
        return [time.ts for time in msgspec.json.decode(text, type=list[ExactTime], strict=False) if time.ph == _SPAN]
    except MALFORMED:
        return [None] * count
