"""Appends batches of events to growing columns, and keeps nothing else of them."""

import struct
from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracelens_graph.base.arrays import Floats, Ints, Pool
from tracelens_graph.trace.records import MALFORMED, ApiArgs, Event, ExactTime, GpuArgs, OpArgs, RecordDecoder
from tracelens_graph.trace.scanner import Batch

IGNORED, FRAME, ANNOTATION, OP, API, GPU = range(6)
GPU_CATEGORIES = {"kernel": 0, "gpu_memcpy": 1, "memcpy": 1, "gpu_memset": 2, "memset": 2}
_TABLES = {
    "python_function": FRAME,
    "user_annotation": ANNOTATION,
    **dict.fromkeys(("cpu_op", "operator"), OP),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime"), API),
    **dict.fromkeys(GPU_CATEGORIES, GPU),
}
# The 2021 format has no category for annotations.
_ANNOTATION_NAMES = ("ProfilerStep#", "execute_context_", "execute_new_", "step[", "tracelens_graph#")
_EXACT_BELOW_US = 2.0**43  # from here on a float no longer tells nanoseconds apart
_MAX_US = 4e15  # so that start + duration fits 64 bits


class Key(NamedTuple):
    ph: str
    cat: str
    name: str
    pid: int | str
    tid: int | str


class _Keys(Pool[tuple[Any, ...]]):
    """Also notes the table of each key."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = array("b")

    def __missing__(self, key: tuple[Any, ...]) -> int:
        ph, cat, name, *_ = key
        table = _TABLES.get(cat.lower(), IGNORED) if ph == "X" else IGNORED
        if table == OP and (
            name.startswith(_ANNOTATION_NAMES) or (name.startswith("execute_") and "_context_" in name)
        ):
            table = ANNOTATION
        self.tables.append(table)
        return super().__missing__(key)


class Columns:
    """Columns that grow in place, so that the end of the reading needs no second copy of them."""

    def __init__(self, **dtypes: Any) -> None:
        dtypes |= {"key": np.int32, "start": np.int64, "duration": np.int64}
        self._dtypes = {name: np.dtype(dtype) for name, dtype in dtypes.items()}
        self._data = {name: bytearray() for name in self._dtypes}

    @property
    def names(self) -> list[str]:
        return list(self._data)

    def extend(self, **columns: NDArray[Any]) -> None:
        for name, values in columns.items():
            self._data[name] += values.astype(self._dtypes[name], copy=False).data

    def pop(self, name: str) -> NDArray[Any]:
        return np.frombuffer(self._data.pop(name), self._dtypes[name])


class Collected:
    """The columns, and the pools that some of them are numbers into."""

    def __init__(self) -> None:
        self.keys = _Keys()
        self.geometries: Pool[tuple[Any, ...]] = Pool()
        self.launched_kernels: Pool[str] = Pool()
        self.op_args: Pool[bytes] = Pool()
        launch = {"correlation": np.uint64, "geometry": np.int32, "bytes": np.int64}
        self.tables = {
            FRAME: Columns(),
            ANNOTATION: Columns(),
            OP: Columns(serial=np.int64, args=np.int32),
            API: Columns(kernel=np.int32, **launch),
            GPU: Columns(device=np.int32, stream=np.int64, graph=np.int64, graph_node=np.int64, **launch),
        }

    def absorb(self, other: "Collected") -> None:
        """Appends the other's rows, and empties it."""
        renumber = {name: _numbers(pool, other._pools()[name].listed) for name, pool in self._pools().items()}
        for number, columns in other.tables.items():
            for name in columns.names:
                values = columns.pop(name)
                self.tables[number].extend(**{name: renumber[name][values] if name in renumber else values})

    def _pools(self) -> dict[str, Pool[Any]]:
        return {"key": self.keys, "geometry": self.geometries, "kernel": self.launched_kernels, "args": self.op_args}


