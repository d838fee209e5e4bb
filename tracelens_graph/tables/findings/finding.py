"""One row of the priorities table."""

from math import nan
from typing import NamedTuple


class Finding(NamedTuple):
    kind: str
    op: str
    advice: str
    time_us: float
    recoverable_us: float = nan
    category: str | None = None
    kernel: str | None = None
    input_dims: str | None = None
    phase: str | None = None
    roofline_time_fraction: float = nan
    op_row: int | None = None
    recoverable_us_min: float = 0.0
    recoverable_us_max: float = nan  # NaN stands for `recoverable_us`
