"""The tables as people read them, for the page, Markdown and notebooks: few columns, rounded, and bounded.

All cells are plain text. A renderer escapes them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import pandas as pd

from tracelens_graph.base.text import counted, printable, shorten
from tracelens_graph.render.summary import UNKNOWN, compact_dims, duration, findings_in_order, percent, refuted_range
from tracelens_graph.shapes.ledger import is_synthetic
from tracelens_graph.tables.tables import Tables

_LONGEST_NAME = 200
_LEAST_GAP_US = 1
FIGURES = ("number", "share", "fraction")  # the looks of columns that hold numbers


class Style(NamedTuple):
    look: Literal["text", "category", "code", "number", "share", "fraction"]
    show: Callable[[Any], str]


def _name(text: str) -> str:
    return printable(shorten(text, _LONGEST_NAME))


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.01 or value == 0 else "<0.01"


def _percent(value: float) -> str:
    return "<0.1%" if 0 < value < 0.05 else percent(value, 1)


def _fraction(value: float) -> str:
    return "<1%" if 0 < value < 0.005 else percent(100 * value)


TEXT, CATEGORY, CODE = Style("text", _name), Style("category", _name), Style("code", _name)
WORDS = Style("text", lambda name: name.replace("_", " "))
YES_NO = Style("text", lambda true: "yes" if true else "no")
SHAPES = Style("code", lambda dims: _name(compact_dims(dims)))
COUNT, RATE, TIME = Style("number", "{:,.0f}".format), Style("number", _rate), Style("number", duration)
PERCENT, SHARE, FRACTION = Style("number", _percent), Style("share", _percent), Style("fraction", _fraction)


class Column(NamedTuple):
    title: str
    source: str
    style: Style


@dataclass(frozen=True)
class Row:
    cells: dict[str, str]  # by the column's source
    facts: dict[str, Any]  # the table's whole row, with None for what is unknown


@dataclass(frozen=True)
class View:
    columns: list[Column]
    rows: list[Row]
    left_out: str  # a sentence, or nothing


def view(name: str, table: pd.DataFrame, columns: Sequence[Column], most: int) -> View:
    """Return the first rows, without the columns that are unknown in all of them."""
    shown = table.head(most)
    kept = [column for column in columns if shown[column.source].notna().any()]
    rows = []
    for record in shown.to_dict("records"):
        facts = {str(key): None if pd.isna(value) else value for key, value in record.items()}
        cells = {
            source: UNKNOWN if facts[source] is None else style.show(facts[source]) for _, source, style in columns
        }
        if possible := refuted_range(record):
            cells["roofline_time_fraction"] = possible
        rows.append(Row(cells, facts))
    rest = table.iloc[most:]
    share = f" ({_percent(rest.time_percent.sum())} of the GPU time)" if "time_percent" in table else ""
    left_out = f"Left out: {counted(len(rest), 'more row')}{share}. The {name} table has them all."
    return View(kept, rows, left_out if len(rest) else "")


_TIME, _SHARE = Column("Time", "time_us", TIME), Column("Share", "time_percent", SHARE)
OF_ROOFLINE_COLUMN = Column("Of roofline", "roofline_time_fraction", FRACTION)
_RECOVERABLE = Column("Recoverable", "recoverable_us", TIME)
_MODELLED = Column("Modelled", "modelled_percent", Style("number", percent))
CATEGORY_COLUMN, SHAPES_COLUMN = Column("Category", "category", CATEGORY), Column("Shapes", "input_dims", SHAPES)
_RANK, _BOUND = Column("Rank", "rank", COUNT), Column("Bound", "bound", TEXT)
_TOTALS = (_TIME, _SHARE, OF_ROOFLINE_COLUMN, _MODELLED, _RECOVERABLE)
_PLAIN = {
    "categories": (CATEGORY_COLUMN, Column("Exclusive", "exclusive_us", TIME), *_TOTALS),
    "parts": (Column("Phase", "phase", TEXT), Column("Part", "part", TEXT), *_TOTALS),
    "stages": (Column("Stage", "stage", TEXT), *_TOTALS),
    "modules": (
        Column("Module", "module", CODE),
        Column("With submodules", "inclusive_us", TIME),
        *_TOTALS,
        Column("Forward", "forward_us", TIME),
        Column("Backward", "backward_us", TIME),
    ),
    "coverage": (Column("Shapes from", "shape_provenance", TEXT), _TIME, _SHARE, _MODELLED),
    "phases": (
        Column("Phase", "phase", TEXT),
        Column("Steps", "steps", COUNT),
        Column("Requests", "mean_requests", RATE),
        Column("Tokens", "mean_tokens", RATE),
        Column("Padding", "padding_percent", PERCENT),
        *(Column(f"Wall p{share}", f"wall_p{share}_us", TIME) for share in (50, 90, 99)),
        Column("GPU p50", "gpu_p50_us", TIME),
        Column("Tokens/s", "tokens_per_s", RATE),
        Column("At the roofline", "roofline_tokens_per_s", RATE),
        Column("MFU", "mfu_percent", PERCENT),
        Column("Bandwidth", "bandwidth_percent", PERCENT),
    ),
    "timeline": (
        _RANK,
        Column("Device", "device", COUNT),
        Column("GPU", "gpu", TEXT),
        Column("Span", "span_us", TIME),
        Column("Compute", "compute_us", TIME),
        Column("Exposed communication", "exposed_communication_us", TIME),
        Column("Exposed copies", "exposed_memory_us", TIME),
        Column("Idle", "idle_us", TIME),
        Column("Idle inside replays", "idle_inside_replays_us", TIME),
        Column("Between launches", "idle_between_launches_us", TIME),
        Column("Between steps", "idle_between_steps_us", TIME),
        Column("Idle is reliable", "idle_reliable", YES_NO),
    ),
    "gaps": (
        Column("Gap", "idle_us", TIME),
        _RANK,
        Column("Step", "step", COUNT),
        Column("Place", "place", WORDS),
        Column("Recurs", "recurs", YES_NO),
        Column("Host call", "host_call", CODE),
        Column("Next kernel", "kernel_after", CODE),
    ),
    "graphs": (
        Column("Graph", "graph", COUNT),
        Column("Capture", "capture", CODE),
        Column("Replays", "replays", COUNT),
        Column("Nodes", "nodes", COUNT),
        _TIME,
        Column("Linked", "linked_percent", PERCENT),
        Column("Lost events", "lost_events", COUNT),
    ),
}
_SENTENCE = Style("text", lambda text: printable(shorten(text, 1000)))
_FINDINGS = (
    _RECOVERABLE,
    Column("At least", "recoverable_us_min", TIME),
    Column("At most", "recoverable_us_max", TIME),
    Column("Of the run", "recoverable_percent", PERCENT),
    Column("Per step", "recoverable_us_per_step", TIME),
    Column("Finding", "name", CODE),
    SHAPES_COLUMN,
    Column("Advice", "advice", _SENTENCE),
    Column("Action", "action", _SENTENCE),
)
_OPS = (
    *(Column("Op", "name", CODE), SHAPES_COLUMN, CATEGORY_COLUMN, Column("Phase", "phase", TEXT)),
    *(Column("Calls", "calls", COUNT), _TIME, _SHARE, Column("TFLOP/s", "tflops", RATE)),
    *(Column("GB/s", "gb_per_s", RATE), OF_ROOFLINE_COLUMN, _BOUND, _RECOVERABLE),
)
_LAYER = (
    *(Column("Kernel", "short_name", CODE), Column("Op", "op", CODE), SHAPES_COLUMN, CATEGORY_COLUMN),
    *(Column("Part", "part", TEXT), Column("Mean", "mean_us", TIME), Column("Share", "layer_percent", SHARE)),
    *(OF_ROOFLINE_COLUMN, _BOUND),
)


def plain_view(tables: Tables, name: str, most: int) -> View:
    table = getattr(tables, name)
    return view(name, table[table.idle_us >= _LEAST_GAP_US] if name == "gaps" else table, _PLAIN[name], most)


def findings_view(tables: Tables, most: int) -> View:
    return view("priorities", _described(tables, findings_in_order(tables)), _FINDINGS, most)


def ops_view(tables: Tables, most: int) -> View:
    return view("ops", _described(tables, tables.ops), _OPS, most)


def layer_views(tables: Tables, most_graphs: int, most: int) -> tuple[list[tuple[str, View]], str]:
    """Return a title and a view for each kind of layer in the graphs that take the most time, and what is left out."""
    layers, graphs = tables.layers, tables.graphs
    graphs = graphs[graphs.graph.isin(layers.graph)].sort_values("time_us", ascending=False, kind="stable")
    found = []
    for graph in graphs.head(most_graphs).to_dict("records"):
        batch = f", {counted(graph['padded_tokens'], 'token')}" if pd.notna(graph["padded_tokens"]) else ""
        for _, own in layers[layers.graph == graph["graph"]].groupby("kind"):
            count, numbers, time = own.layers.iloc[0], own.layer_numbers.iloc[0], duration(own.mean_us.sum())
            which = (
                f"{count} repeats of" if pd.isna(numbers) else f"layer{'s' * bool(count > 1)} {shorten(numbers, 40)} at"
            )
            title = f"Graph {graph['graph']}{batch}: {which} {time}"
            found.append((title, view("layers", own.assign(op=roles_or_ops(own)), _LAYER, most)))
    rest = max(len(graphs) - most_graphs, 0)
    return found, f"Left out: {counted(rest, 'smaller graph')}. The layers table has them all." if rest else ""


def roles_or_ops(table: pd.DataFrame) -> "pd.Series[Any]":
    """Return what to show beside each row's kernel: its role, else its op, and nothing for a synthetic op."""
    return table.role.where(table.role.notna(), table.op.mask(table.op.map(is_synthetic)))


def op_name(tables: Tables, op: str, kernel: object) -> str:
    """Return the name to show for an op. For a synthetic op, that is its kernel's short name."""
    return tables.analysis.classifier.classify(str(kernel)).short_name if is_synthetic(op) else op


def _described(tables: Tables, table: pd.DataFrame) -> pd.DataFrame:
    kernels = tables.kernels[["kernel", "short_name", "source", "source_note"]].astype(object)
    merged = table.astype({"kernel": object}).merge(kernels, "left", on="kernel")
    names = list(map(partial(op_name, tables), table.op, table.kernel))
    return merged.assign(name=names, phase=merged.phase.mask(merged.phase == "unknown"))


def narrowing(tables: Tables) -> list[str]:
    """Return sentences that say how the report is narrowed, if it is."""
    selection, lines = tables.analysis.selection, []
    if not selection.in_steps.all() or not selection.steps.all():
        lines.append(f"Narrowed to {int(selection.steps.sum()):,} of {counted(len(selection.steps), 'step')}.")
    if selection.by_kernel:
        lines.append("Narrowed to some kernels. Shares, steps and idle time still count all kernels.")
    return lines
