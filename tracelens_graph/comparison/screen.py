"""What `compare` prints: one screen."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import pandas as pd
from rich.console import Console

from tracelens_graph.base.text import shorten
from tracelens_graph.comparison.result import Comparison
from tracelens_graph.comparison.side import Side
from tracelens_graph.comparison.wording import LEAST_CHANGE_US, describe_side, growth, op_title, per_unit, signed
from tracelens_graph.options import SIDES
from tracelens_graph.render.summary import Grid, duration
from tracelens_graph.render.terminal import print_grid, print_line

_PARTS, _CATEGORIES, _OPS, _NOTES = 4, 6, 6, 4
_FIGURES_WIDTH = 44


def print_comparison(comparison: Comparison, sides: Sequence[Side], screen: Console) -> None:
    for name, side in zip(SIDES, sides, strict=True):
        print_line(screen, f"{name.capitalize()}: {side.name} ({describe_side(side)})", lines=2)
    unit = per_unit(comparison)
    headline = f"The GPU needs {unit}: {_change(comparison.before_needed_us, comparison.after_needed_us)}"
    print_line(screen, headline + ("" if comparison.conclusive else ", inconclusive: see below"), lines=2, style="bold")
    summed = _change(*(comparison.categories[f"{name}_us"].sum() for name in SIDES))
    gaps = " -> ".join(f"{side.gap_share:.1%}" for side in sides)
    gaps = f"; gaps inside replays: {gaps} of the need" * any(side.gap_share for side in sides)
    print_line(screen, f"Kernel time {unit}: {summed}{gaps}", lines=2)
    width = screen.width - _FIGURES_WIDTH
    _print_changes(screen, "Part", comparison.parts.fillna({"part": "unknown"}), _PARTS, itemgetter("part"))
    _print_changes(screen, "Category", comparison.categories, _CATEGORIES, itemgetter("category"))
    _print_changes(screen, "Op", comparison.ops, _OPS, lambda row: shorten(op_title(row), width))
    if len(notes := comparison.diagnostics):
        screen.print()
        for note in notes.head(_NOTES).itertuples():
            print_line(screen, f"{note.code}: {note.message}", lines=3, style="red" if note.inconclusive else "yellow")
        if len(notes) > _NOTES:
            print_line(screen, f"{len(notes) - _NOTES} more in diagnostics.csv.")


def _print_changes(screen: Console, title: str, table: pd.DataFrame, most: int, name: Callable[[Any], str]) -> None:
    if changed := table[table.delta_exclusive_us.abs() >= LEAST_CHANGE_US].head(most).to_dict("records"):
        screen.print()
        rows = [(name(row), *_figures(row)) for row in changed]
        print_grid(screen, Grid((f"{title}, exclusive time", "Before", "After", "Change", ""), rows))


def _figures(row: dict[Any, Any]) -> tuple[str, ...]:
    change = "new" if not row["before_launches"] else "gone" if not row["after_launches"] else None
    before, after, delta = (row[f"{name}_exclusive_us"] for name in (*SIDES, "delta"))
    return duration(before), duration(after), signed(delta), change or growth(before, after)


def _change(before_us: float, after_us: float) -> str:
    return f"{duration(before_us)} -> {duration(after_us)} ({growth(before_us, after_us)})"
