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
_NEAR_ROOF = 0.7
_EXPERTS = "tune the expert kernels' tile sizes for this token count, or try another MoE back end"
_ATTENTION = "try more KV splits for a small batch, a larger page size, or another attention back end"
_TRAINING_ATTENTION = "try another attention back end, or pack the sequences so that none is padded"
_REMEDIES = {
    "memory": {
        Category.GEMM: "tune the kernel choice for this skinny shape (split-K, a smaller tile), or try another library",
        **dict.fromkeys((Category.MOE_FUSED, Category.MOE_UNFUSED), _EXPERTS),
        **dict.fromkeys((Category.SDPA_FWD, Category.MLA), _ATTENTION),
        Category.MEMORY: "avoid the copy by keeping the layout and dtype that its consumer needs",
    },
    "compute": {
        Category.GEMM: "tune the tile size for this shape, and check that M, N and K are multiples of it",
        **dict.fromkeys((Category.SDPA_FWD, Category.SDPA_BWD, Category.MLA), "try another attention back end"),
        Category.CONV: "try channels-last tensors and the library's autotuning",
        **dict.fromkeys((Category.MOE_FUSED, Category.MOE_UNFUSED), _EXPERTS),
    },
}
_GENERAL = {
    "memory": "check for strided or unvectorised access and low occupancy, or fuse it with a neighbour",
    "compute": "check that it uses the matrix units, and tune its tile size",
}
_AT_ROOF = {"memory": "moving fewer bytes (narrower dtypes, fusion)", "compute": "a narrower dtype or less work"}


def slow_ops(rows: OpRows, claimed_us: Floats, in_layers_us: Floats, *, is_training: bool) -> Iterator[Finding]:
    """Yield the ops with the most recoverable time, less what the findings on fusion and on slow layers count."""
    ops = rows.table
    left = np.clip(1 - np.nan_to_num(ratio(claimed_us, ops.exclusive_us)), 0, 1).round(12)
    ops = ops.assign(
        call_us=ratio(ops.time_us, ops.calls),
        time_us=ops.time_us * left,
        **{name: (ops[name] * left - in_layers_us).clip(lower=0) for name in GAINS},
    )
    for op in ops[ops.recoverable_us > 0].nlargest(_MAX_SLOW, "recoverable_us").itertuples():
        yield _finding(op, f"{op.bound!s}_bound", _advice(op, is_training))


def unmodelled_ops(rows: OpRows) -> Iterator[Finding]:
    ops = rows.table
    large = ops.roofline_time_us.isna() & (ops.time_percent >= _LARGE_PERCENT)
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


def _advice(op: Any, is_training: bool) -> str:
    if op.bound == "latency":
        return (
            f"Takes {op.call_us:,.1f} us a call for work too small to fill the GPU: fuse it with a "
            "neighbour, spread it over more blocks, or batch more work into each call."
        )
    rate = f"{op.gb_per_s:,.0f} GB/s" if op.bound == "memory" else f"{op.tflops:,.1f} TFLOP/s"
    roof = "bandwidth" if op.bound == "memory" else "compute"
    reached = f"Reaches {rate}, {op.roofline_time_fraction:.0%} of the {roof} roof"
    if op.roofline_time_fraction >= _NEAR_ROOF:
        return f"{reached}: tuning wins little, and more needs {_AT_ROOF[op.bound]}."
    remedy = _REMEDIES[op.bound].get(op.category, _GENERAL[op.bound])
    return f"{reached}: {_TRAINING_ATTENTION if is_training and remedy == _ATTENTION else remedy}."
