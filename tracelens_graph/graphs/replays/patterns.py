"""The replays of a trace, and the distinct patterns of GPU events that they show."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from tracelens_graph.base.arrays import NONE, Bools, Hashes, Ints, Pool, distinct, groups, mix, pick, run_starts
from tracelens_graph.graphs.api_calls import GRAPH_LAUNCH
from tracelens_graph.trace.columns import KERNEL, NO_CORRELATION, GpuEvents, Trace

_BLOCK = 1 << 17  # events at a time, which keeps the temporary arrays small
_DEVICE_SHIFT = 40  # bits for the stream, so that one integer holds a device and a stream


class Token(NamedTuple):
    """What identifies a GPU event across replays: its name, launch geometry, kind and bytes."""

    name: int
    geometry: int
    kind: int
    bytes: int


class Pattern(Struct, frozen=True, eq=False, dict=True):
    """The nodes of one replay: by node id where the trace has that, else stream by stream in order of time."""

    token: Ints
    stream: Ints
    start: NDArray[np.float32]  # microseconds after the first
    duration: NDArray[np.float32]
    node_id: Ints | None
    graph_id: int

    def __len__(self) -> int:
        return len(self.token)

    def take(self, rows: Ints) -> "Pattern":
        ids = None if self.node_id is None else self.node_id[rows]
        return Pattern(self.token[rows], self.stream[rows], self.start[rows], self.duration[rows], ids, self.graph_id)

    def joined(self, other: "Pattern") -> "Pattern":
        """These nodes, then the other's."""
        ids = None if self.node_id is None or other.node_id is None else np.append(self.node_id, other.node_id)
        token, stream = np.append(self.token, other.token), np.append(self.stream, other.stream)
        start, duration = np.append(self.start, other.start), np.append(self.duration, other.duration)
        return Pattern(token, stream, start, duration, ids, self.graph_id)

    @cached_property
    def tokens(self) -> frozenset[int]:
        return frozenset(np.flatnonzero(np.bincount(self.token)).tolist())

    @cached_property
    def repeated_tokens(self) -> frozenset[int]:
        return frozenset(np.flatnonzero(np.bincount(self.token) > 1).tolist())

    @cached_property
    def is_forked(self) -> bool:
        return bool((self.stream != self.stream[:1]).any())

    @cached_property
    def lanes(self) -> dict[int, slice]:
        """Each stream's nodes, in the order in which the streams start. Not for a pattern with node ids."""
        bounds = [*run_starts(self.stream).tolist(), len(self)]
        ranges = sorted(pairwise(bounds), key=lambda pair: int(self.start[pair[0]]))
        return {int(self.stream[first]): slice(first, last) for first, last in ranges}


class FoundReplays(Struct, frozen=True):
    launch: Ints  # per replay, in order of time: its row in `trace.api`, or NONE
    first_event: Ints
    size: Ints  # how many events it has, timed or not
    pattern: Ints
    of_event: Ints
    events: Ints  # the timed events, replay by replay, each in the order of its pattern
    bounds: Ints  # of the replays in `events`
    patterns: list[Pattern]
    tokens: list[Token]

    def __len__(self) -> int:
        return len(self.launch)


def find_replays(trace: Trace, roles: Ints) -> FoundReplays:
    gpu = _with_one_memset_name(trace)
    of_event, launch, first_event = _number_replays(trace, roles)
    size = np.bincount(of_event + 1, minlength=len(launch) + 1)[1:]
    # An event whose clock was never read has no place in the order.
    events = np.flatnonzero((of_event != NONE) & gpu.timed).astype(np.int32)
    events = events[np.argsort(of_event[events], kind="stable")]
    bounds = np.searchsorted(of_event[events], np.arange(len(launch) + 1, dtype=np.int32))
    hashes = np.zeros(len(launch), np.uint64)
    for first, last in blocks(bounds):
        hashes[first:last] = _sort_and_hash(
            gpu, events[bounds[first] : bounds[last]], np.diff(bounds[first : last + 1])
        )
    pattern, examples = distinct(hashes)
    patterns, tokens = _patterns(gpu, [events[bounds[replay] : bounds[replay + 1]] for replay in examples.tolist()])
    return FoundReplays(launch, first_event, size, pattern, of_event, events, bounds, patterns, tokens)


def _with_one_memset_name(trace: Trace) -> GpuEvents:
    """In the first replay after it attaches, CUPTI does not know a memset's kind of memory, which is in its name."""
    unknown, known = (trace.name_numbers(f"Memset ({memory})") for memory in ("Unknown", "Device"))
    if not (len(unknown) and len(known)):
        return trace.gpu
    return replace(trace.gpu, name=np.where(trace.gpu.name == unknown[0], np.int32(known[0]), trace.gpu.name))


