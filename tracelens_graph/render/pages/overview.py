"""`summary.html`: several traces, and the ranks of each job side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from tracelens_graph.base.text import counted, printable
from tracelens_graph.render import views
from tracelens_graph.render.jobs import job_verdict
from tracelens_graph.render.pages.page import write_page
from tracelens_graph.render.pages.titles import folder_of, joined, run_name
from tracelens_graph.render.views import CODE, COUNT, PERCENT, TEXT, TIME, Column, Style
from tracelens_graph.tables.ranks import JobTables

_COLLECTIVES = 10
_WHOLE = Style("code", printable)
_TRACE_COLUMNS = (
    *(Column("Report", "folder", _WHOLE), Column("Trace", "trace", _WHOLE), Column("GPU", "gpu", TEXT)),
    *(Column("GPU time", "gpu_time_us", TIME), Column("Idle", "idle_percent", PERCENT)),
    *(Column("Modelled", "modelled_percent", PERCENT), Column("Recoverable", "recoverable_us", TIME)),
    *(Column("First finding", "top_finding", CODE), Column("Diagnostics", "diagnostics", CODE)),
)
_RANK_COLUMNS = (
    *(Column("Rank", "name", TEXT), Column("Span", "span_us", TIME), Column("Compute", "compute_us", TIME)),
    *(Column("Exposed communication", "exposed_communication_us", TIME), Column("Idle", "idle_us", TIME)),
    *(Column("Waits", "wait_us", TIME), Column("Makes others wait", "caused_wait_us", TIME)),
    Column("Times last", "times_last", COUNT),
)
_COLLECTIVE_COLUMNS = (
    *(Column("Collective", "collective", CODE), Column("Ranks", "ranks", CODE), Column("Step", "step", COUNT)),
    *(Column("Last rank", "last_rank", COUNT), Column("Transfer", "transfer_us", TIME)),
    *(Column("Waiting", "wait_us", TIME), Column("Longest wait", "longest_wait_us", TIME)),
)


def write_batch_page(
    traces: pd.DataFrame, jobs: Sequence[JobTables], ranks_without_job: int, model: str, folder: Path
) -> Path:
    """Write the page of a batch. `traces` is its summary table, and `model` the name that all of them share, if any."""
    done, failed = (traces[traces.status == status] for status in ("ok", "failed"))
    done = done.assign(address=[f"{quote(name)}/report.html" for name in done.folder])
    places = list(dict.fromkeys(folder_of(Path(trace)) for trace in traces.trace))
    content = _heading(
        joined(model, places[0]) + f" and {counted(len(places) - 1, 'other folder')}" * (len(places) > 1),
        f"{counted(len(traces), 'trace')}: {len(done)} analysed, {len(failed)} failed",
        done.gpu,
    )
    addresses = {str(Path(trace).absolute()): address for trace, address in zip(done.trace, done.address, strict=True)}
    content |= {
        "traces": views.view("summary", done, _TRACE_COLUMNS, len(done)),
        "failed": list(zip(failed.trace, failed.error, strict=True)),
        "jobs": [_job(job, addresses) for job in jobs],
        "ranks_without_job": ranks_without_job,
    }
    return write_page(folder / "summary.html", content)


def write_merged_page(trace: Path, jobs: Sequence[JobTables], model: str, folder: Path) -> Path:
    """Write the page of one file that holds several ranks, which share one report."""
    ranks = pd.concat([job.ranks for job in jobs])
    content = _heading(joined(model, run_name(trace)), f"{counted(len(ranks), 'rank')} in one file", ranks.gpu)
    content |= {"jobs": [_job(job, {str(trace): "report.html"}) for job in jobs], "ranks_without_job": 0}
    return write_page(folder / "summary.html", content | {"traces": None, "failed": []})


def _heading(name: str, facts: str, gpus: "pd.Series[str]") -> dict[str, Any]:
    names = ", ".join(gpus.dropna().unique())
    title = joined(f"Summary of {name}", names)
    return {"title": title, "name": name, "facts": "; ".join(filter(None, (facts, names)))}


def _job(job: JobTables, addresses: Mapping[str, str]) -> dict[str, Any]:
    ranks = job.ranks.assign(
        name=[f"Rank {row.rank}" + ", straggler" * bool(row.straggler) for row in job.ranks.itertuples()],
        address=job.ranks.trace.map(addresses),
        idle_us=job.ranks.idle_us.where(job.ranks.idle_reliable),
    )
    collectives = job.collectives.sort_values("wait_us", ascending=False, kind="stable")
    return {
        "verdict": job_verdict(job),
        "straggler": next(iter(ranks[ranks.straggler].to_dict("records")), None),
        "assumptions": job.assumptions,
        "longest_us": ranks.span_us.max(),
        "ranks": views.view("ranks", ranks, _RANK_COLUMNS, len(ranks)),
        "collectives": views.view("collectives", collectives, _COLLECTIVE_COLUMNS, _COLLECTIVES),
    }
