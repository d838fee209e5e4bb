"""`bench/`: a stand-alone script for each of the top findings, or the reason why it has none."""

import re
from collections import defaultdict
from pathlib import Path

import pandas as pd

from tracelens_graph.base.atomic import write_text
from tracelens_graph.classify import Category
from tracelens_graph.render.csv_files import write_table
from tracelens_graph.render.handover.bench import registered_ops, triton_kernels
from tracelens_graph.render.handover.bench.source import Body, script, tensor
from tracelens_graph.render.handover.calls import LeftOut, TracedCall, need, strides_of, traced_calls
from tracelens_graph.render.handover.products import blas_product
from tracelens_graph.tables.tables import Tables

_MOST_SCRIPTS = 10
_MOST_FINDINGS = 30
_COLUMNS = ["finding", "kind", "op", "category", "input_dims", "phase", "script", "traced_us", "why_no_script"]


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    """Write the scripts, and `index.csv` with a row for each finding that was tried."""
    calls_of_row = defaultdict(list)
    for call in traced_calls(tables):
        calls_of_row[call.row].append(call)
    folder = folder / "bench"
    folder.mkdir(exist_ok=True)
    index, paths = [], []
    for rank, finding in enumerate(tables.priorities.head(_MOST_FINDINGS).to_dict("records"), 1):
        row = {**finding, "finding": rank}
        try:
            need(pd.notna(finding["op_row"]), "it is not about one op")
            call, body = _first_with_body(calls_of_row[finding["op_row"]])
        except LeftOut as reason:
            index.append({**row, "why_no_script": str(reason)})
            continue
        name = re.sub("[^A-Za-z0-9]+", "_", call.entry.label.op).strip("_")[:40]
        paths.append(folder / f"{rank:02}_{name}.py")
        write_text(paths[-1], script(call, body))
        index.append({**row, "script": paths[-1].name, "traced_us": round(call.median_us, 3)})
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
    is_inductors = label.op.startswith("triton_")
    need(
        not is_inductors,
        "Inductor generated it, and its source is not in the trace: see TORCHINDUCTOR_BENCHMARK_KERNEL",
    )
    lacks_layout = op is None or any(arg.dims and strides_of(arg) is None for arg in op.args)
    if label.category == Category.GEMM and lacks_layout:
        return _linear_body(call)
    if op is None:
        raise LeftOut("its arguments are not recorded: use `tracelens-graph record`")
    return triton_kernels.body(call, op) if op.name in triton_kernels.KERNELS else registered_ops.body(call, op)


def _linear_body(call: TracedCall) -> Body:
    product = blas_product(call)
    m, n, k, dtype = product.m, product.n, product.k, product.x.dtype
    lines = [
        *["torch.backends.cuda.matmul.allow_tf32 = True"] * product.is_tf32,
        f"x = {tensor((m, k), (k, 1), dtype)}",
        f"weight = {tensor((n, k), (k, 1), dtype)}",
        f"bias = {tensor((n,), (1,), dtype) if product.bias else None}",
        "return partial(torch.nn.functional.linear, x, weight, bias)",
    ]
    return Body(lines, list(product.assumptions))
