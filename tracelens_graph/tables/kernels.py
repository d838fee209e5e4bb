"""The kernels table: a row per kernel name."""

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import Ints, distinct, groups, sums
from tracelens_graph.shapes.ledger import Entry
from tracelens_graph.sources import Location
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import largest_first, ratio, texts
from tracelens_graph.trace.columns import KERNEL


def kernels_table(analysis: Analysis) -> pd.DataFrame:
    gpu = analysis.trace.gpu
    events = np.flatnonzero(analysis.selection.shown)
    row, first = distinct(gpu.name[events])
    names = [analysis.trace.names[name] for name in gpu.name[events[first]].tolist()]
    known = [analysis.classifier.classify(name) for name in names]
    duration = gpu.duration[events]
    main_use = _heaviest_entries(analysis, events, row)
    located = [
        _locate(analysis, name, entry) if gpu.kind[event] == KERNEL else Location(None, "")
        for name, entry, event in zip(names, main_use, events[first].tolist(), strict=True)
    ]
    time_ns = sums(row, duration, len(names))
    table = pd.DataFrame(
        {
            "kernel": texts(names),
            "short_name": texts(each.short_name for each in known),
            "category": texts(entry.label.category for entry in main_use),
            "rule": texts(each.rule for each in known),
            "calls": np.bincount(row, minlength=len(names)),
            "time_us": time_ns / 1000,
            "time_percent": ratio(100 * time_ns, analysis.total_ns),
            **_spread(row, duration),
            "source": texts(each.source for each in located),
            "source_note": texts(each.note for each in located),
        }
    )
    return largest_first(table, "time_us", "kernel").reset_index(drop=True)


def _spread(row: Ints, duration: Ints) -> dict[str, object]:
    figures = pd.Series(duration / 1000).groupby(row).agg(["mean", "std", "min", "median", "max"])
    return {f"{name}_us": values.to_numpy() for name, values in figures.items()}


def _heaviest_entries(analysis: Analysis, events: Ints, row: Ints) -> list[Entry]:
    """Return each kernel's ledger entry with the most time: one kernel can serve experts and dense layers."""
    entry = analysis.ledger.of_event[events]
    use, first = distinct(row, entry)
    time_ns = sums(use, analysis.trace.gpu.duration[events], len(first))
    return [analysis.ledger.entries[entry[first[uses[time_ns[uses].argmax()]]]] for _, uses in groups(row[first])]


def _locate(analysis: Analysis, name: str, entry: Entry) -> Location:
    return analysis.sources.locate(name, entry.site.op.attribute("kernel_file") if entry.site else None)
