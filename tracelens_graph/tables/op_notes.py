"""What a row of the ops table assumes, and why it has no roofline."""

from collections import defaultdict
from functools import cache
from itertools import starmap

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import Bools, Ints
from tracelens_graph.shapes.ledger import Entry
from tracelens_graph.tables.columns import texts
from tracelens_graph.tables.refutations import refutation

_PARTLY_SHOWN = "the kernel filter hides some of this op's kernels; rates and the fraction are those of the whole op"


def add_notes(table: pd.DataFrame, entries: list[Entry], row_of: Ints, calls_of: Ints, is_partly_shown: Bools) -> None:
    """Add `assumptions` and `why_no_roofline`. Most rows have neither. `row_of` and `calls_of` are per entry."""
    assumed, missing, causes = (defaultdict[int, list[str]](list) for _ in range(3))
    refuted: dict[int, list[tuple[Entry, int]]] = {row: [] for row in np.flatnonzero(table.assumption_refuted).tolist()}
    above = table.above_roofline.tolist()
    for entry, row, calls in zip(entries, row_of.tolist(), calls_of.tolist(), strict=True):
        if not calls:
            continue
        if assumptions := assumptions_of(entry):
            assumed[row] += assumptions
        if not entry.roofline:
            missing[row].append(_why_no_roofline(entry))
        if above[row]:
            causes[row] += _causes_of_excess(entry)
        if row in refuted:
            refuted[row].append((entry, calls))
    for row in np.flatnonzero(is_partly_shown).tolist():
        assumed[row].append(_PARTLY_SHOWN)
    for row, own in refuted.items():
        assumed[row].append(refutation(own))
    explained = cache(lambda *found: f"above the roofline, likely from {' or '.join(dict.fromkeys(found))}")
    for row, found in causes.items():
        assumed[row].append(explained(*found))
    joined = cache(lambda *own: "; ".join(filter(None, dict.fromkeys(own))))
    for name, notes in (("assumptions", assumed), ("why_no_roofline", missing)):
        column = np.full(len(table), "", object)
        column[list(notes)] = texts(starmap(joined, notes.values()))
        table[name] = column


def assumptions_of(entry: Entry) -> tuple[str, ...]:
    return entry.estimate.assumptions + (entry.roofline.assumptions if entry.roofline else ())


def _why_no_roofline(entry: Entry) -> str:
    model = entry.estimate.model
    if not model:
        return entry.estimate.missing
    if not model.has_roofline:
        return "a link between devices is its limit, not the GPU's memory"
    if not entry.device:
        return "the GPU is unknown: pass --device with a name or a file of peaks"
    return f"{entry.device.name} has no known {model.precision} peak: pass --device with a file of peaks"


def _causes_of_excess(entry: Entry) -> list[str]:
    cost, device, limit = entry.cost, entry.device, entry.roofline
    causes = [entry.estimate.above_cause] if entry.estimate.above_cause and not entry.cut else []
    is_memory_bound = limit and limit.memory_us >= limit.compute_us
    if cost and device and is_memory_bound and cost.bytes <= (device.cache_mib or 0) * 2**21:
        causes.append("operands that stay in the cache")  # up to twice its size, since a part is enough
    return causes or ["a kernel that skips part of the modelled work, or peaks that are not this GPU's"]
