"""A trace in memory: columns over pools of names, ops and launch geometries."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tracelens_graph.base.arrays import NONE, Bools, Hashes, Ints, groups
from tracelens_graph.trace.cuts import Cuts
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


@dataclass(frozen=True)
class HostOps(Spans):
    op: Ints  # into `Trace.op_pool`
    sequence: Ints  # autograd's number, which a forward op shares with its backward node; -1 where there is none


@dataclass(frozen=True)
class ApiCalls(Spans):
    """Calls of the runtime and the driver. Only ROCm's launches name a kernel, a geometry or a size."""

    correlation: Hashes
    kernel: Ints  # into `Trace.names`; the name is empty where there is none
    geometry: Ints
    bytes: Ints  # -1 where unknown


@dataclass(frozen=True)
class GpuEvents:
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
        return np.flatnonzero([any(part in name for part in parts) for name in self.names])

    @cached_property
    def launch(self) -> Ints:
        """For each GPU event, the API call that launched it; NONE if that was before the recording began."""
        found = np.full(len(self.gpu), NONE, np.int32)
        calls_of = dict(groups(self.rank_of(self.api.thread)))
        for rank, events in groups(self.gpu.rank):
            if rank in calls_of:
                # Stable, so that a runtime call wins over the driver call inside it that shares its id.
                calls = calls_of[rank][np.argsort(self.api.correlation[calls_of[rank]], kind="stable")]
                ids, wanted = self.api.correlation[calls], self.gpu.correlation[events]
                at = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
                found[events] = np.where((ids[at] == wanted) & (wanted != NO_CORRELATION), calls[at], NONE)
        return found
