"""`bench/`: a stand-alone script for each of the top findings, or the reason why it has none."""

import re
from collections.abc import Hashable
from pathlib import Path

import pandas as pd

from tracelens_graph.base.atomic import write_text
from tracelens_graph.base.grouping import grouped
from tracelens_graph.classify import Category
from tracelens_graph.render.csv_files import write_table
from tracelens_graph.render.handover.bench import from_config, registered_ops, triton_kernels
from tracelens_graph.render.handover.bench.source import Body, script
from tracelens_graph.render.handover.calls import LeftOut, TracedCall, need, strides_of, traced_calls
from tracelens_graph.tables.tables import Tables

_MOST_SCRIPTS = 10
_MOST_FINDINGS = 30
_BY_INDUCTOR = "Inductor generated it, and its source is not in the trace: see TORCHINDUCTOR_BENCHMARK_KERNEL"
_COLUMNS = ["finding", "kind", "op", "category", "input_dims", "phase", "script", "traced_us", "why_no_script"]


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    """Write the scripts, and `index.csv` with a row for each finding that was tried."""
    calls_of_row = grouped(traced_calls(tables), lambda call: call.row)
    folder = folder / "bench"
    folder.mkdir(exist_ok=True)
    index, paths = [], []
    of_op_row: dict[int, dict[Hashable, object]] = {}  # findings about the same op share its script
    for rank, finding in enumerate(tables.priorities.head(_MOST_FINDINGS).to_dict("records"), 1):
        op_row = finding["op_row"]
        try:
            need(pd.notna(op_row), "it is not about one op")
            if op_row not in of_op_row:
                call, body = _first_with_body(calls_of_row[op_row])
                name = re.sub("[^A-Za-z0-9]+", "_", call.entry.label.op).strip("_")[:40]
                paths.append(folder / f"{rank:02}_{name}.py")
                write_text(paths[-1], script(call, body))
                of_op_row[op_row] = {"script": paths[-1].name, "traced_us": round(body.traced_us, 3)}
            index.append({**finding, "finding": rank, **of_op_row[op_row]})
        except LeftOut as reason:
            index.append({**finding, "finding": rank, "why_no_script": str(reason)})
        if len(paths) == _MOST_SCRIPTS:
            break
    return [write_table(pd.DataFrame(index, columns=_COLUMNS), folder / "index.csv"), *paths]


def _first_with_body(calls: list[TracedCall]) -> tuple[TracedCall, Body]:
    """Return the first of a row's calls that can be rebuilt. They differ in their steps' lengths or routing."""
    reasons = []
    for call in calls:
        try:
            return call, _body(call)
        except LeftOut as reason:
            reasons.append(reason)
    raise reasons[0] if reasons else LeftOut("the kernel filter hides its main kernel")


def _body(call: TracedCall) -> Body:
    op, label = call.op, call.entry.label
    need(not label.op.startswith("triton_"), _BY_INDUCTOR)
    if op is None:
        return from_config.body(call)
    if op.name in triton_kernels.KERNELS:
        return triton_kernels.body(call, op)
    lacks_strides = any(arg.dims and strides_of(arg) is None for arg in op.args)
    if (lacks_strides and call.entry.category == Category.GEMM) or from_config.is_callable_expert_product(call):
        return from_config.body(call)
    return registered_ops.body(call, op)
