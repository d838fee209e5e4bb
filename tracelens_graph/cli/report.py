"""`tracelens-graph report`."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click

from tracelens_graph.base.text import counted
from tracelens_graph.cli.options import analysis_options, report_options
from tracelens_graph.options import Options
from tracelens_graph.render.formats import load_writers


def executor_for(jobs: int | None, scheduler: str | None) -> AbstractContextManager[Any]:
    from tracelens_graph.batch.cluster import connected

    if scheduler is None:
        return nullcontext(jobs)
    if jobs:
        raise click.UsageError("--jobs and --scheduler exclude each other")
    return connected(scheduler)


@click.command(short_help="Analyse traces and write their reports.")
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@report_options
def report(
    traces: tuple[Path, ...],
    output: Path,
    formats: str,
    events: bool,
    jobs: int | None,
    scheduler: str | None,
    **flags: Any,
) -> None:
    """Analyse PyTorch profiles and write their reports. A folder means the traces in it.

    With several traces, each gets a folder in OUT, beside summary.csv and, for the ranks of a job, ranks.csv and
    collectives.csv. The exit status is then 1 if any trace failed.
    """
    from tracelens_graph.batch.many import find_traces
    from tracelens_graph.batch.running import for_workers, run_each

    paths, options = find_traces(traces), analysis_options(flags)
    with executor_for(jobs, scheduler) as executor:
        if paths[1:]:
            failed = _report_many(paths, output, formats, events, options, executor)
            click.get_current_context().exit(int(failed))
        elif scheduler is None:
            report_one(paths[0], output, formats, events, options)
        else:
            call = partial(
                _report_as_text, paths[0].absolute(), output.absolute(), formats, events, for_workers(options)
            )
            click.echo(run_each([call], paths, executor)[0], nl=False)


def report_one(trace: Path, output: Path, formats: str, events: bool, options: Options) -> None:
    click.echo(_report_as_text(trace, output, formats, events, options), nl=False)


def _report_as_text(trace: Path, output: Path, formats: str, events: bool, options: Options) -> str:
    """Writes the report, and returns the summary for the screen."""
    from tracelens_graph.batch.files import write_report
    from tracelens_graph.batch.screen import print_jobs
    from tracelens_graph.pipeline import Pipeline
    from tracelens_graph.render import terminal
    from tracelens_graph.tables.ranks import find_jobs, job_tables, rank_records

    load_writers(formats)
    result = Pipeline(options).run(trace, progress=None)
    is_merged = result._tables.timeline["rank"].nunique() > 1
    jobs = [job_tables(job) for job in find_jobs(rank_records(result._tables))] if is_merged else []
    written = write_report(result, output, formats, events, jobs)
    screen = terminal.console()
    with screen.capture() as shown:
        terminal.print_summary(result._tables, screen)
        print_jobs(jobs, screen, with_grid=False)
        page = next((f"; open {path}" for path in written if path.suffix == ".html"), "")
        terminal.print_line(screen, f"Wrote {counted(len(written), 'file')} to {output}{page}", lines=3)
    return shown.get()


def _report_many(traces: list[Path], output: Path, formats: str, events: bool, options: Options, executor: Any) -> bool:
    """Returns whether a trace failed."""
    from tracelens_graph.batch.many import run_batch
    from tracelens_graph.batch.screen import print_batch
    from tracelens_graph.render import terminal

    batch = run_batch(traces, output, executor, formats, events, None, options)
    screen, done = terminal.console(), int((batch.summary.status == "ok").sum())
    print_batch(batch, screen)
    tables = "summary.csv, ranks.csv, collectives.csv" if batch.jobs else "summary.csv"
    terminal.print_line(screen, f"Wrote {tables} and {counted(done, 'report')} to {output}", lines=3)
    return done < len(traces)
