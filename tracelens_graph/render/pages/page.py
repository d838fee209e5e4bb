"""Fills a template, and writes it as one file that works offline.

Jinja escapes every name, and the page's policy forbids any fetch, and any script but its own.
"""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson

from tracelens_graph.base.atomic import write_text
from tracelens_graph.base.errors import TraceError, how_to_install
from tracelens_graph.base.text import printable
from tracelens_graph.classify import colour_of
from tracelens_graph.render.plots.figure import Figure
from tracelens_graph.render.summary import duration

try:
    import jinja2
    from plotly.offline import get_plotlyjs
except ImportError as error:
    raise TraceError(f"pages and plots need the package {error.name}. {how_to_install('html')}") from None

_TEMPLATES = Path(__file__).parents[1] / "templates"
_STYLES = ("page", "tables", "bars", "report")
_SCRIPTS = ("controls", "navigation", "sorting", "lists")
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {"text": printable, "duration": duration}


def write_page(
    path: Path,
    content: Mapping[str, Any],
    categories: Iterable[str] = (),
    panels: Mapping[str, list[Figure]] | None = None,
    template: str = "",
) -> Path:
    """Write the page, by default from the template of its name, and return its path. `panels` has sections' plots."""
    page = _ENVIRONMENT.get_template(f"{template or path.name}.jinja")
    write_text(path, page.render({**content, **_assets(categories, panels or {})}, panels=panels))
    return path


def _assets(categories: Iterable[str], panels: Mapping[str, list[Figure]]) -> dict[str, Any]:
    """Return the page's style, scripts and plot data. plotly.js is large, so it is left out without plots."""
    scripts = [_read(f"scripts/{name}.js") for name in _SCRIPTS]
    if any(panels.values()):
        scripts += [get_plotlyjs(), _read("scripts/dots.js"), _read("scripts/plots.js")]
    colours = "".join(f".c-{name}{{--c:{colour_of(name)}}}" for name in categories)
    figures = {name: [{"data": each.data, "layout": each.layout} for each in own] for name, own in panels.items()}
    return {
        "style": "".join(_read(f"styles/{name}.css") for name in _STYLES) + colours,
        "scripts": scripts,
        "script_hashes": " ".join(f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'" for text in scripts),
        "figures": orjson.dumps(figures, option=orjson.OPT_SERIALIZE_NUMPY).decode().replace("<", "\\u003c"),
    }


def _read(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")
