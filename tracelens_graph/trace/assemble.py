"""Turns collected columns into a Trace whose numbering and order do not depend on the file's."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracelens_graph.base.arrays import NONE, Ints, distinct, sort_order
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.text import counted
from tracelens_graph.servers import rank_in_name
from tracelens_graph.trace.collected import Collected, Table
from tracelens_graph.trace.columns import ApiCalls, Geometry, GpuEvents, HostOps, Thread, Trace
from tracelens_graph.trace.ids import match_ids
from tracelens_graph.trace.metadata import distributed
from tracelens_graph.trace.op_pool import OpPool
from tracelens_graph.trace.spans import Spans, nesting_order

_CLOCK_SKEW_NS = 100_000  # between the clock of the ops and that of the API calls
_RANK_LABEL = re.compile(r"\[([^\]]*\d[^\]]*)\]")  # SGLang's merger writes a pid as "[TP00-DP01] 83"
_LAST_NUMBER = re.compile(r"(\d{1,18})\D*$")


def assemble(path: Path, collected: Collected, diagnostics: Diagnostics) -> Trace:
    rank = distributed(collected.metadata, "rank")
    rank = rank_in_name(path.name) if rank is None else rank
    builder = _Builder(collected, rank or 0)
    gpu = builder.gpu(diagnostics)
    builder.fit_calls_into_ops()
    ops, op_pool = builder.ops()
    trace = Trace(
        path=path,
        metadata=collected.metadata,
        rank=rank,
        names=builder.names,
        threads=builder.threads,
        geometries=builder.geometries,
        op_pool=op_pool,
        frames=Spans(**builder.host(Table.FRAME)),
        annotations=Spans(**builder.host(Table.ANNOTATION)),
        ops=ops,
        api=builder.api(),
        gpu=gpu,
    )
    if trace.has_repeated_ids:
        diagnostics.add(
            "repeated_ids",
            f"{path.name} uses correlation ids more than once, so it holds several profiles. Each GPU event is matched "
            "to its launch by time as well. Idle time and steps run across the profiles; report each as its own file.",
        )
    return trace


class _Builder:
    def __init__(self, collected: Collected, rank: int) -> None:
        self._collected = collected
        keys = collected.pools["key"].listed
        self.names, numbers = _sorted_pool([key.name for key in keys] + collected.pools["kernel"].listed)
        self._name, self._launched_kernel = np.split(numbers, [len(keys)])
        rows, self._thread = _sorted_pool([(str(key.pid), str(key.tid)) for key in keys])
        ranks = _ranks_of_labels({_label(pid) for pid, _ in rows} - {""})
        self.threads = [Thread(pid, tid, collected.ranks.get(pid, ranks.get(_label(pid), rank))) for pid, tid in rows]
        pairs, self._geometry = _sorted_pool(collected.pools["geometry"].listed)
        self.geometries = list(map(Geometry._make, pairs))
        self._gpu_kind = np.array([key.kind for key in keys], np.int8)

    def host(self, table: Table, *details: str) -> dict[str, NDArray[Any]]:
        """Return a host table's columns in nesting order. Of two equal spans, the first detail decides the outer."""
        pop = partial(self._collected.pop, table)
        key, start, end = pop("key"), pop("start"), pop("duration")
        np.maximum(end, 0, out=end)
        end += start
        columns = {"name": self._name.take(key), "thread": self._thread.take(key), "start": start, "end": end}
        columns |= {name: pop(name) for name in details}
        del key, start, end
        tie_breaks = [columns[name] for name in (*details[:1], "name")]
        order = nesting_order(columns["thread"], columns["start"], columns["end"], *tie_breaks)
        return {name: columns.pop(name)[order] for name in list(columns)}

    def fit_calls_into_ops(self) -> None:
        """Move each API call that the two clocks put partly or just outside its own op into that op."""
        calls, ops = (partial(self._collected.peek, table) for table in (Table.API, Table.OP))
        serial = self._collected.pop(Table.API, "serial")
        rows = np.flatnonzero(serial > 0)
        owner = match_ids(ops("serial"), ops("start"), serial[rows], calls("start")[rows])[0]
        rows, owner = rows[owner != NONE], owner[owner != NONE]
        begin, start = ops("start")[owner], calls("start")[rows]
        limit, end = begin + ops("duration")[owner], start + calls("duration")[rows]
        out = np.flatnonzero((start < begin) | (end > limit + 1))
        rows, owner, begin, limit, start, end = (column[out] for column in (rows, owner, begin, limit, start, end))
        # Some releases write a call's correlation id as its External id, which can be another op's by chance.
        slack = np.where(serial[rows] == calls("correlation")[rows].view(np.int64), 0, _CLOCK_SKEW_NS)
        fits = (start < limit + slack) & (end > begin - slack) & (limit > begin)
        fits &= self._thread[calls("key")[rows]] == self._thread[ops("key")[owner]]
        start = np.clip(start, begin, limit - 1)
        calls("start")[rows[fits]] = start[fits]
        calls("duration")[rows[fits]] = (np.clip(end, start + 1, limit) - start)[fits]

    def ops(self) -> tuple[HostOps, OpPool]:
        columns = self.host(Table.OP, "serial", "args", "sequence")
        del columns["serial"]
        args = columns.pop("args")
        op, first = distinct(columns["name"], args)
        texts = self._collected.pools["args"].listed
        pairs = zip(columns["name"][first].tolist(), args[first].tolist(), strict=True)
        return HostOps(**columns, op=op), OpPool([(self.names[name], texts[text]) for name, text in pairs])

    def api(self) -> ApiCalls:
        columns = self.host(Table.API, "correlation", "kernel", "geometry", "bytes")
        columns["kernel"] = self._launched_kernel[columns["kernel"]]
        columns["geometry"] = self._geometry[columns["geometry"]]
        return ApiCalls(**columns)

    def gpu(self, diagnostics: Diagnostics) -> GpuEvents:
        pop = partial(self._collected.pop, Table.GPU)
        key = pop("key")
        thread = self._thread[key]
        details = ("start", "duration", "correlation", "device", "stream", "bytes", "graph", "graph_node")
        columns = {name: pop(name) for name in details}
        columns["name"], columns["kind"] = self._name[key], self._gpu_kind[key]
        columns["geometry"] = self._geometry[pop("geometry")]
        columns["rank"] = np.array([known.rank for known in self.threads], np.int32)[thread]
        for name, row_id in (("device", "pid"), ("stream", "tid")):  # a peer copy has no device of its own
            absent = np.flatnonzero(columns[name] < 0)
            of_row = np.array([_last_number(getattr(known, row_id)) for known in self.threads], np.int64)
            columns[name][absent] = of_row[thread[absent]]
        if negative := int((columns["duration"] < 0).sum()):
            message = f"{counted(negative, 'GPU event')} with a negative duration: counted as 0."
            diagnostics.add("bad_timestamps", message)
        np.maximum(columns["duration"], 0, out=columns["duration"])
        by = ("start", "rank", "device", "stream", "correlation", "graph_node", "duration", "name", "geometry")
        order = sort_order(*(columns[name] for name in by))
        return GpuEvents(**{name: _compact(columns.pop(name), order) for name in list(columns)})


