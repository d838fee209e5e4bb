"""`report.html`: one file that works offline. Jinja escapes every name, and the page's policy forbids any fetch."""

from base64 import b64encode
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson

from tracelens_graph.base.atomic import write_text
from tracelens_graph.base.errors import TraceError, how_to_install
from tracelens_graph.base.text import printable, shorten
from tracelens_graph.classify import colour_of
from tracelens_graph.render import summary, views
from tracelens_graph.render.plots.figure import Figure
from tracelens_graph.render.plots.roofline import roofline_figures
from tracelens_graph.render.plots.timeline import MOST_GPUS, timeline_figures
from tracelens_graph.render.tiles import LEAST_MODELLED_PERCENT, tiles
from tracelens_graph.tables.tables import Tables

try:
    import jinja2
    from plotly.offline import get_plotlyjs
except ImportError as error:
    raise TraceError(f"format html needs the package {error.name}. {how_to_install('html')}") from None

_TEMPLATES = Path(__file__).with_name("templates")
_OPS = 1000
_FINDINGS = 30
_GRAPHS = 8
_LAYER_ROWS = 150
_ROWS = 64
_GAPS = 10
_DIAGNOSTICS = 100
_LONGEST_TEXT = 1000
# These qualify single rows, which say so themselves. Any other code may put the whole report in doubt.
_ROUTINE_CODES = ("assumed", "above_roofline", "one_off_stall")


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": _text, "percent": views.PERCENT.show, "duration": summary.duration}
    panels = {"roofline": roofline_figures(tables, _OPS), "timeline": timeline_figures(tables)}
    page = environment.get_template("report.html.jinja").render(
        _content(tables) | _assets(panels, tables.analysis.categories), panels=panels
    )
    write_text(path := folder / "report.html", page)
    return [path]


def _content(tables: Tables) -> dict[str, Any]:
    name, plain = tables.analysis.trace.path.name, partial(views.plain_view, tables)
    layers, layers_left_out = views.layer_views(tables, _GRAPHS, _LAYER_ROWS)
    return {
        "name": name,
        "facts": summary.headline(tables).removeprefix(f"{name}: "),
        "narrowing": views.narrowing(tables),
        "warnings": _warnings(tables),
        "several_steps": tables.analysis.steps_with_events > 1,
        "tiles": tiles(tables),
        "findings": views.findings_view(tables, _FINDINGS),
        "ops": views.ops_view(tables, _OPS),
        "layers": layers,
        "layers_left_out": layers_left_out,
        "gaps": plain("gaps", _GAPS),
        **{table: plain(table, _ROWS) for table in ("categories", "phases", "timeline", "graphs", "coverage")},
        "plotted_gpus": MOST_GPUS if len(tables.timeline) > MOST_GPUS else None,
        "diagnostics": tables.diagnostics.head(_DIAGNOSTICS).to_numpy().tolist(),
        "more_diagnostics": max(len(tables.diagnostics) - _DIAGNOSTICS, 0),
    }


def _warnings(tables: Tables) -> list[tuple[str, str]]:
    routine = (*_ROUTINE_CODES, *["no_roofline"] * (tables.modelled_percent >= LEAST_MODELLED_PERCENT))
    return [(code, message) for code, message in summary.notes(tables) if code not in routine]


def _assets(panels: dict[str, list[Figure]], categories: list[str]) -> dict[str, Any]:
    """Return the page's style, scripts and plot data. plotly.js is large, so it is left out without plots."""
    scripts = [_template("report.js"), *([get_plotlyjs(), _template("plots.js")] if any(panels.values()) else [])]
    figures = {name: [{"data": each.data, "layout": each.layout} for each in own] for name, own in panels.items()}
    return {
        "style": _template("report.css") + "".join(f".c-{name}{{--c:{colour_of(name)}}}" for name in categories),
        "scripts": scripts,
        "script_hashes": " ".join(f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'" for text in scripts),
        "figures": orjson.dumps(figures, option=orjson.OPT_SERIALIZE_NUMPY).decode().replace("<", "\\u003c"),
    }


def _template(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _text(text: object) -> str:
    return printable(shorten(str(text), _LONGEST_TEXT))
