"""`compare`, and its tables."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tracelens_graph.base.text import shorten
from tracelens_graph.comparison.footing import Footing, find_footing
from tracelens_graph.comparison.notes import SIDES, Note
from tracelens_graph.comparison.pairing import Cell, pair
from tracelens_graph.comparison.side import Side, side_of
from tracelens_graph.render.csv_files import write_table
from tracelens_graph.report import Report
from tracelens_graph.tables.columns import ratio

_MEASURES = ["before_us", "after_us", "before_launches", "after_launches"]
_LABELS = ["op", "category", "input_dims", "before_kernel", "after_kernel", "matched_by"]
_MOST_LISTED = 3
_SAME_LENGTH = 0.05
_FEW_LOST, _MANY_LOST = 0.01, 0.1
# What a report's own diagnostics mean here: whether its totals can no longer be trusted.
_PASSED_ON = {
    **dict.fromkeys(("truncated", "lost_events"), True),
    **dict.fromkeys(("bad_timestamps", "capture_mismatch", "no_match"), False),
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Times are summed kernel durations in microseconds, per `unit`. A positive delta means slower."""

    unit: str  # "run" where both runs have the same steps or replays, or none; else "step" or "replay"
    categories: pd.DataFrame
    ops: pd.DataFrame
    groups: pd.DataFrame  # the kinds of steps or replays, with their counts and mean times
    diagnostics: pd.DataFrame

    @property
    def delta_percent(self) -> float:
        """The growth of the total; NaN where a run has no GPU time."""
        before, after = self.categories.before_us.sum(), self.categories.after_us.sum()
        return round(float(100 * (after - before) / before), 9) + 0.0 if before and after else np.nan

    @property
    def conclusive(self) -> bool:
        """False where `delta_percent` must not pass a check; the diagnostics say why."""
        return not self.diagnostics.inconclusive.any()

    def write(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Writes the four tables as CSV, and returns the files."""
        names = ("categories", "ops", "groups", "diagnostics")
        return [write_table(getattr(self, name), Path(folder, f"{name}.csv")) for name in names]

    def __repr__(self) -> str:
        return f"<Comparison: {self.delta_percent:+.1f}% per {self.unit}{'' if self.conclusive else ', inconclusive'}>"


def compare(before: Report, after: Report) -> Comparison:
    """What changed between two reports: `.categories` and `.ops` have `delta_us`, the largest change first."""
    for report in (before, after):
        if not isinstance(report, Report):
            raise TypeError(f"compare takes two Reports, as analyze returns them, not a {type(report).__name__}")
    return compare_sides([side_of(before._tables), side_of(after._tables)])


def compare_sides(sides: Sequence[Side]) -> Comparison:
    footing = find_footing(sides)
    cells = [
        Cell(is_after=name == "after", **row)
        for name, side, usage in zip(SIDES, sides, footing.usage, strict=True)
        for row in _records(side.cells.join(usage, how="inner"))
    ]
    ops = pd.DataFrame([_row(*match) for match in pair(cells)], columns=[*_LABELS, *_MEASURES])
    ops = ops.astype(dict.fromkeys(_MEASURES, float))
    categories = ops.groupby("category", as_index=False)[_MEASURES].sum()
    notes = [*_damage_notes(sides, footing), *footing.notes, *_length_notes(ops, footing), *_matching_notes(ops)]
    diagnostics = pd.DataFrame(sorted(notes, key=lambda note: not note.inconclusive), columns=list(Note._fields))
    return Comparison(
        footing.unit,
        _with_deltas(categories, ["category"], footing.unit),
        _with_deltas(ops, _LABELS, footing.unit),
        footing.groups,
        diagnostics.astype({"inconclusive": bool}),
    )


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.to_dict("records")


def _row(matched_by: str, group: list[Cell]) -> tuple[object, ...]:
    """A row has one category, so that a renamed kernel does not show as a change in two."""
    group = sorted(group, key=lambda cell: (-cell.us, cell))
    sides = [[cell for cell in group if cell.is_after == is_after] for is_after in (False, True)]
    named = [cell for cell in sides[0] + sides[1] if not cell.is_synthetic] or group[:1]
    shapes = {cell.input_dims for cell in named if cell.input_dims}
    has_one_shape = len(shapes) == 1 or matched_by in ("shape", "op_and_shape_except_cache")
    return (
        _listed(cell.op for cell in named),
        next((cell.category for cell in named + group if cell.category != "other"), "other"),
        next(cell.input_dims for cell in named if cell.input_dims) if has_one_shape else None,
        *(_listed(cell.kernel for cell in side) for side in sides),
        matched_by,
        *(sum(cell.us for cell in side) for side in sides),
        *(sum(cell.launches for cell in side) for side in sides),
    )


def _listed(names: Iterable[str]) -> str | None:
    different = list(dict.fromkeys(names))
    more = [f"and {len(different) - _MOST_LISTED} more"] if len(different) > _MOST_LISTED else []
    return "; ".join(different[:_MOST_LISTED] + more) or None


def _with_deltas(table: pd.DataFrame, labels: list[str], unit: str) -> pd.DataFrame:
    table = table.round(dict.fromkeys(_MEASURES, 9))  # equal sums in another order are no change
    delta = (table.after_us - table.before_us).round(9) + 0.0
    table = table.assign(delta_us=delta, delta_percent=ratio(100 * delta, table.before_us), unit=unit, size=delta.abs())
    table = table.sort_values(["size", "before_us", *labels], ascending=[False, False, *[True] * len(labels)])
    times = [*_MEASURES[:2], "delta_us", "delta_percent", *_MEASURES[2:], "unit"]
    return table[[*labels[:3], *times, *labels[3:]]].reset_index(drop=True)


def _damage_notes(sides: Sequence[Side], footing: Footing) -> Iterator[Note]:
    for name, side, usage in zip(SIDES, sides, footing.usage, strict=True):
        if not usage.us.sum():
            yield Note("no_gpu_events", f"The run {name}, {side.name}, has no GPU time to compare.", inconclusive=True)
        for code, message in side.diagnostics:
            if code in _PASSED_ON:
                yield Note(code, f"{name.capitalize()}: {message}", _PASSED_ON[code])
    before, after = (side.lost_share for side in sides)
    if abs(after - before) > (_FEW_LOST if footing.uses_cut_units else _MANY_LOST):
        yield Note(
            "lost_gpu_events",
            f"The profiler lost about {before:.0%} of the GPU events before and {after:.0%} after. Profile fewer "
            "steps, and let the GPU finish before the profiler stops.",
            inconclusive=True,
        )


def _length_notes(ops: pd.DataFrame, footing: Footing) -> Iterator[Note]:
    """With no steps or replays to count, the ops' calls show whether one run is longer."""
    both = ops[(ops.before_launches > 0) & (ops.after_launches > 0)]
    if footing.groups.empty and len(both):
        both = both.assign(factor=both.after_launches / both.before_launches).sort_values("factor")
        weight = (both.before_us + both.after_us).cumsum().to_numpy()
        factor = both.factor.iloc[int(np.searchsorted(weight, weight[-1] / 2))]
        if abs(factor - 1) > _SAME_LENGTH and (both.factor - 1).abs().median() > _SAME_LENGTH:
            message = f"Most ops run {factor:.2f} times as often after, so the runs seem to differ in length."
            advice = "Mark the steps with the profiler's step(), or profile as many in both."
            yield Note("different_work", f"{message} {advice}", inconclusive=True)


def _matching_notes(ops: pd.DataFrame) -> Iterator[Note]:
    time_us = ops.before_us + ops.after_us
    loose = ~ops.matched_by.astype(str).str.startswith(("op_and_shape", "only_", "shape"))
    if time_us.sum() and (share := time_us[loose].sum() / time_us.sum()) >= 0.01:
        largest = shorten(str(ops.op[loose].iloc[time_us[loose].argmax()]), 50)
        yield Note(
            "matched_without_shapes",
            f"{share:.0%} of the time has no shapes in one run or both, and is matched by name (largest: {largest}). "
            "Give each run its capture, and profile with record_shapes.",
        )
