"""`compare`, and its tables."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tracelens_graph.architectures.roles import PARTS
from tracelens_graph.base import ownership
from tracelens_graph.base.arrays import NONE, pick
from tracelens_graph.base.text import first_few
from tracelens_graph.classify import Category
from tracelens_graph.comparison.doubts import doubts
from tracelens_graph.comparison.footing import find_footing
from tracelens_graph.comparison.notes import Note
from tracelens_graph.comparison.pairing import Cell, pair
from tracelens_graph.comparison.side import Side
from tracelens_graph.options import SIDES
from tracelens_graph.render.csv_files import write_table
from tracelens_graph.report import Report
from tracelens_graph.shapes.ledger import is_synthetic
from tracelens_graph.tables.columns import ratio, texts

FILE_NAMES = {name: f"{name}.csv" for name in ("categories", "ops", "groups", "diagnostics", "parts")}
_MEASURES = ["before_us", "after_us", "before_launches", "after_launches", "before_exclusive_us", "after_exclusive_us"]
_LABELS = ["op", "category", "input_dims", "before_kernel", "after_kernel", "matched_by"]
_MOST_LISTED = 3


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Times are microseconds per `unit`. A positive delta means slower."""

    unit: str  # "run" where both runs have the same steps or replays, or none; else "step" or "replay"
    parts: pd.DataFrame  # empty unless both runs have a part of the model for most of their time
    categories: pd.DataFrame
    ops: pd.DataFrame
    groups: pd.DataFrame  # the kinds of steps or replays, with their counts and mean times
    diagnostics: pd.DataFrame
    # The time that the GPU needs: overlap counts once, and gaps inside a replay count. The tables sum durations.
    before_needed_us: float
    after_needed_us: float

    @property
    def delta_percent(self) -> float:
        """The growth of the time that the GPU needs; NaN where a run has no GPU time."""
        before, after = self.before_needed_us, self.after_needed_us
        return round(float(100 * (after - before) / before), 9) + 0.0 if before and after else np.nan

    @property
    def conclusive(self) -> bool:
        """Whether `delta_percent` is sound enough to pass a check. If not, the diagnostics say why."""
        return not self.diagnostics.inconclusive.any()

    def write(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the tables as CSV, and return the files."""
        with ownership.writing(Path(folder), sweep=False) as staging:
            return [Path(folder, path.name) for path in write_tables(self, staging)]

    def __repr__(self) -> str:
        return f"<Comparison: {self.delta_percent:+.1f}% per {self.unit}{'' if self.conclusive else ', inconclusive'}>"


def write_tables(comparison: Comparison, folder: Path) -> list[Path]:
    return [write_table(getattr(comparison, table), folder / name) for table, name in FILE_NAMES.items()]


def compare(before: Report, after: Report) -> Comparison:
    """Return what changed between two reports. `.categories` and `.ops` have the largest change first."""
    for report in (before, after):
        if not isinstance(report, Report):
            raise TypeError(f"compare takes two Reports, as analyze returns them, not a {type(report).__name__}")
    return compare_sides([Side(before._tables), Side(after._tables)])


def compare_sides(sides: Sequence[Side]) -> Comparison:
    footing = find_footing(sides)
    by_cell = (usage.groupby("cell").sum() for usage in footing.usage)
    before, after = (side.cells.join(usage, how="inner") for side, usage in zip(sides, by_cell, strict=True))
    cells = _cells(before, is_after=False) + _cells(after, is_after=True)
    ops = pd.DataFrame([_row(*match) for match in pair(cells)], columns=[*_LABELS, *_MEASURES])
    ops = ops.astype(dict.fromkeys(_MEASURES, float))
    categories = ops.groupby("category", as_index=False)[_MEASURES].sum()
    notes = doubts(sides, footing, ops)
    diagnostics = pd.DataFrame(sorted(notes, key=lambda note: not note.inconclusive), columns=list(Note._fields))
    return Comparison(
        footing.unit,
        _with_deltas(_parts(footing.usage), ["part"], footing.unit),
        _with_deltas(categories, ["category"], footing.unit),
        _with_deltas(ops, _LABELS, footing.unit),
        footing.groups,
        diagnostics.astype({"inconclusive": bool}),
        *(round(float(usage.needed_us.sum()), 9) for usage in footing.usage),
    )


def _parts(usages: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return both runs' measures by part of the model. Parts need no matching of ops."""
    sides = [usage.groupby("part").sum() for usage in usages]
    table = pd.concat([own.add_prefix(f"{name}_") for name, own in zip(SIDES, sides, strict=True)], axis=1)
    table = table[_MEASURES].fillna(0.0).assign(part=pick(texts(PARTS), table.index.to_numpy(np.int64), None))
    is_placed = all(2 * own.us.get(NONE, 0) < own.us.sum() for own in sides)
    return table.iloc[: len(table) * is_placed].reset_index(drop=True)


def _cells(table: pd.DataFrame, *, is_after: bool) -> list[Cell]:
    table = table.assign(is_after=is_after, kernel_launches=table.groupby("kernel").launches.transform("sum"))
    return list(map(Cell._make, table[list(Cell._fields)].itertuples(index=False)))


def _row(matched_by: str, group: list[Cell]) -> tuple[object, ...]:
    """Return a row of the ops table. It has one category, so that a renamed kernel is no change in two."""
    group = sorted(group, key=lambda cell: (-cell.us, cell))
    sides = [[cell for cell in group if cell.is_after == is_after] for is_after in (False, True)]
    named = [cell for cell in sides[0] + sides[1] if not is_synthetic(cell.op)] or group[:1]
    shapes = {cell.input_dims for cell in named if cell.input_dims}
    has_one_shape = len(shapes) == 1 or matched_by in ("shape", "op_and_shape_except_cache")
    return (
        _listed(cell.op for cell in named),
        next((cell.category for cell in named + group if cell.category != Category.OTHER), Category.OTHER),
        next(cell.input_dims for cell in named if cell.input_dims) if has_one_shape else None,
        *(_listed(cell.kernel for cell in side) for side in sides),
        matched_by,
        *(sum(cell.us for cell in side) for side in sides),
        *(sum(cell.launches for cell in side) for side in sides),
        *(sum(cell.exclusive_us for cell in side) for side in sides),
    )


def _listed(names: Iterable[str]) -> str | None:
    return first_few(list(dict.fromkeys(names)), _MOST_LISTED, "; ") or None


def _with_deltas(table: pd.DataFrame, labels: list[str], unit: str) -> pd.DataFrame:
    """Return the table by falling change in exclusive time: a kernel that only waits longer has not changed."""
    table = table.round(dict.fromkeys(_MEASURES, 9))  # equal sums in another order are no change
    delta = (table.after_us - table.before_us).round(9) + 0.0
    exclusive = (table.after_exclusive_us - table.before_exclusive_us).round(9) + 0.0
    table = table.assign(delta_us=delta, delta_percent=ratio(100 * delta, table.before_us), unit=unit)
    table = table.assign(delta_exclusive_us=exclusive, size=exclusive.abs())
    table = table.sort_values(["size", "before_us", *labels], ascending=[False, False, *[True] * len(labels)])
    times = [*_MEASURES[:2], "delta_us", "delta_percent", *_MEASURES[2:4], "unit"]
    return table[[*labels[:3], *times, *labels[3:], *_MEASURES[4:], "delta_exclusive_us"]].reset_index(drop=True)
