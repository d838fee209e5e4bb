"""The graphs whose capture a trace recorded."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Bools, Ints, Pool, distinct, groups, mix, pick, places_among_equals
from tracelens_graph.classify import Role, name_facts
from tracelens_graph.graphs.annotations import annotations_over
from tracelens_graph.graphs.api_calls import BEGIN_CAPTURE, END_CAPTURE, WAIT, has_gpu_events
from tracelens_graph.graphs.linked import NodeLink
from tracelens_graph.servers import CaptureLabel, read_capture_mark
from tracelens_graph.servers.recorder import is_graph_mark
from tracelens_graph.trace.columns import KERNEL, MEMSET, Geometry, Trace
from tracelens_graph.trace.ops import Op
from tracelens_graph.trace.owners import find_owners
from tracelens_graph.trace.spans import Spans
from tracelens_graph.trace.stacks import CallStack

_MAX_WARM_UP = 200_000  # launches; a trace that also holds a long eager run would only cost time


class Launch(Struct, frozen=True, cache_hash=True):
    """All that is known about the GPU event of a captured launch."""

    kind: int  # KERNEL, MEMCPY or MEMSET
    api: str
    op: Op | None
    position: int  # among the launches of the op's call
    call_size: int
    caller: str  # for a launch without an op: the Python function that made it
    kernel: str  # only ROCm records it; else empty
    geometry: Geometry  # likewise
    warm_up: frozenset[tuple[str, Geometry]]  # the kernels that the same launch ran before the capture

    @property
    def is_gemm(self) -> bool:
        return self.op is not None and name_facts(self.op.name.rpartition("::")[2]).role is Role.GEMM


class Program(Struct, frozen=True, cache_hash=True, dict=True):
    """The launches of a captured graph. Equal graphs, such as the pieces of repeated layers, share one program."""

    launches: tuple[Launch, ...]  # distinct
    order: tuple[int, ...]  # per node: into `launches`
    waits: frozenset[int]  # the nodes before which one stream waited for another

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def counts(self) -> Counter[int]:
        return Counter(self.order)

    @cached_property
    def ops(self) -> tuple[Op | None, ...]:
        return tuple(self.launches[launch].op for launch in self.order)

    @cached_property
    def may_be_reordered(self) -> bool:
        """Whether it has branches, which can run in any order, and kernel names to find their launches by."""
        return bool(self.waits) and all(launch.kernel or launch.warm_up or launch.kind for launch in self.launches)

    @cached_property
    def has_gemm(self) -> bool:
        return any(launch.is_gemm for launch in self.launches)

    @cached_property
    def tokens(self) -> int | None:
        """The batch that the shapes show: the rows that most GEMMs have in an operand, as their weights differ.

        A graph without GEMMs gives the commonest rows of its ops' first operands.
        """
        in_gemms, first_in_op = Counter[int](), Counter[int]()
        for number, nodes in self.counts.items():
            launch = self.launches[number]
            shapes = [arg.dims for arg in launch.op.args if len(arg.dims) > 1] if launch.op else []
            first_in_op.update({dims[0]: nodes for dims in shapes[:1]})
            in_gemms.update({dims[0]: nodes for dims in shapes if len(dims) == 2 and launch.is_gemm})
        return max(in_gemms or first_in_op, key=lambda rows: (in_gemms[rows], first_in_op[rows]), default=None)


class CapturedGraph(Struct, frozen=True, eq=False):
    name: str  # as a user would find it
    program: Program
    links: tuple[NodeLink, ...]  # per node
    rank: int | None
    label: CaptureLabel | None
    mark: str | None
    series: tuple[str, int] | None  # shared by the graphs under one annotation: the pieces of one forward pass
    in_trace: bool = False  # the trace of the replays holds it

    @property
    def tokens(self) -> int | None:
        """The padded batch in tokens: the annotation's where that counts tokens, else what the shapes show."""
        return (self.label and self.label.tokens) or self.program.tokens


class Windows(NamedTuple):
    """The stretches of time in which a stream was being captured."""

    spans: Spans
    calls: list[Ints]  # per window: the API calls of its process, in order of time
    inside: Bools  # per API call; also in a capture whose beginning or end was not recorded
    cut: int  # how many of those there are


