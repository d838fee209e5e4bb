"""The ops table: a row per op, category, main kernel, shapes, dtypes, provenance and phase, and per GEMM layout."""

from functools import cached_property
from operator import attrgetter

import numpy as np
import pandas as pd
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Bools, Floats, Ints, Pool, distinct, places_among_equals, run_starts, sums
from tracelens_graph.base.grouping import grouped
from tracelens_graph.classify import Category
from tracelens_graph.shapes.geometry import describe_geometry
from tracelens_graph.shapes.ledger import Entry, Label
from tracelens_graph.shapes.waterfall import RECORDED
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import largest_first, list_by_weight, ratio, texts
from tracelens_graph.tables.gains import GAINS, Targets, kernel_floor_us
from tracelens_graph.tables.op_notes import add_notes
from tracelens_graph.tables.work import Work

# The trace's kernel floor stands for the cost of a launch, unless the trace has no small kernel to show it.
_LAUNCH_US = (1.0, 5.0)
_LABELS = Label.__struct_fields__
_LEAST_REFUTED = 0.02  # of a row's calls; fewer are taken for outliers, which are cut but do not mark the row


class OpRows(Struct, frozen=True, dict=True):
    """The ops table, and the row of each ledger entry."""

    table: pd.DataFrame
    work: Work
    of_entry: Ints  # the row of each ledger entry; NONE if none of its events is shown
    calls: Ints  # of each ledger entry, in the chosen steps
    modelled_us: Floats  # per row: the time that its roofline refers to
    floor_us: float  # what a kernel with next to no work takes

    @property
    def is_trusted(self) -> Bools:
        """Return which rows' work agrees with their time. No gain is promised from the others."""
        return ~(self.table.above_roofline | self.table.assumption_refuted).to_numpy(bool)

    @cached_property
    def entries_by_row(self) -> dict[int, list[int]]:
        used = np.flatnonzero((self.calls > 0) & (self.of_entry != NONE))
        used = used[np.argsort(self.of_entry[used], kind="stable")]
        return dict(grouped(used.tolist(), self.of_entry.tolist().__getitem__))


def op_rows(analysis: Analysis) -> OpRows:
    ledger, entries = analysis.ledger, analysis.ledger.entries
    # A call that could not be modelled gets a row apart, so that it does not dilute the others' fraction.
    strides = list(map(_strides, entries))
    keys: Pool[tuple[Label, str, bool, bool, str | None]] = Pool()
    # Each layout of a GEMM is a problem of its own to a library and its tuner.
    layouts = (own if entry.category == Category.GEMM else None for entry, own in zip(entries, strides, strict=True))
    row_of_entry = np.array(
        [
            keys[entry.label, entry.phase, entry.estimate.model is None, entry.roofline is None, layout]
            for entry, layout in zip(entries, layouts, strict=True)
        ],
        np.int32,
    )
    work = Work.of(entries)
    calls = np.bincount(ledger.of_event[ledger.is_main & analysis.selection.in_steps], minlength=len(entries))
    floor_us = kernel_floor_us(analysis.trace.gpu)
    totals = _RowSums(analysis, row_of_entry, len(keys), calls)
    labels = [key[0] for key in keys.listed]
    table = pd.DataFrame(
        {
            **{name: texts(map(attrgetter(name), labels)) for name in _LABELS},
            "phase": texts(key[1] for key in keys.listed),
            "input_strides": _main_strides(strides, totals),
            **_context(analysis, totals),
            **_measures(analysis, totals, work, floor_us),
        }
    )
    add_notes(table, entries, row_of_entry, calls, table.launches.to_numpy() < totals.count(totals.whole))
    table = largest_first(table[table.launches > 0], "time_us", *_LABELS, "phase", "flops", "input_strides")
    place = np.full(len(keys), NONE, np.int32)
    place[table.index] = np.arange(len(table))
    modelled_us = np.where(table.roofline_time_us.isna(), 0, totals.whole_us[table.index])
    return OpRows(table.reset_index(drop=True), work, place[row_of_entry], calls, modelled_us, floor_us)


class _RowSums:
    """Sums per row of the ops table. `whole` selects the chosen steps' events; `shown` also applies `--kernels`."""

    def __init__(self, analysis: Analysis, row_of_entry: Ints, rows: int, calls: Ints) -> None:
        self.rows, self.row_of_entry, self.entry_calls = rows, row_of_entry, calls
        self.row_of_event = row_of_entry[analysis.ledger.of_event]
        self.whole, self.shown = analysis.selection.in_steps, analysis.selection.shown
        self.whole_us = self.of_events(analysis.trace.gpu.duration, self.whole) / 1000
        self.calls = self.count(self.shown & analysis.ledger.is_main)

    def of_events(self, values: Ints, chosen: Bools) -> Ints:
        return sums(self.row_of_event, values * chosen, self.rows)

    def count(self, chosen: Bools) -> Ints:
        return np.bincount(self.row_of_event[chosen], minlength=self.rows)

    def of_work(self, per_call: Floats) -> Floats:
        """Return each row's total of a figure per call; NaN if the row's main kernel is not shown."""
        return np.where(self.calls > 0, sums(self.row_of_entry, per_call * self.entry_calls, self.rows), np.nan)


def _strides(entry: Entry) -> str | None:
    return entry.site.op.input_strides if entry.site and entry.label.shape_provenance in RECORDED else None


