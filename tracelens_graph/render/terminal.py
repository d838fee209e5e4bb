"""The summary that `report` prints: one screen, whatever the trace."""

import textwrap

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tracelens_graph.base.text import printable, shorten
from tracelens_graph.render import summary
from tracelens_graph.tables.tables import Tables

_CATEGORIES = 7
_FINDINGS = 3
_NOTES = 4
_WIDEST = 120


def console() -> Console:
    """Return a console that never reads names from a trace as markup."""
    made = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    made.width = min(max(made.width, 60), _WIDEST) if made.is_terminal else _WIDEST
    return made


def print_summary(tables: Tables, screen: Console) -> None:
    print_line(screen, summary.headline(tables), style="bold")
    for line in (*summary.overview(tables), *summary.split_lines(tables)):
        print_line(screen, line, lines=2)
    if len(tables.categories):
        screen.print()
        print_grid(screen, summary.category_grid(tables, _CATEGORIES))
    if findings := summary.top_findings(tables, _FINDINGS):
        has_gain = tables.priorities.recoverable_us.notna().any()
        screen.print()
        print_line(screen, "Fix first (recoverable time, share of the run)" if has_gain else "Largest", style="bold")
        for number, (title, advice, action) in enumerate(findings, 1):
            print_line(screen, f"{number}. {title}", style="cyan")
            print_line(screen, advice, indent="   ", lines=2)
            print_line(screen, f"> {action}", indent="   ", lines=3, style="green")
    if notes := summary.notes(tables)[:_NOTES]:
        screen.print()
        for code, message in notes:
            print_line(screen, f"{code}: {message}", lines=4, style="yellow")
        if more := len(tables.diagnostics) - len(notes):
            print_line(screen, f"{more} more in the diagnostics table.")


def print_line(screen: Console, text: str, *, lines: int = 1, indent: str = "", style: str = "") -> None:
    text = _showable(shorten(text, 10 * _WIDEST), screen)
    if lines == 1:
        wrapped = [shorten(indent + text, screen.width)]
    else:
        options = {"initial_indent": indent, "subsequent_indent": indent or "  ", "placeholder": " ..."}
        wrapped = textwrap.wrap(text, screen.width, max_lines=lines, break_on_hyphens=False, **options)  # type: ignore[arg-type]
    screen.print(Text("\n".join(wrapped), style))


def print_grid(screen: Console, grid: summary.Grid) -> None:
    """Print a table whose first column is left-aligned text, and whose others are right-aligned figures."""
    table = Table(box=None, pad_edge=False)
    for number, title in enumerate(grid.header):
        table.add_column(title, justify="right" if number else "left", no_wrap=True, overflow="crop")
    for row in grid.rows:
        table.add_row(*(Text(_showable(cell, screen)) for cell in row))
    screen.print(table, soft_wrap=False)


def _showable(text: str, screen: Console) -> str:
    return printable(text).encode(screen.encoding, "backslashreplace").decode(screen.encoding)
