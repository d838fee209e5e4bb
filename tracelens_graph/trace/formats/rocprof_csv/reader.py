"""Reads a kernel trace, and the agents, copies, HIP calls and ROCTx ranges in the files with the same prefix."""

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracelens_graph.base.arrays import NONE, Pool
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import counted
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats import namesakes
from tracelens_graph.trace.formats.common.events import BLOCK, GRID, Rows, per_distinct, take
from tracelens_graph.trace.formats.common.rocprof import Agent, RocprofEvents
from tracelens_graph.trace.formats.rocprof_csv import KERNEL_TRACE, is_kernel_trace

_CHUNK_ROWS = 4096
# Our name for a column, and the file's.
_SPAN = {"start": "start_timestamp", "end": "end_timestamp", "correlation": "correlation_id"}
_SIZES = {name: name.replace("block", "workgroup").replace("_", "_size_") for name in (*GRID, *BLOCK)}
_AGENT = re.compile(r"(Agent|CPU|GPU)? ?(\d{1,9})")


def read(source: ByteSource, diagnostics: Diagnostics) -> Collected:
    if not is_kernel_trace(source.head):
        raise TraceError(f"{source.path}: of rocprofv3's CSV files, pass the one that ends in {KERNEL_TRACE}")
    return _RunReader(source, diagnostics).read()


class _RunReader:
    def __init__(self, kernels: ByteSource, diagnostics: Diagnostics) -> None:
        self._kernels, self._diagnostics = kernels, diagnostics
        self._events = RocprofEvents()
        self._processes: Pool[str] = Pool()
        self._agents: dict[str, list[int]] = {"CPU": [], "GPU": []}

    def read(self) -> Collected:
        events = self._events
        self._add_agents()
        numbers = {**_SPAN, **_SIZES, "stream": "stream_id", "queue": "queue_id"}
        for rows in self._chunks(self._kernels, numbers):
            events.add_kernels(rows["kernel_name"], {**rows, "device": self._agent_numbers(rows, "agent_id")})
        for rows in self._beside({**_SPAN, "stream": "stream_id"}, "memory_copy_trace.csv"):
            ends = {"source": "source_agent_id", "target": "destination_agent_id"}
            agents = {end: self._agent_numbers(rows, column) for end, column in ends.items()}
            events.add_copies(_texts(rows, "direction"), {**rows, **agents})
        # `rocpd convert` writes calls and ranges into one file.
        for rows in self._beside(
            {**_SPAN, "tid": "thread_id"}, "hip_api_trace.csv", "marker_api_trace.csv", "regions_trace.csv"
        ):
            calls, ranges = (
                take(rows, _starts_with(rows, "domain", start)) for start in ("HIP_RUNTIME", "MARKER_CORE")
            )
            events.add_calls(_texts(calls, "function"), calls)
            events.add_ranges(events.range_texts.parse(_texts(ranges, "function")), ranges)
        return events.finish(self._kernels.path.name, self._diagnostics)

    def _add_agents(self) -> None:
        numbers = {"number": "logical_node_id", "units": "cu_count", "version": "gfx_target_version"}
        for rows in self._beside(numbers, "agent_info.csv"):
            columns = (
                *(rows[name].tolist() for name in numbers),
                _texts(rows, "product_name"),
                _texts(rows, "agent_type"),
            )
            for number, units, version, product, kind in zip(*columns, strict=True):
                agent = Agent(product_name=product, cu_count=units, gfx_target_version=max(version, 0))
                self._events.add_agent(number, agent, is_gpu=kind == "GPU")
                self._agents.setdefault(kind, []).append(number)

    def _agent_numbers(self, rows: Rows, column: str) -> NDArray[Any]:
        """An agent is written as `2`, from ROCm 7 as `Agent 2`, or as `GPU 0` with `--agent-index type-relative`."""

        def number(text: str) -> int:
            if not (found := _AGENT.fullmatch(text)):
                return NONE
            of_type, index = self._agents.get(found[1], []), int(found[2])
            return of_type[index] if index < len(of_type) else index

        return per_distinct(number, _texts(rows, column)).astype(np.int64)

    def _beside(self, numbers: Mapping[str, str], *endings: str) -> Iterator[Rows]:
        for ending in endings:
            for path in namesakes(self._kernels.path, KERNEL_TRACE, ending)[:1]:
                with ByteSource(path) as source:
                    yield from self._chunks(source, numbers)

    def _chunks(self, source: ByteSource, numbers: Mapping[str, str]) -> Iterator[Rows]:
        """Yield the file's columns as text, by their lower-case names, and `numbers` as integers; -1 where absent."""
        lines, broken = csv.reader(_lines(source)), 0
        try:
            header = [name.strip().lower() for name in next(lines, [])]
            while chunk := list(islice(filter(None, lines), _CHUNK_ROWS)):
                whole = [record for record in chunk if len(record) == len(header)]
                broken += len(chunk) - len(whole)
                texts = dict(zip(header, np.array(whole, object).reshape(-1, len(header)).T, strict=True))
                absent = np.full(len(whole), NONE)
                integers = {ours: _integers(texts.get(theirs, absent)) for ours, theirs in numbers.items()}
                yield {**texts, **integers, "pid": self._pids(texts)}
        except (csv.Error, ValueError, OverflowError) as error:
            hint = "a spreadsheet rounds the times when it saves them, so pass the file as rocprofv3 wrote it"
            raise TraceError(f"{source.path}: cannot read this CSV file ({error}); {hint}") from None
        if broken or source.damage:
            cause = source.damage or f"{counted(broken, 'row')} with too few or too many fields"
            self._diagnostics.add(
                "lost_events", f"{source.path.name} is cut or damaged ({cause}), so totals may be too low."
            )

    def _pids(self, texts: Rows) -> NDArray[Any]:
        """rocprofv3 writes files for each process. `rocpd convert` can join them, and then gives each a `Guid`."""
        return per_distinct(lambda guid: self._processes[guid] + 1, _texts(texts, "guid")).astype(np.int64)


def _lines(source: ByteSource) -> Iterator[str]:
    rest = b""
    for block in source.blocks:
        *lines, rest = (rest + block).splitlines(keepends=True) or [b""]
        yield from (line.decode("utf-8", "replace") for line in lines)
    yield rest.decode("utf-8", "replace")


def _integers(column: NDArray[Any]) -> NDArray[Any]:
    return np.where(column == "", NONE, column).astype(np.int64) if column.dtype == object else column


def _texts(rows: Rows, column: str) -> NDArray[Any]:
    return rows[column] if column in rows else np.full(len(next(iter(rows.values()))), "", object)


def _starts_with(rows: Rows, column: str, start: str) -> NDArray[Any]:
    return per_distinct(lambda text: text.startswith(start), _texts(rows, column)).astype(bool)
