"""What the measured time proves where it refutes an assumption."""

from collections.abc import Iterator
from math import ceil

import pandas as pd

from tracelens_graph.base.diagnostics import Diagnostic
from tracelens_graph.base.text import counted, shorten
from tracelens_graph.shapes.ledger import Entry

REFUTED = "refuted by the time"


def refutation(entries: list[tuple[Entry, int]]) -> str:
    """Return the note of a row, from each of its entries and their calls. It gives the bound that holds for all."""
    cuts = [(entry.cut, calls, entry.estimate.above_cause) for entry, calls in entries if entry.cut]
    commonest, _, cause = max(cuts, key=lambda found: (found[1], found[0].shows))
    alike = [(cut.at_most, calls) for cut, calls, _ in cuts if cut.shows == commonest.shows]
    refuted, total = sum(calls for _, calls in alike), sum(calls for _, calls in entries)
    where = f" in {refuted:,} of {total:,} calls" * (refuted < total)
    shows = commonest.shows.format(f"{max(alike)[0]:,.0f}")
    mean = f"{ceil(sum(at_most * calls for at_most, calls in alike) / refuted):,}"
    shows += f" (at most {mean} in the average call)" * (shows != commonest.shows.format(mean))
    return f"{REFUTED}{where}: {shows}" + (f", likely from {cause}" if cause else "")


def refuted_assumptions(ops: pd.DataFrame) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each category whose assumed work had to be cut."""
    if not ops.assumption_refuted.any():
        return
    for category, own in ops[ops.assumption_refuted].groupby("category", sort=False):
        largest = own.iloc[0]
        note = next((text for text in largest.assumptions.split("; ") if text.startswith(REFUTED)), REFUTED)
        yield Diagnostic(
            "assumption_refuted",
            f"{category}: the assumed work of {shorten(largest.op, 40)} is {note}. {counted(len(own), 'op')} with "
            f"{own.time_percent.sum():.1f}% of the GPU time got a range in its place, and no gain is promised.",
        )
