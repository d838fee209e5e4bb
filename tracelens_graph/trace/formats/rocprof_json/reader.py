"""Reads the processes of rocprofv3's JSON. Records are kept as numbers until their process's names are all known."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from tracelens_graph.base.arrays import NONE, Ints
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats.common.events import BLOCK, GRID, Rows, as_rows, per_distinct, take
from tracelens_graph.trace.formats.common.rocprof import RocprofEvents
from tracelens_graph.trace.formats.rocprof_json import records
from tracelens_graph.trace.formats.rocprof_json.pieces import Pieces, Place

_PROCESS = ("rocprofiler-sdk-tool", "")
_GPU_AGENT = 2  # rocprofiler_agent_type_t
_SPAN = ("start", "end", "correlation", "tid", "kind", "operation")
# Each list of `buffer_records`: its type, and the columns of a record's row.
_RECORDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "kernel_dispatch": (list[records.Dispatch], (*_SPAN[:3], "stream", "queue", "agent", "kernel", *GRID, *BLOCK)),
    "memory_copy": (list[records.CopyRecord], (*_SPAN, "stream", "source", "target", "bytes")),
    "hip_api": (list[records.Span], _SPAN),
    "marker_api": (list[records.Span], _SPAN),
}
_TYPES: dict[Place, Any] = {
    ("metadata",): records.Metadata,
    ("agents",): list[records.AgentRecord],
    ("kernel_symbols",): list[records.Symbol],
    ("strings", "buffer_records"): list[records.Names],
    ("strings", "marker_api"): list[records.Message],
    **{("buffer_records", name): kind for name, (kind, _) in _RECORDS.items()},
}


def read(source: ByteSource, diagnostics: Diagnostics) -> Collected:
    events, name = RocprofEvents(), source.path.name
    pieces = Pieces(source.blocks, {(*_PROCESS, *place) for place in _TYPES}, _PROCESS, len(_PROCESS) + 2)
    process = _ProcessReader(events)
    try:
        for place, text in pieces:
            if text is None:
                process.finish()
                process = _ProcessReader(events)
            else:
                process.add(place[len(_PROCESS) :], text)
    except (ValueError, OverflowError, RecursionError) as error:
        raise TraceError(f"{source.path}: this JSON of rocprofv3 is damaged ({error})") from None
    process.finish()
    if not pieces.is_whole:
        diagnostics.add(
            "truncated",
            f"{name} is incomplete: {source.damage or 'its JSON ends early'}. The whole records before that point were "
            "read and the rest is lost, so totals may be too low. Copy or record the trace again.",
        )
    elif source.damage:
        diagnostics.add("repaired", f"{name} was read to its end, but {source.damage}. Copy the trace again.")
    return events.finish(name, diagnostics)


class _ProcessReader:
    def __init__(self, events: RocprofEvents) -> None:
        self._events, self._pid = events, 0
        self._chunks: defaultdict[str, list[Rows]] = defaultdict(list)
        self._node: dict[int, int] = {}  # by an agent's handle
        self._kernel_names: dict[int, str] = {}
        self._operations: list[list[str]] = []
        self._messages: list[Ints] = [np.empty((0, 4), np.int64)]  # a correlation id, then the parsed text

    def add(self, place: Place, text: bytes) -> None:
        items = msgspec.json.decode(text.decode("utf-8", "replace"), type=_TYPES[place], strict=False)
        match place:
            case ("metadata",):
                self._pid = self._pid or items.pid
            case ("agents",):
                for agent in items:
                    self._node[agent.id.handle] = number = len(self._node) if agent.node_id < 0 else agent.node_id
                    self._events.add_agent(number, agent, is_gpu=agent.type == _GPU_AGENT)
            case ("kernel_symbols",):
                for symbol in items:
                    name = symbol.demangled_kernel_name or symbol.formatted_kernel_name or symbol.kernel_name
                    self._kernel_names[symbol.kernel_id] = name
            case ("strings", "buffer_records"):
                self._operations += [names.operations for names in items]
            case ("strings", "marker_api"):
                parsed = self._events.range_texts.parse(message.value for message in items)
                self._messages.append(np.column_stack([np.array([each.key for each in items], np.int64), parsed]))
            case (_, name):
                self._chunks[name].append(as_rows(_RECORDS[name][1], [record.row() for record in items]))

    def finish(self) -> None:
        events = self._events
        for rows in self._taken("kernel_dispatch"):
            names = per_distinct(lambda kernel: self._kernel_names.get(kernel) or f"unknown_{kernel}", rows["kernel"])
            events.add_kernels(names, {**rows, "device": self._nodes(rows["agent"])})
        for rows in self._taken("memory_copy"):
            events.add_copies(
                self._names(rows), {**rows, **{end: self._nodes(rows[end]) for end in ("source", "target")}}
            )
        for rows in self._taken("hip_api"):
            events.add_calls(self._names(rows), rows)
        messages = np.concatenate(self._messages)
        messages = messages[np.argsort(messages[:, 0])]
        ids = np.append(messages[:, 0], np.iinfo(np.int64).max)
        for rows in self._taken("marker_api"):
            at = np.searchsorted(ids, rows["correlation"])
            has_text = (ids[at] == rows["correlation"]) & (at < len(messages))
            events.add_ranges(messages[at[has_text], 1:], take(rows, has_text))

    def _taken(self, name: str) -> Iterator[Rows]:
        """Yield a list's chunks, and free each."""
        while self._chunks[name]:
            rows = self._chunks[name].pop()
            yield {**rows, "pid": np.full(len(rows["start"]), self._pid)}

    def _nodes(self, handles: Ints) -> Ints:
        return per_distinct(lambda handle: self._node.get(handle, NONE), handles).astype(np.int64)

    def _names(self, rows: Rows) -> Any:
        def name(kind: int, operation: int) -> str:
            listed = self._operations[kind] if 0 <= kind < len(self._operations) else []
            return listed[operation] if 0 <= operation < len(listed) else "unknown"

        return per_distinct(name, rows["kind"], rows["operation"])
