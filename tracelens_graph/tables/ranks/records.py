"""What is kept of each rank to compare it with the others."""

import re
from typing import Any, NamedTuple

import numpy as np

from tracelens_graph.base.arrays import NONE, Ints, Pool, distinct, pick
from tracelens_graph.classify import Category, name_facts
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.columns import KERNEL
from tracelens_graph.trace.metadata import distributed

_TIMELINE_COLUMNS = ("gpu", "span_us", "compute_us", "exposed_communication_us", "exposed_memory_us", "idle_us")


class Kind(NamedTuple):
    function: str  # the kernel's, without template arguments
    group: str  # the process group's ranks as the op lists them; empty where no op does
    in_graph: bool

    @property
    def members(self) -> set[int]:
        """The ranks in `group`. The profiler shortens a long list, so some may be missing."""
        return set(map(int, re.findall(r"\d{1,9}", self.group)))


class RankRecord:
    """One rank's communication kernels, sorted by their end. Times are nanoseconds after `origin`."""

    def __init__(self, analysis: Analysis, row: dict[Any, Any], shares_file: bool) -> None:
        trace, gpu = analysis.trace, analysis.trace.gpu
        own = analysis.selection.in_steps & gpu.timed & (gpu.rank == row["rank"]) & (gpu.device == row["device"])
        origin = int(trace.cuts.restore(gpu.start[own]).min())  # each rank has other cuts, and clocks must agree
        end = trace.cuts.restore(gpu.start + gpu.duration) - origin
        is_collective = (gpu.kind == KERNEL) & (gpu.duration > 0) & analysis.in_category(Category.COMMUNICATION)
        events = np.flatnonzero(own & is_collective)
        events = events[np.argsort(end[events], kind="stable")]
        base = trace.metadata.get("baseTimeNanoseconds")

        self.path = trace.path
        self.rank = int(row["rank"])
        self.world_size = distributed(trace.metadata, "world_size")
        self.shares_file = shares_file  # with other ranks, as in a merged trace
        self.timeline = {name: row[name] for name in (*_TIMELINE_COLUMNS, "idle_reliable")}
        # The first GPU event, on the host's wall clock.
        self.origin = origin + (base if isinstance(base, int) and abs(base) < 1 << 62 else 0)
        self.written_origin = origin  # the same moment, as the file has it
        self.span = int(end[own].max())
        self.kinds, self.kind = _kinds(analysis, events)
        self.end: Ints = end[events]
        self.duration: Ints = gpu.duration[events]
        self.step: Ints = pick(analysis.steps.number, analysis.steps.of_event[events])


def rank_records(tables: Tables) -> list[RankRecord]:
    """Return a record per rank, from its busiest GPU; none if the trace does not say which rank it is."""
    timeline = tables.timeline.dropna(subset="span_us")
    busiest = timeline.sort_values(["rank", "busy_us"], kind="stable").drop_duplicates("rank", keep="last")
    if tables.analysis.trace.rank is None and len(busiest) < 2:
        return []
    return [RankRecord(tables.analysis, row, len(busiest) > 1) for row in busiest.to_dict("records")]


def _kinds(analysis: Analysis, events: Ints) -> tuple[list[Kind], Ints]:
    name, entry = analysis.trace.gpu.name[events], analysis.ledger.of_event[events]
    in_graph = analysis.replays.of_event[events] != NONE
    numbers, first = distinct(name, entry, in_graph)
    kinds: Pool[Kind] = Pool()
    listed = []
    for at in first.tolist():
        site = analysis.ledger.entries[entry[at]].site
        group = site.op.attribute("Process Group Ranks") if site else None
        function = name_facts(analysis.trace.names[name[at]]).parts.function
        listed.append(kinds[Kind(function, "" if group in (None, "[]") else str(group), bool(in_graph[at]))])
    return kinds.listed, np.array(listed, np.int32)[numbers]
