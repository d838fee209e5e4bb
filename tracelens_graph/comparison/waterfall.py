"""The steps from the time that the GPU needed before to what it needs after."""

import numpy as np
import pandas as pd

from tracelens_graph.comparison.result import Comparison
from tracelens_graph.comparison.wording import LEAST_CHANGE_US

_TIMES = ["before_exclusive_us", "after_exclusive_us", "delta_exclusive_us"]


def waterfall(comparison: Comparison, table: pd.DataFrame, label: str) -> pd.DataFrame:
    """Return the rows "Before", each of the table's, and "After". A row's bar runs from `start_us` to `end_us`.

    Exclusive times leave out the gaps inside replays, and count twice what overlaps on two streams. A row of its own
    holds that, so that the steps add up. The axis begins at the totals' `start_us`: above 0 if that shows small steps.
    """
    before, after = comparison.before_needed_us, comparison.after_needed_us
    steps = table.assign(name=table[label].fillna(f"no {label}"))[["name", label, *_TIMES]].to_dict("records")
    rest = np.array([before, after, after - before]) - table[_TIMES].sum().to_numpy()
    if np.abs(rest).max() >= LEAST_CHANGE_US:
        steps.append({"name": "gaps and overlap", **dict(zip(_TIMES, rest, strict=True))})
    levels = np.cumsum([before, *(step["delta_exclusive_us"] for step in steps)])
    origin = max(levels.min() - np.ptp(levels) / 4, 0) if np.ptp(levels) else 0
    rows = [{"name": "Before", "before_exclusive_us": before}, *steps, {"name": "After", "after_exclusive_us": after}]
    table = pd.DataFrame(rows, columns=["name", label, *_TIMES])
    return table.assign(start_us=[origin, *levels[:-1], origin], end_us=[*levels, after])
