"""Where each GPU event came from: its own op, a captured one, or none."""

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Ints, Pool, distinct, pick
from tracelens_graph.graphs.linked import NodeLink, Replays
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.ops import OpSite
from tracelens_graph.trace.owners import find_owners
from tracelens_graph.trace.stacks import CallStack

_UNLINKED = NodeLink(None)
_LINKED = ("capture_link", "capture_backfill")


class Origin(Struct, frozen=True):
    site: OpSite | None = None
    provenance: str = ""  # empty where the op, if there is one, has no shapes
    least_events: int = 1  # a call with fewer has lost some


class Origins(Struct, frozen=True):
    """Columns over the GPU events."""

    origins: list[Origin]
    stacks: list[CallStack]
    origin: Ints
    stack: Ints  # NONE where there are no Python frames
    call: Ints  # shared by the events of one call of an op; NONE where there is no op
    position: Ints  # rises with the order of a call's launches
    node: Ints  # numbered through all graphs; NONE outside them


def find_origins(trace: Trace, replays: Replays) -> Origins:
    origins: Pool[Origin] = Pool()
    stacks: Pool[CallStack] = Pool()
    count = len(trace.gpu)
    found = Origins(
        origins.listed,
        stacks.listed,
        origin=np.full(count, origins[Origin()], np.int32),
        stack=np.full(count, NONE, np.int32),
        call=np.full(count, NONE, np.int64),
        position=np.zeros(count, np.int32),
        node=np.full(count, NONE, np.int32),
    )
    _add_eager(found, trace, np.flatnonzero((replays.of_event == NONE) & (trace.launch != NONE)), origins, stacks)
    _add_replayed(found, replays, len(trace.ops), origins, stacks)
    return found


def _add_eager(found: Origins, trace: Trace, events: Ints, origins: Pool[Origin], stacks: Pool[CallStack]) -> None:
    launches = trace.launch[events]
    owners = find_owners(trace, np.concatenate([launches, _launches_without_kernels(trace)]))
    op_row, site = owners.op_row[: len(events)], owners.site[: len(events)]
    is_cut = np.isin(op_row, owners.op_row[len(events) :]) & (op_row != NONE)
    numbers, first = distinct(site, is_cut)
    listed = []
    for number, cut in zip(site[first].tolist(), is_cut[first].tolist(), strict=True):
        own = owners.sites[number] if number != NONE else None
        listed.append(origins[_origin(own, len(trace.gpu) + 1 if cut else 1, "torch_trace")])
    found.origin[events] = np.array(listed, np.int32)[numbers]
    found.stack[events] = pick(np.array([stacks[s] for s in owners.stacks], np.int32), owners.stack[: len(events)])
    found.call[events] = op_row
    found.position[events] = launches


def _launches_without_kernels(trace: Trace) -> Ints:
    """An op with one of these did only part of its work in this trace."""
    missing = np.isin(trace.api.name, trace.name_numbers("LaunchKernel", "LaunchCooperativeKernel"))
    missing[trace.launch[trace.launch != NONE]] = False
    return np.flatnonzero(missing & (trace.api.parent == NONE))  # a call inside another is the same launch


def _add_replayed(
    found: Origins, replays: Replays, first_call: int, origins: Pool[Origin], stacks: Pool[CallStack]
) -> None:
    events = np.flatnonzero(replays.node_of_event != NONE)
    replay = replays.of_event[events]
    first_node = np.cumsum([0, *(len(graph.nodes) for graph in replays.graphs)])
    node = found.node[events] = first_node[replays.graph[replay]] + replays.node_of_event[events]

    links = [each.link or _UNLINKED for graph in replays.graphs for each in graph.nodes]
    looks: Pool[tuple[OpSite | None, int, int, bool, CallStack | None]] = Pool()
    look = np.array([looks[link.site, link.call_size, link.position, link.exact, link.stack] for link in links], int)
    rows = [
        (*(origins[_origin(site, size, source)] for source in _LINKED), exact, stacks[stack] if stack else NONE, at)
        for site, size, at, exact, stack in looks.listed
    ]
    settled_of, backfilled_of, is_exact, stack_of, position_of = np.array(rows, np.int32).reshape(-1, 5)[look].T
    call_of = np.array([link.call if link.site else NONE for link in links], np.int32)
    owned = np.flatnonzero(call_of != NONE)
    call_of[owned], calls = distinct(np.searchsorted(first_node, owned, "right"), call_of[owned])
    found.origin[events] = np.where(is_exact, settled_of, backfilled_of)[node]
    found.stack[events] = stack_of[node]
    # An event that may be another node has that op and those shapes, but perhaps another module.
    doubtful = np.flatnonzero(replays.backfilled[events])
    doubtful = doubtful[is_exact[node[doubtful]] == 1]
    found.origin[events[doubtful]], found.stack[events[doubtful]] = backfilled_of[node[doubtful]], NONE
    found.position[events] = position_of[node]
    found.call[events] = np.where(
        call_of[node] == NONE, NONE, first_call + replay.astype(np.int64) * len(calls) + call_of[node]
    )


def _origin(site: OpSite | None, call_size: int, source: str) -> Origin:
    return Origin(site, source if site.op.has_tensors else "", call_size) if site else Origin()
