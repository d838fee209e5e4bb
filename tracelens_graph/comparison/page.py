"""`compare.html`: the verdict, and where the change comes from."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tracelens_graph.comparison import wording
from tracelens_graph.comparison.result import Comparison
from tracelens_graph.comparison.side import Side
from tracelens_graph.comparison.waterfall import waterfall
from tracelens_graph.options import SIDES
from tracelens_graph.render import views
from tracelens_graph.render.pages.differences import told_apart
from tracelens_graph.render.pages.page import write_page
from tracelens_graph.render.pages.titles import joined, run_name
from tracelens_graph.render.summary import duration
from tracelens_graph.render.views import CATEGORY_COLUMN, CODE, COUNT, RATE, TEXT, TIME, WORDS, Column, Style, View
from tracelens_graph.tables.columns import ratio

_OPS = 500  # in each list
_GROUPS = 64
_REASONS = 3
_SAME_WITHIN_PERCENT = 1
_SIGNED = Style("number", wording.signed)
_BEFORE, _AFTER = (Column(name.capitalize(), f"{name}_exclusive_us", TIME) for name in SIDES)
_CHANGE = Column("Change", "delta_exclusive_us", _SIGNED)
_OP = (Column("Op", "name", CODE), CATEGORY_COLUMN)
_CHANGED = (
    *(*_OP, _BEFORE, _AFTER, _CHANGE, Column("Growth", "growth", Style("number", "{:+,.1f}%".format))),
    Column("Matched by", "matched_by", WORDS),
)
_GROUP_COLUMNS = (
    Column("Kind", "group", CODE),
    *(Column(f"Count {name}", f"{name}_count", COUNT) for name in SIDES),
    *(Column(f"Each needs {name}", f"{name}_needed_us", TIME) for name in SIDES),
)
_OP_FIELDS = ("input_dims", "after_kernel", "before_kernel", "op")


def write_comparison_page(comparison: Comparison, sides: Sequence[Side], limit: float | None, folder: Path) -> Path:
    """Write the page, which links to the reports in `before` and `after`. `limit` is that of `--fail-above`."""
    names = [run_name(Path(side.name)) for side in sides]
    gpus = " → ".join(dict.fromkeys(side.gpus for side in sides if side.gpus))
    models = " → ".join(dict.fromkeys(side.model for side in sides if side.model))
    splits = {"category": comparison.categories, "part": comparison.parts}
    waterfalls = {label: waterfall(comparison, table, label) for label, table in splits.items() if len(table)}
    content = {
        "title": joined(models, " → ".join(names), gpus),
        "name": " → ".join(names),
        "facts": joined(models, gpus),
        "comparison": comparison,
        "unit": wording.per_unit(comparison),
        "verdict": _verdict(comparison),
        "gate": wording.gate_verdict(comparison, limit) if limit is not None and comparison.conclusive else "",
        "reasons": list(_reasons(comparison, waterfalls)),
        "sides": [(name, side.name, wording.describe_side(side)) for name, side in zip(SIDES, sides, strict=True)],
        "notes": comparison.diagnostics.to_dict("records"),
        "waterfalls": {label: _waterfall_view(label, steps) for label, steps in waterfalls.items()},
        "groups": views.view("groups", comparison.groups, _GROUP_COLUMNS, _GROUPS),
        "categories": list(comparison.categories.category),
    }
    return write_page(folder / "compare.html", content | _ops(comparison.ops), comparison.categories.category)


def _verdict(comparison: Comparison) -> tuple[str, str]:
    """Return a word or two, and the sentence behind them."""
    before, after = comparison.before_needed_us, comparison.after_needed_us
    sentence = (
        f"The GPU needs {duration(before)} before and {duration(after)} after, {wording.per_unit(comparison)} "
        f"({wording.growth(before, after)})."
    )
    if not comparison.conclusive:
        return "Inconclusive", sentence
    if abs(comparison.delta_percent) < _SAME_WITHIN_PERCENT:
        return "About the same", sentence
    return "Slower" if after > before else "Faster", sentence


def _reasons(comparison: Comparison, waterfalls: dict[str, pd.DataFrame]) -> Iterator[str]:
    """Yield why the comparison is inconclusive or, if it is not, its largest changes."""
    if not comparison.conclusive:
        yield from comparison.diagnostics.message[comparison.diagnostics.inconclusive]
        return
    for label, table in (waterfalls | {"op": _named(comparison.ops)}).items():
        size = table.delta_exclusive_us.abs()
        largest = table.loc[size[size >= wording.LEAST_CHANGE_US].nlargest(1 if label == "op" else _REASONS).index]
        changes = map("{} {}".format, map(CODE.show, largest.name), map(wording.signed, largest.delta_exclusive_us))
        if len(largest):
            yield f"Most by {label}: {', '.join(changes)}."


def _waterfall_view(label: str, steps: pd.DataFrame) -> View:
    return views.view(label, steps, (Column(label.capitalize(), "name", TEXT), _BEFORE, _AFTER, _CHANGE), len(steps))


def _named(ops: pd.DataFrame) -> pd.DataFrame:
    return ops.assign(name=[wording.op_title(row) for row in ops.to_dict("records")])


def _ops(ops: pd.DataFrame) -> dict[str, Any]:
    """Return the lists of ops: those that changed, and those in only one run."""

    def listed(rows: pd.DataFrame, columns: Sequence[Column]) -> View:
        return told_apart(views.view("ops", rows, columns, _OPS), _OP_FIELDS)

    ops = _named(ops).assign(growth=ratio(100 * ops.delta_exclusive_us, ops.before_exclusive_us))
    matched = ops[~ops.matched_by.isin([f"only_{name}" for name in SIDES])]
    changed = matched[matched.delta_exclusive_us.abs() >= wording.LEAST_CHANGE_US]
    alone = {
        name: listed(ops[ops.matched_by == f"only_{name}"], (*_OP, Column("Launches", f"{name}_launches", RATE), time))
        for name, time in zip(SIDES, (_BEFORE, _AFTER), strict=True)
    }
    return {"changed": listed(changed, _CHANGED), "unchanged": len(matched) - len(changed), "alone": alone}