def _compact(column: NDArray[Any], order: Ints) -> NDArray[Any]:
    """Return the column in that order. A constant one, as ranks and node ids often are, takes no memory."""
    if len(column) and (column == column[0]).all():
        return np.broadcast_to(column[0], len(column))
    return column[order]


def _sorted_pool(values: list[Any]) -> tuple[list[Any], Ints]:
    pool = sorted(dict.fromkeys(values))  # a file's order is often nearly sorted, and a set's never
    place = dict(zip(pool, range(len(pool)), strict=True))
    return pool, np.fromiter(map(place.__getitem__, values), np.int32)


def _label(pid: str) -> str:
    found = _RANK_LABEL.match(pid)
    return found[1] if found else ""


def _ranks_of_labels(labels: set[str]) -> dict[str, int]:
    """Return each label's rank: its first number if those all differ, else its place when sorted by the last."""
    numbers = {label: [int(digits) for digits in re.findall(r"\d{1,9}", label)] for label in labels}
    if len({found[0] for found in numbers.values()}) == len(labels):
        return {label: found[0] for label, found in numbers.items()}
    return {label: rank for rank, label in enumerate(sorted(labels, key=lambda label: (numbers[label][::-1], label)))}


def _last_number(text: str) -> int:
    found = _LAST_NUMBER.search(text)
    return int(found[1]) if found else 0