def capture_windows(trace: Trace, roles: Ints) -> Windows:
    api = trace.api
    edges = np.flatnonzero((roles == BEGIN_CAPTURE) | (roles == END_CAPTURE))
    pairs, cut = _pair_edges(api.thread[edges].tolist(), edges.tolist(), roles)
    pairs.sort(key=lambda pair: int(api.start[pair[0]]))
    begin, end = np.array(pairs, np.int64).reshape(-1, 2).T
    spans = Spans(api.name[begin], api.thread[begin], api.start[begin], api.end[end])
    inside, calls = np.zeros(len(api), bool), [np.empty(0, np.int64)] * len(pairs)
    pids: Pool[str] = Pool()
    process = np.array([pids[thread.pid] for thread in trace.threads], np.int32)
    for number, windows in groups(process[spans.thread]):
        rows = np.flatnonzero(process[api.thread] == number)
        rows = rows[np.argsort(api.start[rows], kind="stable")]
        start, stop = spans.start[windows], spans.end[windows]
        # Where two threads capture at once, a launch can only be given to its own thread's graph.
        shared = np.append(start[1:] < stop[:-1], False)
        shared[1:] |= start[1:] < np.maximum.accumulate(stop)[:-1]
        for window, (first, last), crowded in zip(
            windows, np.searchsorted(api.start[rows], [start, stop]).T, shared, strict=True
        ):
            found = rows[first:last]
            inside[found] = True
            calls[window] = found[api.thread[found] == spans.thread[window]] if crowded else found
    for row in cut:
        side = api.start >= api.start[row] if roles[row] == BEGIN_CAPTURE else api.start <= api.start[row]
        inside |= side & (process[api.thread] == process[api.thread[row]])
    return Windows(spans, calls, inside, len(cut))


def _pair_edges(threads: list[int], rows: list[int], roles: Ints) -> tuple[list[tuple[int, int]], list[int]]:
    """Each capture's begin and end call, and the calls whose partner is missing."""
    pairs, cut = [], []
    begun: dict[int, int] = {}
    for thread, row in zip(threads, rows, strict=True):
        earlier = begun.pop(thread, None)
        if roles[row] == BEGIN_CAPTURE:
            begun[thread] = row
            cut += [] if earlier is None else [earlier]
        elif earlier is None:
            cut.append(row)
        else:
            pairs.append((earlier, row))
    return pairs, [*cut, *begun.values()]


def captured_graphs(trace: Trace, roles: Ints, windows: Windows) -> list[CapturedGraph]:
    """The graphs captured in these windows, in order of time. A launch that really ran in one is not a node."""
    if not windows.calls:
        return []
    ran = has_gpu_events(trace)
    is_node = (roles <= MEMSET) & ~ran
    nodes = [calls[is_node[calls]] for calls in windows.calls]
    reader = _LaunchReader(trace, roles, nodes, _warm_up_rows(trace, roles, ran, nodes))
    names = trace.annotations.name
    marks = pick(names, annotations_over(trace, is_graph_mark, windows.spans)).tolist()
    labelled = annotations_over(trace, read_capture_mark, windows.spans)
    is_merged = len({thread.rank for thread in trace.threads}) > 1
    graphs = []
    for number, (calls, row, mark) in enumerate(zip(windows.calls, labelled.tolist(), marks, strict=True)):
        if not len(nodes[number]):
            continue
        annotation = "" if row == NONE else trace.names[names[row]]
        waits = np.cumsum(is_node[calls])[roles[calls] == WAIT]
        program, links = reader.graph(number, frozenset(waits.tolist()))
        place = f" #{number + 1}" * (len(nodes) > 1) + f" ({annotation})" * bool(annotation)
        rank = trace.threads[windows.spans.thread[number]].rank if is_merged else trace.rank
        label = read_capture_mark(annotation)
        series = (str(trace.path), row) if annotation else None
        token = None if mark == NONE else trace.names[mark]
        graphs.append(CapturedGraph(trace.path.name + place, program, links, rank, label, token, series))
    return graphs


def _warm_up_rows(trace: Trace, roles: Ints, ran: Bools, nodes: list[Ints]) -> Ints:
    """The launches of warm-up runs, which show the kernels of each op. None if the capture itself names them."""
    api, captured = trace.api, np.concatenate(nodes)
    if all(trace.names[name] for name in np.unique(api.kernel[captured[roles[captured] == KERNEL]]).tolist()):
        return np.empty(0, np.int64)
    rows = np.flatnonzero((roles <= MEMSET) & (api.start < api.start[captured].max()))
    rows = rows[~np.isin(rows, captured)]
    return rows[np.argsort(api.start[rows], kind="stable")][-_MAX_WARM_UP:] if ran[rows].any() else rows[:0]


