"""`tracelens-graph compare`."""

from contextlib import ExitStack, suppress
from functools import partial
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracelens_graph.base.errors import TraceError
from tracelens_graph.cli.options import analysis_options, executor_for, report_options, side_options
from tracelens_graph.options import SIDES, Options
from tracelens_graph.render.formats import Formats

if TYPE_CHECKING:
    from tracelens_graph.comparison.result import Comparison
    from tracelens_graph.comparison.side import Side


def _percentage(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        if isfinite(value := float(text.removesuffix("%"))):
            return value
    raise click.BadParameter(f"{text!r} is not a percentage, such as 5 or 2.5%")


@click.command(short_help="Show what changed between two runs.")
@click.argument("before", type=click.Path(path_type=Path, readable=False))
@click.argument("after", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--fail-above", metavar="PERCENT", callback=_percentage, help="Exit with 1 if the GPU needs this much more time."
)
@side_options
@report_options
def compare(before: Path, after: Path, fail_above: float | None, output: Path, **flags: Any) -> None:
    """Compare two runs by category and by op, like step against like step.

    Each run's own report goes into OUT/before and OUT/after. --fail-above judges the time that the GPU needs: overlap
    counts once, and gaps inside a replay count. The exit status is 2 if the runs cannot be compared soundly, as when
    one is empty or cut short, or of another model.
    """
    from tracelens_graph.base import ownership
    from tracelens_graph.batch.many import for_workers
    from tracelens_graph.batch.running import run_each
    from tracelens_graph.comparison.result import FILE_NAMES, compare_sides
    from tracelens_graph.comparison.screen import print_comparison
    from tracelens_graph.render import terminal
    from tracelens_graph.render.folder import check_folder
    from tracelens_graph.trace.discovery import single_trace

    formats, traces = Formats(flags["formats"], flags["events"]), [single_trace(before), single_trace(after)]
    for trace in traces:
        trace.stat()  # a mistyped path must not wait for the other's analysis
    options = [for_workers(analysis_options(flags, side)) for side in SIDES]
    ownership.check_writable(output, [*FILE_NAMES.values(), *formats.overview_files("compare")])
    for side in SIDES:
        check_folder(output / side, formats)
    with ExitStack() as stack:  # the three folders change together, or not at all
        staging = stack.enter_context(ownership.writing(output, keep=traces))
        folders = [stack.enter_context(ownership.writing(output / side, keep=traces)) for side in SIDES]
        calls = [
            partial(_side, trace.absolute(), folder.absolute(), formats, each)
            for trace, folder, each in zip(traces, folders, options, strict=True)
        ]
        sides = run_each(calls, traces, stack.enter_context(executor_for(flags)))
        comparison = compare_sides(sides)
        _write(comparison, sides, fail_above, formats, staging)
    screen = terminal.console()
    print_comparison(comparison, sides, screen)
    page = f"; open {output / 'compare.html'}" * ("html" in formats.names)
    terminal.print_line(screen, f"Wrote the comparison and both reports to {output}{page}", lines=3)
    if fail_above is not None:
        _judge(comparison, fail_above)


def _side(trace: Path, folder: Path, formats: Formats, options: Options) -> "Side":
    from tracelens_graph.comparison.side import Side
    from tracelens_graph.pipeline import Pipeline

    tables = Pipeline(options).run(trace, progress=False)._tables
    formats.write(tables, folder)
    return Side(tables)


def _write(comparison: "Comparison", sides: list["Side"], limit: float | None, formats: Formats, folder: Path) -> None:
    from tracelens_graph.comparison.result import FILE_NAMES, write_tables

    write_tables(comparison, folder)
    if "xlsx" in formats.names:
        from tracelens_graph.render.xlsx import write_workbook

        write_workbook({name: getattr(comparison, name) for name in FILE_NAMES}, folder / "compare.xlsx")
    if "html" in formats.names:
        from tracelens_graph.comparison.page import write_comparison_page

        write_comparison_page(comparison, sides, limit, folder)


def _judge(comparison: "Comparison", limit: float) -> None:
    from tracelens_graph.comparison.wording import gate_verdict

    if not comparison.conclusive:
        raise TraceError(f"--fail-above cannot judge these runs. {comparison.diagnostics.message.iloc[0]}")
    click.echo(gate_verdict(comparison, limit))
    click.get_current_context().exit(int(comparison.delta_percent > limit))
