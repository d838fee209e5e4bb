"""Writes a report's files into a folder, and the tables of a job's ranks."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd

from tracelens_graph.base import ownership
from tracelens_graph.base.progress import stage
from tracelens_graph.render.csv_files import write_tables
from tracelens_graph.render.formats import Formats
from tracelens_graph.render.jobs import rank_tables
from tracelens_graph.tables.ranks import JobTables
from tracelens_graph.tables.tables import TABLE_NAMES, Tables

_OPTIONAL_CSV_FILES = ("_ops.csv", "events.csv")  # one report may have them and the next not
_SUBFOLDERS = {"tuning": "tuning/", "bench": "bench/"}  # of the formats whose files differ from report to report


def check_folder(folder: Path, formats: Formats) -> None:
    """Raise an error before the analysis if the folder is not writable, or a file of the user's is in the way."""
    tables = [f"{name}.csv" for name in TABLE_NAMES if "csv" in formats.names]
    indexes = [f"{subfolder}index.csv" for subfolder in _subfolders(formats)]
    reports = [f"report.{name}" for name in formats.names if name not in ("csv", *_SUBFOLDERS)]
    ownership.check_writable(folder, [*tables, *indexes, *reports])


def write_report(
    tables: Tables, folder: Path, formats: Formats, jobs: Sequence[JobTables] = (), *, sweep: bool = True
) -> list[Path]:
    """Write all the files or none, and return them. `sweep` removes another report's files, in any format."""
    supersedes, trace = _OPTIONAL_CSV_FILES if "csv" in formats.names else (), tables.analysis.trace.path
    with (
        stage("writing"),
        ownership.writing(
            folder,
            subject=_fingerprint(tables),
            supersedes=supersedes,
            subfolders=_subfolders(formats),
            sweep=sweep,
            keep=[trace],
        ) as staging,
    ):
        written = formats.write(tables, staging) + _write_ranks(jobs, tables, formats, staging)
        return [folder / path.relative_to(staging) for path in written]


def _write_ranks(jobs: Sequence[JobTables], tables: Tables, formats: Formats, folder: Path) -> list[Path]:
    """Write the tables and the page of the ranks that were merged into one trace."""
    written = write_tables(rank_tables(jobs, {}), folder)
    if jobs and "html" in formats.names:
        from tracelens_graph.render.pages.overview import write_merged_page

        written.append(write_merged_page(tables.analysis.trace.path, jobs, tables.analysis.model_name, folder))
    return written


def _subfolders(formats: Formats) -> tuple[str, ...]:
    return tuple(_SUBFOLDERS[name] for name in formats.names if name in _SUBFOLDERS)


def _fingerprint(tables: Tables) -> str:
    """Return a hash that changes with the trace, and with any option that changes a number or a source."""
    digest = sha256()
    for table in (tables.ops, tables.kernels, tables.timeline):
        for _, column in table.items():
            values = np.asarray(column)
            if values.dtype == object:
                values, texts = pd.factorize(values)
                digest.update("\0".join(texts).encode(errors="replace"))
            digest.update(values.tobytes())
    return digest.hexdigest()