class _LaunchReader:
    """Describes the launches of all graphs of a file and of its warm-up, with one search for their ops."""

    def __init__(self, trace: Trace, roles: Ints, nodes: list[Ints], warm_up: Ints) -> None:
        self._trace, api = trace, trace.api
        rows, sizes = np.concatenate([*nodes, warm_up]), [*map(len, nodes), len(warm_up)]
        self._bounds = np.cumsum([0, *sizes]).tolist()
        self._owners = owners = find_owners(trace, rows)
        self._sites, self._stacks = [*owners.sites, None], [*owners.stacks, None]
        ops: Pool[Op] = Pool()
        op = pick(np.array([ops[site.op] for site in owners.sites], np.int32), owners.site)
        callers: Pool[str] = Pool()
        caller = np.array([*(callers[_function_of(stack)] for stack in owners.stacks), callers[""]], np.int32)
        caller = caller[np.where(owners.site == NONE, owners.stack, NONE)]
        self._ops, self._callers = [*ops.listed, None], callers.listed

        own_call = np.where(owners.op_row == NONE, -1 - np.arange(len(rows)), owners.op_row)
        self._call = distinct(np.repeat(np.arange(len(sizes)), sizes), own_call)[0]
        self._position, self._call_size = places_among_equals(self._call), np.bincount(self._call)[self._call]
        self._keys = np.array([roles[rows], api.name[rows], op, self._position, self._call_size], np.int32)
        self._details = np.array([caller, api.kernel[rows], api.geometry[rows]], np.int32)
        self._look = mix(*self._keys, *self._details)
        self._programs: dict[Program, Program] = {}
        self._warm_up = self._seen_in_warm_up(warm_up)

    def graph(self, number: int, waits: frozenset[int]) -> tuple[Program, tuple[NodeLink, ...]]:
        part = slice(*self._bounds[number : number + 2])
        order, first = distinct(self._look[part])
        keys, details = (columns[:, part.start + first].T.tolist() for columns in (self._keys, self._details))
        launches = tuple(self._launch(_Key(*key), *own) for key, own in zip(keys, details, strict=True))
        program = Program(launches, tuple(order.tolist()), waits)
        sites = map(self._sites.__getitem__, self._owners.site[part].tolist())
        stacks = map(self._stacks.__getitem__, self._owners.stack[part].tolist())
        calls = (self._call[part] - self._call[part.start], self._position[part], self._call_size[part])
        links = tuple(map(NodeLink, sites, stacks, *(column.tolist() for column in calls)))
        return self._programs.setdefault(program, program), links

    def _launch(self, key: "_Key", caller: int, kernel: int, geometry: int) -> Launch:
        names, op = self._trace.names, self._ops[key.op]
        shown = names[kernel], self._trace.geometries[geometry], frozenset(self._warm_up.get(key, ()))
        return Launch(key.kind, names[key.api], op, key.position, key.call_size, self._callers[caller], *shown)

    def _seen_in_warm_up(self, rows: Ints) -> dict["_Key", set[tuple[str, Geometry]]]:
        """The kernels that each launch ran in the warm-up. Ops without shapes are left out, as theirs may vary."""
        trace, seen = self._trace, defaultdict(set)
        if len(rows):
            event_of = np.full(len(trace.api) + 1, NONE, np.int64)
            event_of[trace.launch] = np.arange(len(trace.gpu))
            shown = [pick(column, event_of[rows]) for column in (trace.gpu.name, trace.gpu.geometry)]
            columns = np.vstack([*shown, self._keys[:, -len(rows) :]])
            for name, geometry, *fields in columns[:, distinct(*columns)[1]].T.tolist():
                key = _Key(*fields)
                if name != NONE and key.kind == KERNEL and (op := self._ops[key.op]) and op.has_tensors:
                    seen[key].add((trace.names[name], trace.geometries[geometry]))
        return seen


def _function_of(stack: CallStack) -> str:
    return (stack.call_site or "").rpartition(": ")[2]


class _Key(NamedTuple):
    """What a captured launch shares with its warm-up."""

    kind: int
    api: int
    op: int
    position: int
    call_size: int
