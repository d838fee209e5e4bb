"""A sweep's throughput against its latency, as one page that works offline."""

from collections import defaultdict
from pathlib import Path

from tracelens_graph.base.atomic import write_text
from tracelens_graph.base.errors import TraceError, how_to_install
from tracelens_graph.projection.result import SETTINGS, Projection, shown, titled, varied
from tracelens_graph.render.plots.figure import Series, axis, hover, plain, rounded

try:
    from plotly.io import to_html
except ImportError as error:
    raise TraceError(f"--plot needs the package {error.name}. {how_to_install('html')}") from None

_CAPTION = "Predicted decode steps by {}. Bars show the range, and a cross does not fit the GPU's memory."


def write_plot(projections: list[Projection], path: Path) -> Path:
    caption = _CAPTION.format(SETTINGS[(varied(projections) or ["requests"])[-1]])
    layout = {
        "title": {"text": f"Throughput against latency<br><sup>{caption}</sup>"},
        "xaxis": axis("GPU time of a step (ms)", rangemode="tozero"),
        "yaxis": axis("Tokens a second", rangemode="tozero"),
        "legend": {"orientation": "h", "y": -0.15},
    }
    write_text(path, to_html({"data": curves(projections), "layout": layout}, config={"displaylogo": False}))
    return path


def curves(projections: list[Projection]) -> list[Series]:
    """Return a curve along the requests, or else the last setting that varies, for each choice of the others."""
    *others, along = varied(projections) or ["requests"]
    grouped = defaultdict(list)
    for each in projections:
        grouped[", ".join(titled(each, name) for name in others)].append(each)
    return [_curve(name, sorted(own, key=lambda each: each.gpu_us), along) for name, own in grouped.items()]


def _curve(name: str, points: list[Projection], along: str) -> Series:
    return {
        "type": "scatter",
        "mode": "lines+markers+text",
        "name": plain(name),
        "x": [rounded(each.gpu_us / 1000) for each in points],
        "y": [rounded(each.tokens_per_s) for each in points],
        "error_x": {
            "array": [rounded((each.gpu_us_max - each.gpu_us) / 1000) for each in points],
            "arrayminus": [rounded((each.gpu_us - each.gpu_us_min) / 1000) for each in points],
            "thickness": 1,
        },
        "marker": {"size": 9, "symbol": ["x" if each.fits is False else "circle" for each in points]},
        "text": [plain(shown(each, along)) for each in points],
        "textposition": "top left",
        "hovertext": [hover(titled(each, along), name, f"{each.tokens_per_s:,.0f} tokens/s") for each in points],
        "hoverinfo": "text+x",
    }
