"""`tracelens-graph report`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from tracelens_graph.base.text import counted
from tracelens_graph.cli.options import analysis_options, executor_for, report_options
from tracelens_graph.options import Options
from tracelens_graph.render.formats import Formats


@click.command(short_help="Analyse traces and write their reports.")
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@report_options
def report(traces: tuple[Path, ...], output: Path, **flags: Any) -> None:
    """Analyse PyTorch profiles and write their reports. A folder means the traces in it, and a recording its newest
    snapshot. DIR/snapshots/N is an older one.

    With several traces, each gets a folder in OUT, beside summary.csv and, for the ranks of a job, ranks.csv and
    collectives.csv. The exit status is then 1 if any trace failed.
    """
    from tracelens_graph.trace.discovery import find_traces

    paths, options, formats = find_traces(traces), analysis_options(flags), Formats(flags["formats"], flags["events"])
    with executor_for(flags) as executor:
        if paths[1:]:
            _report_many(paths, output, formats, options, executor)
        elif flags["scheduler"] is None:
            click.echo(report_one(paths[0], output, formats, options), nl=False)
        else:
            from tracelens_graph.batch.many import for_workers
            from tracelens_graph.batch.running import run_each

            call = partial(report_one, paths[0].absolute(), output.absolute(), formats, for_workers(options))
            click.echo(run_each([call], paths, executor)[0], nl=False)


def report_one(trace: Path, output: Path, formats: Formats, options: Options) -> str:
    """Write the report, and return its summary for the screen."""
    from tracelens_graph.pipeline import Pipeline
    from tracelens_graph.render import terminal
    from tracelens_graph.render.folder import check_folder, write_report
    from tracelens_graph.tables.ranks import find_jobs, job_tables, rank_records

    check_folder(output, formats)
    tables = Pipeline(options).run(trace, progress=None)._tables
    tables.build_side_by_side()
    is_merged = tables.timeline["rank"].nunique() > 1
    jobs = [job_tables(job) for job in find_jobs(rank_records(tables))] if is_merged else []
    written = write_report(tables, output, formats, jobs)
    screen = terminal.console()
    with screen.capture() as shown:
        terminal.print_summary(tables, screen)
        if jobs:
            from tracelens_graph.batch.screen import print_jobs

            print_jobs(jobs, screen, with_grid=False)
        page = next((f"; open {path}" for path in written if path.suffix == ".html"), "")
        terminal.print_line(screen, f"Wrote {counted(len(written), 'file')} to {output}{page}", lines=3)
    tables.keep_until_collected()
    return shown.get()


def _report_many(traces: list[Path], output: Path, formats: Formats, options: Options, executor: Any) -> None:
    from tracelens_graph.batch.many import run_batch
    from tracelens_graph.batch.screen import print_batch
    from tracelens_graph.render import terminal
    from tracelens_graph.trace.snapshot import describe_place

    batch = run_batch(traces, output, executor, formats, None, options)
    screen, done = terminal.console(), int((batch.summary.status == "ok").sum())
    for place in filter(None, map(describe_place, dict.fromkeys(trace.parent for trace in traces))):
        terminal.print_line(screen, place)
    print_batch(batch, screen)
    tables = "summary.csv, ranks.csv, collectives.csv" if batch.jobs else "summary.csv"
    page = f"; open {output / 'summary.html'}" * ("html" in formats.names)
    terminal.print_line(screen, f"Wrote {tables} and {counted(done, 'report')} to {output}{page}", lines=3)
    click.get_current_context().exit(int(done < len(traces)))
