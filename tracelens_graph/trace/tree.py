"""The perf tree: host events nested by time, with each GPU event under the call that launched it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tracelens_graph.base.arrays import NONE, Bools, Ints, microseconds, pick
from tracelens_graph.base.globs import Globs
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.spans import Spans, nesting_order

# Of two host events with equal times, the earlier kind here is the outer one.
KINDS = ("user_annotation", "python_function", "cpu_op", "runtime", "kernel", "gpu_memcpy", "gpu_memset")
_FIRST_GPU_KIND = KINDS.index("kernel")


@dataclass(frozen=True)
class TreeNode:
    """One event of the trace."""

    name: str
    kind: str
    start_us: float
    duration_us: float
    _tree: "PerfTree" = field(repr=False)
    _row: int = field(repr=False)

    @property
    def parent(self) -> "TreeNode | None":
        row = self._tree._parent[self._row]
        return None if row == NONE else self._tree._nodes(np.array([row]))[0]

    @property
    def children(self) -> list["TreeNode"]:
        """The events directly inside this one, in order of time."""
        return self._tree._children(self._row)

    @property
    def ancestors(self) -> list["TreeNode"]:
        """The events around this one, innermost first."""
        found, node = [], self.parent
        while node:
            found.append(node)
            node = node.parent
        return found

    @property
    def gpu_time_us(self) -> float:
        """The summed durations of the GPU events at or under this node."""
        return int(self._tree._gpu_time[self._row]) / 1000

    @property
    def call_stack(self) -> list[str]:
        """The names around it, outermost first. For a linked replayed kernel: the frames, then the ops, at capture."""
        event = self._row - self._tree._host_count
        captured = self._tree._captured_stack(event) if event >= 0 else None
        return captured or [node.name for node in reversed(self.ancestors)]

    @property
    def op_rows(self) -> list[int]:
        """The rows of `report.ops` that hold the GPU events at or under this node, in ascending order."""
        rows = self._tree._op_row[self._tree._subtree(self._row)]
        return [int(row) for row in np.unique(rows[rows != NONE])]


class PerfTree:
    """All the events of a trace, whatever the report is narrowed to."""

    def __init__(self, trace: Trace, captured_stack: Callable[[int], list[str] | None], op_row: Ints) -> None:
        """`op_row` is each GPU event's row of the ops table; NONE for one that the report does not show."""
        parts, gpu = (trace.annotations, trace.frames, trace.ops, trace.api), trace.gpu
        kind = np.repeat(np.arange(len(parts), dtype=np.int8), [len(part) for part in parts])
        columns = ("name", "thread", "start", "end")
        host = Spans(*(np.concatenate([getattr(part, column) for part in parts]) for column in columns))
        order = nesting_order(host.thread, host.start, host.end, kind)
        host = host.take(order)
        api_row = np.argsort(order)[len(order) - len(trace.api) :]

        self._names, self._captured_stack, self._host_count = trace.names, captured_stack, len(host)
        self._name = np.concatenate([host.name, gpu.name])
        self._kind = np.concatenate([kind[order], gpu.kind + _FIRST_GPU_KIND])
        self._start = np.concatenate([host.start, gpu.start])
        self._duration = np.concatenate([host.end - host.start, gpu.duration])
        self._parent = np.concatenate([host.parent, pick(api_row, trace.launch)])
        self._op_row = np.concatenate([np.full(len(host), NONE, np.int32), op_row])

    def __len__(self) -> int:
        return len(self._name)

    @property
    def roots(self) -> list[TreeNode]:
        """The outermost host events, and GPU events whose launch is not in the trace."""
        return self._children(NONE)

    def find(self, pattern: str, *, kind: str | None = None) -> list[TreeNode]:
        """Return the nodes whose name is that text or matches it as a glob, in order of time."""
        globs = Globs([pattern])
        named = np.array([name == pattern or globs.match(name) for name in self._names], bool)
        return self._in_time_order(named[self._name], kind)

    def between(self, start_us: float, end_us: float, *, kind: str | None = None) -> list[TreeNode]:
        """Return what ran at some time from `start_us` up to `end_us`, in order of time."""
        start, end = microseconds(self._start), microseconds(self._start + self._duration)
        return self._in_time_order((start < end_us) & ((end > start_us) | (start == start_us)), kind)

    def of_op_row(self, row: int) -> list[TreeNode]:
        """The GPU events in this row of `report.ops`, in order of time."""
        return self._in_time_order((self._op_row == row) & (self._op_row != NONE), None)

    def _in_time_order(self, chosen: Bools, kind: str | None) -> list[TreeNode]:
        if kind is not None and kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
        rows = np.flatnonzero(chosen if kind is None else chosen & (self._kind == KINDS.index(kind)))
        return self._nodes(rows[np.argsort(self._start[rows], kind="stable")])

    def _nodes(self, rows: Ints) -> list[TreeNode]:
        times = microseconds(self._start[rows]), self._duration[rows] / 1000
        columns = self._name[rows], self._kind[rows], *times, rows
        return [
            TreeNode(self._names[name], KINDS[kind], start, duration, self, row)
            for name, kind, start, duration, row in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _children(self, row: int) -> list[TreeNode]:
        order, parents = self._by_parent
        first, last = np.searchsorted(parents, np.array([row, row + 1], parents.dtype))
        return self._nodes(order[first:last])

    def _subtree(self, row: int) -> Ints:
        """The row and all rows under it, found level by level."""
        order, parents = self._by_parent
        levels = [np.array([row], parents.dtype)]
        while len(level := levels[-1]):
            first, last = np.searchsorted(parents, level), np.searchsorted(parents, level, "right")
            sizes = last - first
            places = np.arange(sizes.sum()) + np.repeat(last - np.cumsum(sizes), sizes)
            levels.append(order[places].astype(parents.dtype))
        return np.concatenate(levels)

    @cached_property
    def _by_parent(self) -> tuple[Ints, Ints]:
        order = np.lexsort((self._start, self._parent))
        return order, self._parent[order]

    @cached_property
    def _gpu_time(self) -> Ints:
        """The GPU time at or under each node. Each round doubles the number of levels that are summed."""
        total, above = np.where(self._kind >= _FIRST_GPU_KIND, self._duration, 0), self._parent.copy()
        active = np.flatnonzero(above != NONE)
        while len(active):
            np.add.at(total, above[active], total[active])
            above[active] = above[above[active]]
            active = active[above[active] != NONE]
        return total
