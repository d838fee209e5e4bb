"""What all plots share: colours, and text that plotly does not read as markup."""

from collections.abc import Callable
from html import escape
from typing import Any, NamedTuple

import numpy as np

from tracelens_graph.base.arrays import Floats
from tracelens_graph.base.text import printable, shorten

Series = dict[str, Any]
GREY = "#8a929e"
STACKED = {"barmode": "stack", "bargap": 0, "hovermode": "x unified"}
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


def stacked_bars(
    x: list[Any], heights: Floats, unit: str, names: list[str], colour: Callable[[str], str]
) -> list[Series]:
    """Return a series for each column of `heights` that has any, the largest at the bottom."""
    totals = heights.sum(axis=0)
    return [
        {
            "type": "bar",
            "name": names[at],
            "x": x,
            "y": [rounded(height) or None for height in heights[:, at].tolist()],
            "hovertemplate": f"%{{y:,.3~r}} {unit}",
            "marker": {"color": colour(names[at])},
        }
        for at in np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)].tolist()
    ]
