"""A sweep's throughput against its latency, as one page that works offline."""

from pathlib import Path

from tracelens_graph.base.grouping import grouped
from tracelens_graph.projection.measured import MeasuredStep
from tracelens_graph.projection.result import SETTINGS, Projection, shown, titled, varied
from tracelens_graph.render.pages.page import write_page
from tracelens_graph.render.pages.titles import joined, run_name
from tracelens_graph.render.plots.figure import Figure, Series, axis, hover, plain, rounded
from tracelens_graph.render.summary import duration

_CAPTION = "Predicted decode steps by {}. Bars show the range, and a cross does not fit the GPU's memory."


def write_plot(step: MeasuredStep, projections: list[Projection], path: Path) -> Path:
    caption = _CAPTION.format(SETTINGS[varied(projections)[-1]])
    layout = {
        "xaxis": axis("GPU time of a step (ms)", rangemode="tozero"),
        "yaxis": axis("Tokens a second", rangemode="tozero"),
        "showlegend": len(varied(projections)) > 1,
    }
    name = joined(step.analysis.model_name, run_name(step.analysis.trace.path))
    content = {
        "title": f"What if: {name}",
        "name": name,
        "facts": f"Measured on {step.device.name}: {duration(step.gpu_us)} a step, with a batch of {step.requests}",
        "assumptions": list(dict.fromkeys(text for each in projections for text in each.assumptions)),
    }
    figure = Figure("Sweep", caption, curves(projections), layout)
    return write_page(path, content, panels={"sweep": [figure]}, template="sweep.html")


def curves(projections: list[Projection]) -> list[Series]:
    """Return a curve along the requests, or else the last setting that varies, for each choice of the others."""
    *others, along = varied(projections)
    named = grouped(projections, lambda each: ", ".join(titled(each, name) for name in others))
    return [_curve(name, sorted(own, key=lambda each: each.gpu_us), along) for name, own in named.items()]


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
