"""`report.md`: a summary to paste into a ticket or a pull request."""

import re
from collections.abc import Iterator
from pathlib import Path

from tracelens_graph.base.atomic import write_text
from tracelens_graph.base.text import printable
from tracelens_graph.render import summary, views
from tracelens_graph.tables.tables import Tables

_ROWS = 30
_FEW_ROWS = 10
_LAYER_ROWS = 60
# Markup, and what turns an address, a mention or a number into a link. An underscore within a word is none.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#@<>&]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|(?<=www)\.", re.IGNORECASE)
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_UNSAFE_IN_CODE = re.compile(r"[`|<]")  # parsers disagree on where a code span with the first two ends in a table


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    write_text(path := folder / "report.md", "\n\n".join(filter(None, _blocks(tables))) + "\n")
    return [path]


def _blocks(tables: Tables) -> Iterator[str]:
    yield f"# {_text(summary.headline(tables))}"
    yield "\n".join(f"- {_text(line)}" for line in (*views.narrowing(tables), *summary.overview(tables)))
    yield from _section("Findings", views.findings_view(tables, _FEW_ROWS))
    yield from _section("Time by category", views.plain_view(tables, "categories", _ROWS))
    if tables.parts.part.notna().any():
        yield from _section("Time by part of the model", views.plain_view(tables, "parts", 2 * _ROWS))
    if len(tables.stages):
        yield from _section("Time by stage of training", views.plain_view(tables, "stages", _ROWS))
        yield from _section("Time by module", views.plain_view(tables, "modules", _ROWS))
    yield from _section("Steps", views.plain_view(tables, "phases", _ROWS))
    layers, left_out = views.layer_views(tables, 1, _LAYER_ROWS)
    for title, layer in layers:
        yield from _section(title, layer)
    yield left_out
    yield from _section("Ops", ops := views.ops_view(tables, _ROWS), _op_notes(ops))
    yield from _section("GPUs", views.plain_view(tables, "timeline", _ROWS))
    yield from _section("Largest gaps", views.plain_view(tables, "gaps", _FEW_ROWS))
    yield from _section("Graphs", views.plain_view(tables, "graphs", _FEW_ROWS))
    if len(tables.diagnostics):
        yield "## Diagnostics"
        yield "\n".join(f"- `{code}`: {_text(message)}" for code, message in tables.diagnostics.to_numpy())


def _op_notes(ops: views.View) -> list[str]:
    notes = ([row.facts[key] for key in ("assumptions", "why_no_roofline", "source")] for row in ops.rows)
    return ["; ".join(filter(None, own)) for own in notes]


def _section(title: str, view: views.View, notes: list[str] | None = None) -> Iterator[str]:
    if not view.rows:
        return
    looks = [column.style.look for column in view.columns]
    lines = [[column.title for column in view.columns], ["---:" if look in views.FIGURES else "---" for look in looks]]
    lines += [[_cell(row, column) for column in view.columns] for row in view.rows]
    if notes and any(notes):
        lines = [[*line, note] for line, note in zip(lines, ["Notes", "---", *map(_text, notes)], strict=True)]
    yield f"## {title}"
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
    yield view.left_out


def _cell(row: views.Row, column: views.Column) -> str:
    text, look = row.cells[column.source], column.style.look
    if look == "fraction" and row.facts.get("above_roofline"):
        text += " (above)"
    is_code = look == "code" and text.strip() not in ("", summary.UNKNOWN) and not _UNSAFE_IN_CODE.search(text)
    return f"`{text}`" if is_code else _text(text)


def _text(text: str) -> str:
    return _SPECIAL.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), printable(text))
