"""How a change is put in words, on the screen and on the page."""

from typing import Any

import pandas as pd

from tracelens_graph.base.text import counted
from tracelens_graph.classify import name_facts
from tracelens_graph.comparison.result import Comparison
from tracelens_graph.comparison.side import Side
from tracelens_graph.render.summary import UNKNOWN, compact_dims, duration
from tracelens_graph.shapes.ledger import is_synthetic

LEAST_CHANGE_US = 0.05  # a smaller one would read as 0.0 us


def describe_side(side: Side) -> str:
    """Return a run's GPUs, and how many steps and replays it has."""
    steps, replays = (int(units.kinds.units.sum()) for units in (side.steps, side.replays))
    counts = [counted(count, noun) for count, noun in ((steps, "step"), (replays, "replay")) if count]
    return ", ".join([side.gpus or "no GPU events", *counts])


def per_unit(comparison: Comparison) -> str:
    return "in all" if comparison.unit == "run" else f"per {comparison.unit}"


def op_title(row: dict[Any, Any]) -> str:
    """Return a row's op with its shapes or, failing those, with its kernel's short name."""
    kernel = row["after_kernel"] if pd.notna(row["after_kernel"]) else row["before_kernel"]
    short_name = name_facts(kernel.partition("; ")[0]).short_name
    if is_synthetic(row["op"].partition("; ")[0]):
        return short_name
    shapes = compact_dims(row["input_dims"]) if pd.notna(row["input_dims"]) else short_name
    return shapes if shapes == row["op"] else f"{row['op']} {shapes}"


def signed(delta_us: float) -> str:
    return "+" * (delta_us > 0) + duration(delta_us)


def growth(before: float, after: float) -> str:
    return f"{round(100 * (after - before) / before, 1) + 0.0:+.1f}%" if before and after else UNKNOWN


def gate_verdict(comparison: Comparison, limit: float) -> str:
    """Return what `--fail-above` says of a conclusive comparison."""
    failed = comparison.delta_percent > limit
    verdict = "Regression: {} is above the limit of {}" if failed else "Passed: {} is within the limit of {}"
    return verdict.format(f"{comparison.delta_percent:+.2f}%", f"{limit:+g}%")
