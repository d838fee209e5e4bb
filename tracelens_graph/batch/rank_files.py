"""ranks.csv and collectives.csv."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tracelens_graph.render.csv_files import write_table
from tracelens_graph.tables.ranks import JobTables


def write_ranks(jobs: Sequence[JobTables], traces: Sequence[Sequence[Path]], folder: Path) -> list[Path]:
    """`traces` has the file of each job's each rank. Without a job there are no files."""
    if not jobs:
        return []
    ranks = [job.ranks.assign(trace=list(map(str, files))) for job, files in zip(jobs, traces, strict=True)]
    tables = {"ranks": ranks, "collectives": [job.collectives for job in jobs]}
    return [write_table(_numbered(parts), folder / f"{name}.csv") for name, parts in tables.items()]


def _numbered(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, keys=range(len(tables)), names=["job"]).reset_index("job")
