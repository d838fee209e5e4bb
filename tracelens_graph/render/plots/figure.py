"""What all plots share: colours, and text that plotly does not read as markup."""

from html import escape
from typing import Any, NamedTuple

from tracelens_graph.base.text import printable, shorten

Series = dict[str, Any]
GREY = "#8a929e"
# The same in every report, and alike within a family.
COLOURS = {
    "GEMM": "#3f76c8",
    "Conv": "#6bb1e3",
    "MoE_fused": "#8460c4",
    "MoE_unfused": "#9d7fd6",
    "MoE_aux": "#c9a8e0",
    "SDPA_fwd": "#e2873a",
    "SDPA_bwd": "#b05f22",
    "MLA": "#e8a13c",
    "LinearAttention": "#d9744f",
    "RoPE": "#e6c84f",
    "KVCache": "#b89b3e",
    "RMSNorm": "#2c9c94",
    "Norm": "#58bdb4",
    "GroupQuant": "#94d2cf",
    "elementwise": "#6cae58",
    "reduce": "#d1749f",
    "memory": "#9c8571",
    "index": "#a9bd62",
    "Communication": "#cf4f52",
    "sampling": "#e9a9b6",
    "optimizer": "#4c7f62",
    "other": GREY,
}
_HOVER_WIDTH = 70


class Figure(NamedTuple):
    title: str  # tells it from the other figures of its panel
    caption: str
    data: list[Series]
    layout: dict[str, Any]


def plain(text: str) -> str:
    """Plotly follows links and styles in its labels, and decodes these three entities."""
    return escape(printable(shorten(text, _HOVER_WIDTH)), quote=False)


def hover(title: str, *lines: str | None) -> str:
    return "<br>".join([f"<b>{plain(title)}</b>", *map(plain, filter(None, lines))])


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **options}


def rounded(value: float) -> float:
    """More digits than a plot can show only make the page larger."""
    return float(f"{value:.4g}")
