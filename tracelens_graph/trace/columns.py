"""A trace in memory: columns over pools of names, ops and launch geometries."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Bools, Hashes, Ints, groups, pick
from tracelens_graph.trace.cuts import Cuts
from tracelens_graph.trace.launching import Linkable, match_launches
from tracelens_graph.trace.op_pool import OpPool
from tracelens_graph.trace.spans import Spans

KERNEL, MEMCPY, MEMSET = range(3)
NO_CORRELATION = np.uint64(2**64 - 1)


class Geometry(NamedTuple):
    """A launch's grid and block; empty where the trace does not say."""

    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()


class Thread(NamedTuple):
    pid: str
    tid: str
    rank: int


class HostOps(Spans, frozen=True):
    op: Ints  # into `Trace.op_pool`
    sequence: Ints  # autograd's number, which a forward op shares with its backward node; -1 where there is none


class ApiCalls(Spans, frozen=True):
    """Calls of the runtime and the driver. Only ROCm's launches name a kernel, a geometry or a size."""

    correlation: Hashes
    kernel: Ints  # into `Trace.names`; the name is empty where there is none
    geometry: Ints
    bytes: Ints  # -1 where unknown


class GpuEvents(Struct, frozen=True):
    """Kernels, memcpys and memsets in order of their start. Times are nanoseconds; -1 stands for unknown."""

    name: Ints
    kind: Ints  # KERNEL, MEMCPY or MEMSET
    rank: Ints
    device: Ints
    stream: Ints
    start: Ints
    duration: Ints
    correlation: Hashes
    geometry: Ints
    bytes: Ints
    graph: Ints  # CUPTI's `graph id`
    graph_node: Ints  # CUPTI's `graph node id`

    def __len__(self) -> int:
        return len(self.start)

    @property
    def timed(self) -> Bools:
        """Which events have a start time. The profiler writes 0 when it has none."""
        return np.asarray(self.start != 0)


@dataclass(frozen=True)
class Trace:
    path: Path
    metadata: dict[str, Any]  # the top-level keys other than the events
    rank: int | None  # of the file, where it or its name says
    names: list[str]  # sorted, so that no result depends on the order of the events in the file
    threads: list[Thread]
    geometries: list[Geometry]
    op_pool: OpPool
    frames: Spans  # Python frames
    annotations: Spans
    ops: HostOps
    api: ApiCalls
    gpu: GpuEvents
    cuts: Cuts = field(default_factory=Cuts)  # the time of the recorder's own work, which is left out

    def rank_of(self, thread: Ints) -> Ints:
        return np.array([known.rank for known in self.threads], np.int32)[thread]

    def name_numbers(self, *parts: str) -> Ints:
        """Return the names that contain any of these texts."""
        return np.flatnonzero(np.any([[part in name for name in self.names] for part in parts], axis=0))

    @cached_property
    def gpu_names(self) -> dict[int, str]:
        """The names that GPU events have, by their numbers."""
        return {number: self.names[number] for number in np.flatnonzero(np.bincount(self.gpu.name)).tolist()}

    @property
    def launch(self) -> Ints:
        """For each GPU event, the API call that launched it; NONE if that was before the recording began."""
        return self._launches[0]

    @property
    def has_repeated_ids(self) -> bool:
        return bool(len(self.gpu)) and self._launches[1]

    @cached_property
    def _launches(self) -> tuple[Ints, bool]:
        api, gpu = self.api, self.gpu
        found, repeated = np.full(len(gpu), NONE, np.int32), False
        # A driver call may share the id of the runtime call around it, which is the launch.
        around = pick(api.correlation, api.parent, NO_CORRELATION)
        rank_of_call = np.where(
            (api.correlation == NO_CORRELATION) | (api.correlation == around), NONE, self.rank_of(api.thread)
        )
        process = np.unique([thread.pid for thread in self.threads], return_inverse=True)[1].astype(np.int32)
        for rank, events in groups(gpu.rank):
            calls = np.flatnonzero(rank_of_call == rank)
            rows = slice(None) if len(events) == len(gpu) else events  # a slice copies nothing
            at, repeats = match_launches(
                Linkable(api.correlation[calls], api.start[calls], process[api.thread[calls]]),
                Linkable(gpu.correlation[rows], gpu.start[rows], gpu.device[rows]),
            )
            found[rows], repeated = pick(calls, at), repeated or repeats
        return found, repeated
