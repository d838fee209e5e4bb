"""The files of one report, and those of a job's ranks."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

import pandas as pd

from tracelens_graph.batch import ownership
from tracelens_graph.render.csv_files import remove_stale, write_table
from tracelens_graph.report import Report
from tracelens_graph.tables.ranks import JobTables
from tracelens_graph.tables.tables import Tables


def write_report(
    report: Report, folder: Path, formats: str | Iterable[str], events: bool, jobs: Sequence[JobTables] = ()
) -> list[Path]:
    """`Report.write`, but all files or none, and with nothing left of another trace's report in any format."""
    trace = report._tables.analysis.trace.path
    with ownership.writing(folder, subject=_fingerprint(report._tables), keep=[trace]) as staging:
        staged = report.write(staging, formats=formats, events=events) + write_ranks(jobs, {}, staging)
    written = [folder / path.name for path in staged]
    if folder / "ops.csv" in written:
        remove_stale(folder, written)  # `Report.write` lists nothing, and may have been here before
    return written


def write_ranks(jobs: Sequence[JobTables], as_given: Mapping[str, str], folder: Path) -> list[Path]:
    """`as_given` has the user's spelling of each trace's path. Without a job there are no files."""
    if not jobs:
        return []
    ranks = _numbered([job.ranks for job in jobs])
    return [
        write_table(ranks.assign(trace=[as_given.get(path, path) for path in ranks.trace]), folder / "ranks.csv"),
        write_table(_numbered([job.collectives for job in jobs]), folder / "collectives.csv"),
    ]


def _numbered(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, keys=range(len(tables)), names=["job"]).reset_index("job")


def _fingerprint(tables: Tables) -> str:
    """Changes with the trace, and with any option that changes a number or a source."""
    parts = (tables.ops, tables.kernels, tables.timeline)
    return sha256(ascii([part.to_numpy(object).tolist() for part in parts]).encode()).hexdigest()