def _number_replays(trace: Trace, roles: Ints) -> tuple[Ints, Ints, Ints]:
    """Each event's replay, and each replay's launch and first event."""
    calls = len(trace.api)
    key = pick(np.where(roles == GRAPH_LAUNCH, np.arange(calls, dtype=np.int32), np.int32(NONE)), trace.launch)
    orphans, orphan_replay = _replays_without_launch(trace)
    key[orphans] = calls + distinct(orphan_replay)[0]
    first = np.full(calls + len(orphans) + 1, len(key), np.int32)
    np.minimum.at(first, key, np.arange(len(key), dtype=np.int32))
    keys = np.flatnonzero(first[:NONE] < len(key))
    began = np.where(
        keys < calls, pick(trace.api.start, np.where(keys < calls, keys, NONE)), trace.gpu.start[first[keys]]
    )
    keys = keys[np.lexsort((first[keys], began, keys < calls))]
    number = np.full(len(first), NONE, np.int32)
    number[keys] = np.arange(len(keys))
    return number[key], np.where(keys < calls, keys, NONE).astype(np.int32), first[keys]


def _replays_without_launch(trace: Trace) -> tuple[Ints, Ints]:
    """The events of replays whose launch is not in the trace, and a number for the replay of each.

    Such a replay is different kernels with one correlation id, or events with a graph id.
    """
    gpu = trace.gpu
    rows = np.flatnonzero(trace.launch == NONE)
    rows = rows[(gpu.correlation[rows] != NO_CORRELATION) & (gpu.correlation[rows] != 0)]
    call, first = distinct(gpu.rank[rows], gpu.device[rows], gpu.correlation[rows])
    kernels = np.flatnonzero(gpu.kind[rows] == KERNEL)
    named = kernels[distinct(call[kernels], gpu.name[rows[kernels]])[1]]
    is_graph: Bools = (np.bincount(call[named], minlength=len(first)) > 1) | (gpu.graph[rows[first]] > 0)
    return rows[is_graph[call]], call[is_graph[call]]


def blocks(bounds: Ints) -> list[tuple[int, int]]:
    """Ranges of replays with about _BLOCK events each, to bound memory."""
    return list(pairwise([*run_starts(bounds[:-1] // _BLOCK).tolist(), len(bounds) - 1]))


def _streams(gpu: GpuEvents, events: Ints) -> Ints:
    return gpu.stream[events] + (gpu.device[events].astype(np.int64) << _DEVICE_SHIFT)


def _sort_and_hash(gpu: GpuEvents, events: Ints, sizes: Ints) -> Hashes:
    """A hash of each replay. Sorts `events` in place by node id or stream, so that timing does not change it."""
    replay = np.repeat(np.arange(len(sizes)), sizes)
    begin = np.cumsum(sizes) - sizes
    node_id, stream = gpu.graph_node[events], _streams(gpu, events)
    lacking, positive = (np.bincount(replay[rows], minlength=len(sizes)) for rows in (node_id < 0, node_id > 0))
    place = np.where(((lacking == 0) & (positive > 0))[replay], node_id, stream)
    if ((place[1:] < place[:-1]) & (replay[1:] == replay[:-1])).any():
        order = np.lexsort((place, replay))
        events[:], place = events[order], place[order]
    shown = gpu.name[events].astype(np.int64) << 32 | gpu.geometry[events]
    position = np.arange(len(events)) - begin[replay]
    total = np.zeros(len(events) + 1, np.uint64)
    np.cumsum(mix(shown, place, gpu.bytes[events] << 24 ^ position ^ gpu.graph[events] << 44), out=total[1:])
    return np.asarray(total[begin + sizes] - total[begin])


def _patterns(gpu: GpuEvents, examples: list[Ints]) -> tuple[list[Pattern], list[Token]]:
    tokens: Pool[Token] = Pool()
    patterns = []
    bounds = np.cumsum([0, *map(len, examples)])
    for _, members in groups(bounds[:-1] // _BLOCK):
        events = np.concatenate([examples[member] for member in members])
        columns = [column[events] for column in (gpu.name, gpu.geometry, gpu.kind, gpu.bytes)]
        numbers, first = distinct(*columns)
        known = [tokens[Token(*row)] for row in zip(*(column[first].tolist() for column in columns), strict=True)]
        parts = np.split(np.array(known, np.int32)[numbers], bounds[members[1:]] - bounds[members[0]])
        patterns += [_pattern(gpu, examples[member], token) for member, token in zip(members, parts, strict=True)]
    return patterns, tokens.listed


def _pattern(gpu: GpuEvents, events: Ints, token: Ints) -> Pattern:
    start, node_id, stream = gpu.start[events], gpu.graph_node[events], _streams(gpu, events)
    if len(events) and stream.min() == stream.max():
        stream = np.broadcast_to(stream[0], len(events))
    has_ids = len(events) and node_id.min() >= 0 and node_id.max() > 0
    times = np.array([start - start.min(initial=np.iinfo(np.int64).max), gpu.duration[events]], np.float32) / 1000
    return Pattern(
        token, stream, times[0], times[1], node_id if has_ids else None, int(gpu.graph[events].max(initial=NONE))
    )
