"""What the profiler lost, apart from what the edges of any recording cut off."""

from typing import NamedTuple

import numpy as np

from tracelens_graph.base.arrays import NONE, Bools, Ints, distinct, groups, pick
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.text import counted
from tracelens_graph.graphs.api_calls import GRAPH_LAUNCH, SYNCHRONIZE, has_gpu_events
from tracelens_graph.graphs.linked import Health
from tracelens_graph.graphs.replays.patterns import FoundReplays
from tracelens_graph.trace.columns import KERNEL, Trace

_EDGE_NS = 1_000_000  # the host's and the GPU's recordings do not start and stop at the same instant


class Edges(NamedTuple):
    """Which replays the start or the end of the recording may have cut."""

    at_start: Bools  # the first of its GPU, and launched before the recording began
    at_end: Bools  # no GPU event of its rank follows it


def edges_of(trace: Trace, found: FoundReplays) -> Edges:
    at_end = np.zeros(len(found) + 1, bool)
    for rank in np.unique(trace.gpu.rank[found.first_event]).tolist():
        at_end[found.of_event[len(trace.gpu) - 1 - np.argmax(trace.gpu.rank[::-1] == rank)]] = True
    at_start, unlaunched = np.zeros(len(found), bool), np.flatnonzero(found.launch == NONE)
    first_event = found.first_event[unlaunched]
    at_start[unlaunched[distinct(trace.gpu.rank[first_event], trace.gpu.device[first_event])[1]]] = True
    return Edges(at_start, at_end[:NONE])


def check_health(
    trace: Trace, roles: Ints, capturing: Bools, found: FoundReplays, lost: Ints, edges: Edges, diagnostics: Diagnostics
) -> Health:
    """Counts and reports the lost events. Replays marked in `edges` were cut by the recording, and lost none."""
    if not len(trace.gpu):  # a profile of the host alone
        return Health()
    ran = has_gpu_events(trace)
    # A copy or a fill can be empty, or stay on the host.
    empty = ((roles == KERNEL) | (roles == GRAPH_LAUNCH)) & ~ran & ~capturing
    at_edge = edges.at_start.copy()
    if empty.any() or lost[edges.at_end].any():
        unfinished = _launches_at_edges(trace, roles, ran)
        empty &= ~unfinished
        at_edge |= edges.at_end & pick(unfinished, found.launch, False)
    cut_short = (lost > 0) & ~at_edge
    unlaunched = trace.launch == NONE
    health = Health(
        launches_without_kernels=int(empty.sum()),
        graph_launches_without_kernels=int((roles[empty] == GRAPH_LAUNCH).sum()),
        replays_cut_short=int(cut_short.sum()),
        lost_events=int(lost[cut_short].sum()),
        kernels_without_launches=int(unlaunched.sum()),
    )
    _report(health, int((lost[at_edge] > 0).sum()), diagnostics)
    return health


def _launches_at_edges(trace: Trace, roles: Ints, ran: Bools) -> Bools:
    """The launches whose work may have run before the GPU's recording began, or after it ended."""
    api, gpu = trace.api, trace.gpu
    found = np.zeros(len(api), bool)
    for rank, calls in groups(trace.rank_of(api.thread)):
        own, start = gpu.rank == rank, api.start[calls]
        if not own.any():
            found[calls] = True
            continue
        launched = start[ran[calls]]
        first, last = (launched.min(), launched.max()) if len(launched) else (start.min(), start.min())
        early = (start < first) & (start - start.min() < _EDGE_NS) & (roles[calls] != GRAPH_LAUNCH)
        # What was launched before a wait for the GPU had finished. And a kernel that outlasts the recording is dropped,
        # which hides about as much time as the longest one takes.
        waited = start[roles[calls] == SYNCHRONIZE].max(initial=np.iinfo(np.int64).min)
        busy_until = (gpu.start[own] + gpu.duration[own]).max() + gpu.duration[own].max()
        pending = (start >= last) & (start > waited)
        next_due = start[pending & ((roles[calls] == KERNEL) | (roles[calls] == GRAPH_LAUNCH)) & ~ran[calls]]
        stopped = api.end[calls].max() - max(busy_until, next_due.min() if len(next_due) else 0) < _EDGE_NS
        found[calls] = early | (pending & stopped)
    return found


def _report(health: Health, cut_by_edges: int, diagnostics: Diagnostics) -> None:
    losses = []
    if launches := health.launches_without_kernels:
        graphs = f" ({health.graph_launches_without_kernels:,} of graphs)" * bool(health.graph_launches_without_kernels)
        losses.append(f"{counted(launches, 'launch', 'launches')}{graphs} without GPU events")
    if health.replays_cut_short:
        losses.append(
            f"{counted(health.lost_events, 'event')} missing from {counted(health.replays_cut_short, 'replay')}"
        )
    if losses:
        diagnostics.add(
            "lost_gpu_events",
            f"The profiler lost GPU events: {' and '.join(losses)}. Totals are too low, and idle time is unreliable. "
            "Profile fewer steps, so that the profiler's buffers hold them all.",
        )
    if health.kernels_without_launches and not diagnostics.has("no_api_calls"):
        diagnostics.add(
            "unlaunched_kernels",
            f"{counted(health.kernels_without_launches, 'GPU event')} without a launch in the trace, as happens to "
            "work queued before the recording began: no step is known, and no op outside graphs. To have both, record "
            "host activity too, and synchronize before the profiler starts.",
        )
    if cut_by_edges:
        diagnostics.add(
            "partial_replay",
            f"The start or the end of the recording cuts through {counted(cut_by_edges, 'replay')}, whose other events "
            "count as lost in the graphs table. Synchronize before the profiler starts and stops.",
        )
