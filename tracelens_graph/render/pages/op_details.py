"""What an op's row shows when it is opened: its work, its model, and each of its kernels."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tracelens_graph.base.arrays import distinct, sums
from tracelens_graph.base.text import counted
from tracelens_graph.render.summary import duration
from tracelens_graph.render.views import RATE, View
from tracelens_graph.shapes.ledger import is_synthetic
from tracelens_graph.tables.category_ops import model_parameters
from tracelens_graph.tables.tables import Tables

_CONTEXT = {
    "role": "Role",
    "input_dims": "Shapes",
    "dtypes": "Dtypes",
    "shape_provenance": "Shapes from",
    "geometry": "Launch",
    "module": "Module",
    "call_site": "Call site",
}
_PREFIXES = (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3))


class KernelRow(NamedTuple):
    name: str
    short_name: str
    usage: str
    source: str


class Details(NamedTuple):
    facts: list[tuple[str, str]]  # a title and a text
    kernels: list[KernelRow]  # the slowest first


def op_details(tables: Tables, ops: View) -> list[Details]:
    """Return the details of each row of the view, which holds the first rows of the ops table."""
    kernels, found = _kernels(tables, len(ops.rows)), []
    for number, row in enumerate(ops.rows):
        op, model = row.facts, model_parameters(tables.analysis, tables.op_rows, number)
        facts = [
            *_work(op),
            ("Model", _describe_model(model)),
            ("Assumptions", op["assumptions"] or ("none" if model else None)),
            ("No roofline", op["why_no_roofline"]),
            ("Op", None if is_synthetic(op["op"]) else op["op"]),
            *((title, op[column]) for column, title in _CONTEXT.items()),
        ]
        found.append(Details([(title, text) for title, text in facts if text], kernels[number]))
    return found


def _work(op: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if not (calls := op["calls"]):
        return
    yield "Time", f"{duration(op['time_us'] / calls)} a call, in {counted(calls, 'call')}"
    if op["bytes"] is None:
        return
    for title, column, unit in (("FLOPs", "flops", "FLOP"), ("Bytes", "bytes", "B")):
        yield title, f"{_amount(op[column] / calls, unit)} a call, {_amount(op[column], unit)} in all"
    if op["bytes_min"] != op["bytes_max"]:
        low, high = (_amount(op[f"bytes_{end}"] / calls, "B") for end in ("min", "max"))
        yield "Range of bytes", f"{low} to {high} a call"
    if op["flops"] and op["bytes"]:
        yield "FLOPs per byte", RATE.show(op["flops"] / op["bytes"])
    if op["gb_per_s"] is not None:
        yield "Rates", f"{RATE.show(op['tflops'])} TFLOP/s, {RATE.show(op['gb_per_s'])} GB/s"
    if op["roofline_time_us"] is not None:
        yield "At the roofline", f"{RATE.show(op['roofline_time_us'] / calls)} us a call"
    if op["recoverable_us_max"]:
        low, high = (duration(op[f"recoverable_us_{end}"]) for end in ("min", "max"))
        yield "Recoverable", f"{low} to {high} in all"


def _amount(value: float, unit: str) -> str:
    prefix, size = next(((prefix, size) for prefix, size in _PREFIXES if value >= size), ("", 1))
    return f"{RATE.show(value / size)} {prefix}{unit}"


def _describe_model(parameters: dict[str, Any]) -> str | None:
    """Return text such as "Gemm: m=8, n=4096", without the parameters that are not set."""
    sizes = (
        f"{name}={round(value, 2) if isinstance(value, float) else value}"
        for name, value in parameters.items()
        if name != "model" and value is not None and value is not False
    )
    return f"{parameters['model']}: {', '.join(sizes)}" if parameters else None


def _kernels(tables: Tables, rows: int) -> dict[int, list[KernelRow]]:
    """Return the kernels of the first rows. The ops table names only the main one, and not its helpers."""
    analysis, gpu = tables.analysis, tables.analysis.trace.gpu
    row = tables.op_rows.of_entry[analysis.ledger.of_event]
    events = np.flatnonzero(analysis.selection.shown & (row < rows))
    use, first = distinct(row[events], gpu.name[events])
    time_us, launches = sums(use, gpu.duration[events], len(first)) / 1000, np.bincount(use)
    known = tables.kernels.fillna({"source": "", "source_note": ""}).set_index("kernel").to_dict("index")
    found = defaultdict(list)
    for at in np.argsort(-time_us, kind="stable").tolist():
        event = events[first[at]]
        kernel = known[name := analysis.trace.names[gpu.name[event]]]
        usage = f"{duration(time_us[at])} in {counted(launches[at], 'launch', 'launches')}"
        source = "; ".join(filter(None, (kernel["source"], kernel["source_note"])))
        found[int(row[event])].append(KernelRow(name, kernel["short_name"], usage, source))
    return found