def _main_strides(of_entry: list[str | None], rows: _RowSums) -> object:
    """Return, for each row, the strides that most of its calls have."""
    known: Pool[str | None] = Pool()
    strides = np.fromiter(map(known.__getitem__, of_entry), np.int32)
    pair, first = distinct(rows.row_of_entry, strides)
    ranked = first[np.lexsort((-sums(pair, rows.entry_calls, len(first)), rows.row_of_entry[first]))]
    return texts(known.listed)[strides[ranked[run_starts(rows.row_of_entry[ranked])]]]


def _context(analysis: Analysis, rows: _RowSums) -> dict[str, object]:
    gpu, calls, trace = analysis.trace.gpu, analysis.calls, analysis.trace
    events = np.flatnonzero(analysis.ledger.is_main & rows.whole)
    common = (rows.row_of_event[events], rows.rows, gpu.duration[events])
    stack, launch = calls.stack[events], (gpu.name[events], gpu.geometry[events])
    return {
        "module": list_by_weight(*common, [stack], lambda at: None if at == NONE else calls.stacks[at].module),
        "call_site": list_by_weight(*common, [stack], lambda at: None if at == NONE else calls.stacks[at].call_site),
        "geometry": list_by_weight(
            *common, launch, lambda n, g: describe_geometry(trace.names[n], trace.geometries[g])
        ),
    }


def _measures(analysis: Analysis, rows: _RowSums, work: Work, floor_us: float) -> dict[str, object]:
    timing = analysis.timing
    time_us = rows.of_events(analysis.trace.gpu.duration, rows.shown) / 1000
    exclusive_us = rows.of_events(timing.exclusive, rows.shown) / 1000
    flops, moved, roofline_us = rows.of_work(work.flops), rows.of_work(work.bytes), rows.of_work(work.roofline_us)
    launches = rows.count(rows.whole)
    fraction = ratio(roofline_us, rows.whole_us)
    worst = np.where(np.isnan(fraction), np.nan, np.fmax(fraction, _highest_fraction(analysis, rows, work)))
    is_cut = np.array([entry.cut is not None for entry in analysis.ledger.entries], np.float64)
    refuted = rows.of_work(is_cut) > _LEAST_REFUTED * rows.of_work(np.ones(len(is_cut)))
    least_us = np.asarray(launches * floor_us, np.float64)
    targets = Targets(*map(rows.of_work, (work.attainable_us, work.cautious_us, work.hopeful_us)))
    whole_exclusive_us = rows.of_events(timing.exclusive, rows.whole) / 1000
    gains = [np.clip(whole_exclusive_us - us, 0, exclusive_us) for us in targets.with_floor(least_us)]
    launch_us = np.clip(floor_us, *_LAUNCH_US)
    compute_bound = rows.of_work(work.compute_us) > rows.of_work(work.memory_us)
    bound = np.where(roofline_us < launches * launch_us, "latency", np.where(compute_bound, "compute", "memory"))
    return {
        "calls": rows.count(rows.whole & analysis.ledger.is_main),
        "launches": rows.count(rows.shown),
        "time_us": time_us,
        "time_percent": ratio(time_us * 1e5, analysis.total_ns),
        "exclusive_us": exclusive_us,
        "flops": flops,
        "bytes": moved,
        "bytes_min": rows.of_work(work.fewest_bytes),
        "bytes_max": rows.of_work(work.most_bytes),
        "tflops": ratio(flops / 1e6, rows.whole_us),
        "gb_per_s": ratio(moved / 1e3, rows.whole_us),
        "roofline_time_us": roofline_us,
        "roofline_time_fraction": fraction,
        "highest_node_fraction": worst,
        "above_roofline": worst > 1,
        "bound": np.where(np.isnan(roofline_us), texts([None]), bound),
        **{name: np.where((worst > 1) | refuted, 0.0, gain) for name, gain in zip(GAINS, gains, strict=True)},
        "roofline_time_fraction_min": ratio(rows.of_work(work.shortest_roofline_us), rows.whole_us),
        "roofline_time_fraction_max": ratio(rows.of_work(work.longest_roofline_us), rows.whole_us),
        "assumption_refuted": refuted,
    }


def _highest_fraction(analysis: Analysis, rows: _RowSums, work: Work) -> Floats:
    """Return each row's highest roofline fraction of any graph node. A sum could hide a layer above 1."""
    ledger = analysis.ledger
    cell, first = distinct(rows.row_of_event, _node_of_call(analysis)[analysis.calls.first_event])
    time_us = sums(cell, analysis.trace.gpu.duration * rows.whole, len(first)) / 1000
    roofline_us = sums(cell, np.where(ledger.is_main & rows.whole, work.roofline_us[ledger.of_event], 0), len(first))
    highest = np.full(rows.rows, np.nan)
    np.fmax.at(highest, rows.row_of_event[first], ratio(roofline_us, time_us))
    return highest


def _node_of_call(analysis: Analysis) -> Ints:
    """Return a node number at each call's first event. Without a graph, a step's n-th call of a kind is a node."""
    calls, step = analysis.calls, analysis.steps.of_event
    node = calls.node.astype(np.int64)
    eager = np.flatnonzero((calls.node == NONE) & (calls.position == 0) & (step != NONE))
    node[eager] = -2 - places_among_equals(distinct(calls.kind[eager], step[eager])[0])
    return node
