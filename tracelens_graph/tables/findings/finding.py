"""One row of the priorities table."""

from math import nan
from typing import NamedTuple

from tracelens_graph.servers.action import Facts


class Finding(NamedTuple):
    kind: str
    op: str
    advice: str  # what the evidence shows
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
    facts: Facts = Facts()  # what the choice of its action needs besides
