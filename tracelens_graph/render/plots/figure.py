"""What all plots share: colours, and text that plotly does not read as markup."""

from html import escape
from typing import Any, NamedTuple

from tracelens_graph.base.text import printable, shorten

Series = dict[str, Any]
GREY = "#8a929e"
_HOVER_WIDTH = 70


class Figure(NamedTuple):
    title: str  # tells it from the other figures of its panel
    caption: str
    data: list[Series]
    layout: dict[str, Any]


def plain(text: str) -> str:
    """Return the text escaped for a label, in which Plotly would otherwise follow links and styles."""
    return escape(printable(shorten(text, _HOVER_WIDTH)), quote=False)


def hover(title: str, *lines: str | None) -> str:
    return "<br>".join([f"<b>{plain(title)}</b>", *map(plain, filter(None, lines))])


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **options}


def rounded(value: float) -> float:
    """Return the value with four digits. More would not show, and only make the page larger."""
    return float(f"{value:.4g}")