class Collector:
    def __init__(self) -> None:
        self.collected = Collected()
        self._details = {OP: self._op_details, API: self._api_details, GPU: self._gpu_details}
        self._op, self._api, self._gpu = RecordDecoder(OpArgs), RecordDecoder(ApiArgs), RecordDecoder(GpuArgs)
        self._encode = msgspec.json.Encoder().encode

    @property
    def repaired(self) -> int:
        return self._op.repaired + self._api.repaired + self._gpu.repaired

    def add(self, batches: list[Batch]) -> None:
        events = [event for batch in batches for event in batch.events] if batches[1:] else batches[0].events
        keys = self.collected.keys
        key = _integers([keys[event.ph, event.cat, event.name, event.pid, event.tid] for event in events])
        table = np.frombuffer(keys.tables, np.int8)[key]
        start, duration = _starts(events, batches), _nanoseconds(_floats([event.dur for event in events]))
        for number, columns in self.collected.tables.items():
            if len(rows := np.flatnonzero(table == number)):
                columns.extend(key=key[rows], start=start[rows], duration=duration[rows])
                if details := self._details.get(number):
                    columns.extend(**details([events[row].args for row in rows.tolist()]))

    def _op_details(self, texts: list[msgspec.Raw]) -> dict[str, NDArray[Any]]:
        records = self._op.all(texts)
        serial = _integers([record.serial for record in records])
        for record in records:
            record.serial = 0
        return {"serial": serial, "args": _numbers(self.collected.op_args, map(self._encode, records))}

    def _api_details(self, texts: list[msgspec.Raw]) -> dict[str, NDArray[Any]]:
        records = self._api.all(texts)
        kernel = _numbers(self.collected.launched_kernels, [record.kernel for record in records])
        return {"kernel": kernel, **self._launch_details(records)}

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
        geometries = self.collected.geometries
        return {
            "correlation": _integers([record.correlation for record in records]),
            "bytes": _integers([record.bytes for record in records]),
            "geometry": _integers([geometries[record.grid, record.block] for record in records]),
        }


def _numbers(pool: Pool[Any], keys: Iterable[Any]) -> Ints:
    return np.fromiter(map(pool.__getitem__, keys), np.int32)


def _integers(values: list[int]) -> Ints:
    """As 64 bits each: an unsigned id comes back whole when the column is read as unsigned."""
    try:
        return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)  # twice as fast as np.array
    except struct.error:
        return np.array([value % 2**64 for value in values], np.uint64).view(np.int64)


def _floats(values: list[Any]) -> Floats:
    """Times that no clock gives count as 0, like the ones that the profiler could not read."""
    try:
        floats = np.frombuffer(struct.pack(f"{len(values)}d", *values), np.float64)
    except (struct.error, OverflowError):
        floats = np.array([value if abs(value) < _MAX_US else 0 for value in values], np.float64)
    return np.where(np.abs(floats) < _MAX_US, floats, 0)


def _nanoseconds(times: Floats) -> Ints:
    whole = np.floor(times)
    return np.asarray(whole.astype(np.int64) * 1000 + np.rint((times - whole) * 1000).astype(np.int64))


def _starts(events: list[Event], batches: list[Batch]) -> Ints:
    written = [event.ts for event in events]
    times = _floats(written)
    starts = _nanoseconds(times)
    if times.max() >= _EXACT_BELOW_US and float in set(map(type, written)):
        digits = [time for batch in batches for time in _written_digits(batch)]
        for row in np.flatnonzero(times >= _EXACT_BELOW_US).tolist():
            starts[row] = round(digits[row] * 1000) if digits[row] else starts[row]
    return starts


def _written_digits(batch: Batch) -> list[Any]:
    try:
        return [time.ts for time in msgspec.json.decode(batch.text, type=list[ExactTime], strict=False)]
    except MALFORMED:
        return [None] * len(batch.events)
