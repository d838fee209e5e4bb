"""The categories table, and the coverage table: two ways to sum up the ops."""

from typing import Any

import numpy as np
import pandas as pd

from tracelens_graph.graphs.linked import Health
from tracelens_graph.shapes.waterfall import PROVENANCES
from tracelens_graph.tables.columns import largest_first, ratio
from tracelens_graph.tables.ops import OpRows

_FRACTIONS = ("roofline_time_fraction_min", "roofline_time_fraction_max")
_RANGES = ("recoverable_us_min", "recoverable_us_max")
_HEALTH = ("launches_without_kernels", "replays_cut_short", "lost_events", "kernels_without_launches")


def categories_table(rows: OpRows) -> pd.DataFrame:
    """Return the categories by falling exclusive time: a kernel that waits for the one before it is not slow."""
    return largest_first(_summed(rows, "category"), "exclusive_us", "category").reset_index(drop=True)


def coverage_table(rows: OpRows, health: Health) -> pd.DataFrame:
    """Return a row per source of shapes. Each repeats the whole trace's counts of lost events."""
    table = _summed(rows, "shape_provenance")
    table = table.iloc[np.argsort([PROVENANCES.index(name) for name in table.shape_provenance])]
    columns = ["shape_provenance", "launches", "time_us", "time_percent", "modelled_percent"]
    counts = {f"trace_{name}": getattr(health, name) for name in _HEALTH}
    return table[columns].assign(**counts).reset_index(drop=True)


def _summed(rows: OpRows, by: str) -> pd.DataFrame:
    ops = rows.table
    with_roofline = ops.time_us.where(ops.roofline_time_us.notna(), 0)
    as_times = {name: ops[name] * rows.modelled_us for name in _FRACTIONS}
    grouped = ops.assign(modelled_us=rows.modelled_us, with_roofline=with_roofline, **as_times).groupby(by)

    def total(column: str) -> Any:
        return grouped[column].sum(min_count=1).to_numpy()

    time_us = total("time_us").round(3)  # whole nanoseconds
    return pd.DataFrame(
        {
            by: grouped.size().index,
            "launches": total("launches"),
            "time_us": time_us,
            "time_percent": total("time_percent"),
            "flops": total("flops"),
            "bytes": total("bytes"),
            "roofline_time_us": total("roofline_time_us"),
            "roofline_time_fraction": ratio(total("roofline_time_us"), total("modelled_us")),
            "above_roofline": grouped["above_roofline"].any().to_numpy(),
            "modelled_percent": ratio(100 * total("with_roofline"), time_us).round(9),
            "recoverable_us": total("recoverable_us"),
            "exclusive_us": total("exclusive_us").round(3),
            **{name: total(name) for name in _RANGES},
            **{name: ratio(total(name), total("modelled_us")) for name in _FRACTIONS},
            "assumption_refuted": grouped["assumption_refuted"].any().to_numpy(),
        }
    )
