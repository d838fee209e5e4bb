"""The ranks of jobs, for every renderer."""

from collections.abc import Mapping, Sequence

import pandas as pd

from tracelens_graph.base.text import counted
from tracelens_graph.render.summary import duration
from tracelens_graph.tables.ranks import JobTables


def job_verdict(job: JobTables) -> str:
    """Return a line that names the straggler, if there is one, and the waiting."""
    ranks = job.ranks
    if job.collectives.empty:
        return f"{len(ranks)} ranks: no waiting can be measured"
    line = f"{len(ranks)} ranks, {counted(len(job.collectives), 'collective')}: "
    total = duration(ranks.wait_us.sum())
    for row in ranks[ranks.straggler].to_dict("records"):
        return (
            f"{line}the straggler is rank {row['rank']}, last in {row['times_last']:,}; "
            f"{duration(row['caused_wait_us'])} of {total} of waiting is for it"
        )
    return f"{line}no single straggler; the ranks wait {total} in all"


def rank_tables(jobs: Sequence[JobTables], as_given: Mapping[str, str]) -> dict[str, pd.DataFrame]:
    """Return the tables `ranks` and `collectives`, if there is a job. `as_given` has each path as the user typed it."""
    if not jobs:
        return {}
    ranks = _numbered([job.ranks for job in jobs])
    return {
        "ranks": ranks.assign(trace=[as_given.get(path, path) for path in ranks.trace]),
        "collectives": _numbered([job.collectives for job in jobs]),
    }


def _numbered(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, keys=range(len(tables)), names=["job"]).reset_index("job")
