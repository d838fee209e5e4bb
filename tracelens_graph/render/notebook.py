"""The summary that a notebook shows for a report. It needs no extra, and takes its look from the notebook."""

from html import escape

from tracelens_graph.base.text import printable, shorten
from tracelens_graph.render import summary, views
from tracelens_graph.tables.tables import Tables

_CATEGORIES = 8
_FINDINGS = 5
_NOTES = 5
_LONGEST_TITLE = 160


def summary_html(tables: Tables) -> str:
    lines = [_text(line) for line in (*views.narrowing(tables), *summary.overview(tables))]
    parts = [f"<p><b>{_text(summary.headline(tables))}</b></p>", f"<p>{'<br>'.join(lines)}</p>"]
    if len(tables.categories):
        grid = summary.category_grid(tables, _CATEGORIES)
        body = "".join(_row(row, "td") for row in grid.rows)
        parts.append(f"<table><thead>{_row(grid.header, 'th')}</thead><tbody>{body}</tbody></table>")
    findings = [
        f"<li><b>{_text(shorten(title, _LONGEST_TITLE))}</b><br>{_text(advice)}<br>{_text(action)}</li>"
        for title, advice, action in summary.top_findings(tables, _FINDINGS)
    ]
    notes = [f"<li><code>{code}</code> {_text(message)}</li>" for code, message in summary.notes(tables)[:_NOTES]]
    if more := len(tables.diagnostics) - len(notes):
        notes.append(f"<li>{more} more in <code>.diagnostics</code></li>")
    parts += [f"<ol>{''.join(findings)}</ol>", f"<ul>{''.join(notes)}</ul>"]
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _row(cells: tuple[str, ...], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _text(text: str) -> str:
    return escape(printable(text))
