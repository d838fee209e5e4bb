"""`report.html`: the page of one run."""

from pathlib import Path
from typing import Any

from tracelens_graph.render import summary, views
from tracelens_graph.render.pages.coverage import coverage_warning
from tracelens_graph.render.pages.differences import told_apart
from tracelens_graph.render.pages.op_details import op_details
from tracelens_graph.render.pages.page import write_page
from tracelens_graph.render.pages.step_order import step_views
from tracelens_graph.render.pages.titles import joined, run_name, run_title
from tracelens_graph.render.plots.layers import layer_figures
from tracelens_graph.render.plots.roofline import plotted_rows, roofline_figures
from tracelens_graph.render.plots.timeline import MOST_GPUS, timeline_figures
from tracelens_graph.render.tiles import tiles
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.metadata import distributed

# The most that the page holds of each. They keep its size apart from the trace's.
_OPS = 1000
_FINDINGS = 40
_GRAPHS = 8
_LAYER_ROWS = 150
_ROWS = 64
_GAPS = 10
_DIAGNOSTICS = 100
_TABLES = ("categories", "parts", "stages", "modules", "phases", "timeline", "graphs", "coverage")
# These qualify single rows, which say so themselves. Any other code may put the whole report in doubt.
_ROUTINE_CODES = ("assumed", "above_roofline", "one_off_stall", "no_roofline")
# What can tell two ops apart, the easiest to read first.
_OP_FIELDS = ("role", "short_name", "input_dims", "dtypes", "kernel", "op", "shape_provenance", "why_no_roofline")


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    findings = told_apart(views.findings_view(tables, _FINDINGS), ("phase", "input_dims", "kernel"))
    finding_of_op = {row.facts["op_row"]: number for number, row in reversed(list(enumerate(findings.rows)))}
    panels = {
        "roofline": roofline_figures(tables, _OPS, finding_of_op.keys()),
        "timeline": timeline_figures(tables),
        "by-layer": list(layer_figures(tables)),
    }
    links = {"findings": findings, "finding_of_op": finding_of_op, "dots": plotted_rows(panels["roofline"])}
    content = _heading(tables) | _sections(tables) | links
    return [write_page(folder / "report.html", content, tables.analysis.categories, panels)]


def _heading(tables: Tables) -> dict[str, Any]:
    trace = tables.analysis.trace
    is_one_of_several = trace.rank or (distributed(trace.metadata, "world_size") or 1) > 1
    rank = trace.rank if is_one_of_several and tables.timeline["rank"].nunique() == 1 else None
    name, model = run_name(trace.path), tables.analysis.model_name
    return {
        "title": run_title(trace.path, summary.gpu_names(tables), rank, model),
        "name": joined(model, name),
        "facts": summary.headline(tables).removeprefix(f"{name}: "),
        "narrowing": views.narrowing(tables),
        "coverage_warning": coverage_warning(tables),
        "warnings": [(code, message) for code, message in summary.notes(tables) if code not in _ROUTINE_CODES],
        "tiles": tiles(tables),
    }


def _sections(tables: Tables) -> dict[str, Any]:
    ops = told_apart(views.ops_view(tables, _OPS), _OP_FIELDS)
    layers, layers_left_out = views.layer_views(tables, _GRAPHS, _LAYER_ROWS)
    return {
        **{table: views.plain_view(tables, table, _ROWS) for table in _TABLES},
        "gaps": views.plain_view(tables, "gaps", _GAPS),
        "ops": ops,
        "details": op_details(tables, ops),
        "layers": [(title, told_apart(view, ["kernel"])) for title, view in layers],
        "layers_left_out": layers_left_out,
        "steps": [(title, told_apart(view, ["kernel"])) for title, view in step_views(tables)],
        "has_parts": tables.parts.part.notna().any(),
        "several_steps": tables.analysis.steps_with_events > 1,
        "plotted_gpus": MOST_GPUS if len(tables.timeline) > MOST_GPUS else None,
        "diagnostics": tables.diagnostics.head(_DIAGNOSTICS).to_numpy().tolist(),
        "more_diagnostics": max(len(tables.diagnostics) - _DIAGNOSTICS, 0),
    }
