"""`analyze_many`: a report for each trace, a summary of them all, and the ranks of each job."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tracelens_graph.base import ownership
from tracelens_graph.base.errors import TraceError
from tracelens_graph.batch.names import folder_names
from tracelens_graph.batch.running import Failure, run_all
from tracelens_graph.batch.summary import describe, summary_table
from tracelens_graph.options import Options, PathLike, portable
from tracelens_graph.pipeline import Pipeline
from tracelens_graph.render.csv_files import write_tables
from tracelens_graph.render.folder import check_folder, write_report
from tracelens_graph.render.formats import Formats
from tracelens_graph.render.jobs import rank_tables
from tracelens_graph.tables.ranks import JobTables, RankRecord, find_jobs, job_tables, rank_records
from tracelens_graph.trace.discovery import find_traces

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class BatchResult:
    summary: pd.DataFrame
    jobs: list[JobTables]
    ranks_without_job: int
    model: str  # the name that all reports share, if any


def analyze_many(
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    executor: Any = None,
    *,
    formats: str | Iterable[str] = ("csv",),
    events: bool = False,
    progress: bool | None = None,
    **options: "Unpack[Options]",
) -> pd.DataFrame:
    """Write each trace's report into a folder of `out`, and return the table that it writes to `out/summary.csv`.

    A trace that cannot be analysed is a row with the status "failed". Wrong options raise TraceError before any work,
    and a full disk raises OSError.

    paths: files, or folders for the traces in them.
    executor: any concurrent.futures executor, or a Dask client. None works in this process.
    formats, events: as for `Report.write`.
    options: as for `analyze`.
    """
    traces = find_traces([paths] if isinstance(paths, str | os.PathLike) else paths)
    summary = run_batch(traces, Path(out), executor, Formats(formats, events), progress, options).summary
    if assuming := sum("assumed" in codes.split() for codes in summary.diagnostics.dropna()):
        message = f"{assuming} of {len(summary)} reports rest on assumptions, listed in their diagnostics."
        warnings.warn(message, stacklevel=2)
    return summary


def for_workers(options: Options) -> Options:
    """Return the options in a form that a worker can use. Raises TraceError for one that is wrong for every trace."""
    options = portable(options)
    Pipeline(options)
    if (capture := options.get("capture")) and not os.path.exists(capture):
        raise TraceError(f"{capture}: no such capture file or folder")
    return options


def run_batch(
    traces: list[Path], out: Path, executor: Any, formats: Formats, progress: bool | None, options: Options
) -> BatchResult:
    if not traces:
        raise TraceError("paths: no trace was given")
    is_count = isinstance(executor, int) and executor > 0
    if not (executor is None or is_count or hasattr(executor, "submit")):
        raise TraceError(f"executor: expected an executor, a Dask client or a number of workers, not {executor!r:.60}")
    options, names = for_workers(options), folder_names(traces)
    ownership.check_writable(out, ["summary.csv", *formats.overview_files("summary")])
    with ownership.writing(out, keep=traces):
        pass  # an earlier summary must not stand beside new reports, should this run be cut off
    calls = [
        partial(_report, trace.absolute(), out.absolute() / name, formats, options)
        for trace, name in zip(traces, names, strict=True)
    ]
    results = run_all(calls, executor, progress)

    done = [result for result in results if not isinstance(result, Failure)]
    records, models = [record for _, own, _ in done for record in own], {model for *_, model in done}
    jobs = find_jobs(records)
    tables = [job_tables(job) for job in jobs]
    summary = summary_table(traces, names, [result if isinstance(result, Failure) else result[0] for result in results])
    without_job = sum(record.world_size != 1 for record in records) - sum(map(len, jobs))
    batch = BatchResult(summary, tables, without_job, models.pop() if len(models) == 1 else "")
    with ownership.writing(out, keep=traces) as staging:
        _write_summary(batch, traces, formats, staging)
    return batch


def _write_summary(batch: BatchResult, traces: list[Path], formats: Formats, folder: Path) -> None:
    tables = {"summary": batch.summary} | rank_tables(batch.jobs, {str(each.absolute()): str(each) for each in traces})
    write_tables(tables, folder)
    if "xlsx" in formats.names:
        from tracelens_graph.render.xlsx import write_workbook

        write_workbook(tables, folder / "summary.xlsx")
    if "html" in formats.names:
        from tracelens_graph.render.pages.overview import write_batch_page

        write_batch_page(batch.summary, batch.jobs, batch.ranks_without_job, batch.model, folder)


def _report(
    trace: Path, folder: Path, formats: Formats, options: Options
) -> tuple[dict[str, Any], list[RankRecord], str]:
    """Write one report, and return its row of the summary, its ranks and its model's name. This runs on a worker."""
    check_folder(folder, formats)
    tables = Pipeline(options).run(trace, progress=False)._tables
    result = describe(tables), rank_records(tables), tables.analysis.model_name  # first: a failed row has no files
    write_report(tables, folder, formats)
    return result
