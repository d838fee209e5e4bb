"""`tracelens-graph report`."""

import warnings
from pathlib import Path
from typing import Any

import click

from tracelens_graph.base.text import counted
from tracelens_graph.cli.options import analysis_arguments, analysis_options
from tracelens_graph.render.formats import FORMATS, load_writers


@click.command(short_help="Analyse traces and write their reports.")
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, metavar="OUT", type=click.Path(path_type=Path), help="Folder to write.")
@analysis_options
@click.option("--format", "formats", default="csv", metavar="NAMES", help=f"With commas: {', '.join(FORMATS)}.")
@click.option("--events", is_flag=True, help="Also write the events table.")
def report(traces: tuple[Path, ...], output: Path, formats: str, events: bool, **options: Any) -> None:
    """Analyse PyTorch profiles and write their reports. A folder means the traces in it."""
    from tracelens_graph.trace.discovery import expand

    paths = expand(traces)
    report_one(paths[0], output, formats, events, analysis_arguments(options))


def report_one(trace: Path, output: Path, formats: str, events: bool, arguments: dict[str, Any]) -> None:
    from tracelens_graph.pipeline import analyze
    from tracelens_graph.render import terminal

    load_writers(formats)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the summary shows the assumptions
        result = analyze(trace, **arguments)
    written = result.write(output, formats=formats, events=events)
    screen = terminal.console()
    terminal.print_summary(result._tables, screen)
    page = next((f"; open {path}" for path in written if path.suffix == ".html"), "")
    terminal.print_line(screen, f"Wrote {counted(len(written), 'file')} to {output}{page}", lines=3)
