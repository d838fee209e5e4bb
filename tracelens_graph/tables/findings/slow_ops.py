"""Ops that are far from their roofline, and large ones that have none."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tracelens_graph.base.arrays import Floats
from tracelens_graph.classify import Category
from tracelens_graph.tables.columns import ratio
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.gains import GAINS
from tracelens_graph.tables.ops import OpRows

_MAX_SLOW = 100
_MAX_UNMODELLED = 10
_LARGE_PERCENT = 2


def slow_ops(rows: OpRows, claimed_us: Floats, in_layers_us: Floats) -> Iterator[Finding]:
    """Yield the ops with the most recoverable time, less what other findings count."""
    ops = rows.table
    left = np.clip(1 - np.nan_to_num(ratio(claimed_us, ops.exclusive_us)), 0, 1).round(12)
    ops = ops.assign(
        call_us=ratio(ops.time_us, ops.calls),
        time_us=ops.time_us * left,
        **{name: (ops[name] * left - in_layers_us).clip(lower=0) for name in GAINS},
    )
    for op in ops[ops.recoverable_us > 0].nlargest(_MAX_SLOW, "recoverable_us").itertuples():
        yield _finding(op, f"{op.bound!s}_bound", _advice(op))


def unmodelled_ops(rows: OpRows, claimed_us: Floats) -> Iterator[Finding]:
    ops = rows.table
    large = ops.roofline_time_us.isna() & (ops.time_percent >= _LARGE_PERCENT) & (claimed_us == 0)
    for op in ops[large & (ops.category != Category.COMMUNICATION)].head(_MAX_UNMODELLED).itertuples():
        yield _finding(
            op,
            "no_roofline",
            f"Takes {op.time_percent:.0f}% of the GPU time, with no roofline: {op.why_no_roofline!s}.",
        )


def _finding(op: Any, kind: str, advice: str) -> Finding:
    described = (op.category, op.kernel, op.input_dims, op.phase, op.roofline_time_fraction, op.Index)
    gains = (op.recoverable_us_min, op.recoverable_us_max)
    return Finding(kind, op.op, advice, op.time_us, op.recoverable_us, *described, *gains)


def _advice(op: Any) -> str:
    if op.bound == "latency":
        return f"Takes {op.call_us:,.1f} us a call for work too small to fill the GPU."
    rate = f"{op.gb_per_s:,.0f} GB/s" if op.bound == "memory" else f"{op.tflops:,.1f} TFLOP/s"
    roof = "bandwidth" if op.bound == "memory" else "compute"
    return f"Reaches {rate}, {op.roofline_time_fraction:.0%} of the {roof} roof."
