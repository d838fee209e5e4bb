"""Tells apart the rows that would read the same, by showing where their whole texts differ."""

import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import zip_longest

from tracelens_graph.base.grouping import grouped
from tracelens_graph.base.text import printable
from tracelens_graph.render.views import FIGURES, View

_LEAD_IN, _EXCERPT = 28, 64  # characters before the first difference, at most; and in all
_WORD_START = re.compile(r"\b\w")


def told_apart(view: View, fields: Sequence[str]) -> View:
    """Add the fact `differs` to each row, with excerpts of the fields that its lookalikes do not share."""
    labels = [column.source for column in view.columns if column.style.look not in FIGURES]
    hints: list[list[str]] = [[] for _ in view.rows]
    pending = _lookalikes(enumerate(tuple(row.cells[label] for label in labels) for row in view.rows))
    while pending:
        group = pending.pop()
        columns = ([view.rows[at].facts[field] or "" for at in group] for field in fields)
        if texts := next((texts for texts in columns if len(set(texts)) > 1), None):
            excerpts = list(zip(group, _excerpts(texts), strict=True))
            for at, excerpt in excerpts:
                hints[at] += [excerpt] * bool(excerpt)
            pending += _lookalikes(excerpts)
    for row, own in zip(view.rows, hints, strict=True):
        row.facts["differs"] = printable(" ".join(own))
    return view


def _lookalikes(looks: Iterable[tuple[int, Hashable]]) -> list[list[int]]:
    return [[at for at, _ in group] for group in grouped(looks, lambda pair: pair[1]).values() if len(group) > 1]


def _excerpts(texts: list[str]) -> list[str]:
    """Return each text's stretch around the first place where they differ."""
    alike = next(at for at, (a, b) in enumerate(zip_longest(min(texts), max(texts))) if a != b)
    start = max(alike - _LEAD_IN, 0)
    if start and (word := _WORD_START.search(texts[0], start, start + _LEAD_IN)):
        start = word.start()
    end = start + _EXCERPT
    return ["…" * bool(start) + text[start:end] + "…" * (len(text) > end) for text in texts]
