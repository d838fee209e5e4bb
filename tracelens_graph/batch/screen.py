"""What a batch prints: one screen, however many traces."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd
from rich.console import Console

from tracelens_graph.base.text import counted
from tracelens_graph.batch.many import BatchResult
from tracelens_graph.render.jobs import job_verdict
from tracelens_graph.render.summary import UNKNOWN, Grid, duration, percent
from tracelens_graph.render.terminal import print_grid, print_line
from tracelens_graph.tables.ranks import JobTables

_TRACES, _FAILURES, _RANKS, _JOBS, _ASSUMPTIONS = 8, 3, 8, 4, 4
_NAME_WIDTH = 44


def print_batch(batch: BatchResult, screen: Console) -> None:
    done, failed = (batch.summary[batch.summary.status == status] for status in ("ok", "failed"))
    headline = f"{counted(len(batch.summary), 'trace')}: {len(done)} analysed, {len(failed)} failed"
    print_line(screen, headline, style="bold")
    if len(done):
        print_grid(screen, _trace_grid(done))
    if codes := Counter(code for listed in done.diagnostics for code in listed.split()):
        counts = ", ".join(f"{code} {count}" for code, count in codes.items())
        print_line(screen, f"Reports with diagnostics: {counts}", lines=2, style="yellow")
    for row in failed.head(_FAILURES).itertuples():
        print_line(screen, f"failed: {row.trace}: {row.error}", lines=2, style="red")
    if len(failed) > _FAILURES:
        print_line(screen, f"{len(failed) - _FAILURES} more failed; see summary.csv.", style="red")
    print_jobs(batch.jobs, screen, with_grid=True)
    if batch.ranks_without_job > 1:
        message = f"{batch.ranks_without_job} traces of ranks fit no job. Put each run's ranks in a folder of its own."
        print_line(screen, message, lines=2, style="yellow")


def print_jobs(jobs: Sequence[JobTables], screen: Console, *, with_grid: bool) -> None:
    if jobs:
        screen.print()
    for number, job in enumerate(jobs[:_JOBS]):
        print_line(screen, f"Job {number}, " * (len(jobs) > 1) + job_verdict(job), lines=2, style="bold")
    if len(jobs) > 1:
        print_line(screen, f"ranks.csv has all {len(jobs)} jobs, with what was assumed for each.")
    elif jobs:
        if with_grid:
            print_grid(screen, _rank_grid(jobs[0].ranks))
        for assumption in jobs[0].assumptions[: _ASSUMPTIONS if with_grid else 2]:
            print_line(screen, f"{assumption[0].upper()}{assumption[1:]}.", lines=2, style="yellow")


def _trace_grid(done: pd.DataFrame) -> Grid:
    shown = done.nlargest(_TRACES, "gpu_time_us") if len(done) > _TRACES else done
    rows: list[tuple[str, ...]] = [
        (
            row["folder"] if len(row["folder"]) <= _NAME_WIDTH else f"{row['folder'][:20]}...{row['folder'][-21:]}",
            duration(row["gpu_time_us"]),
            percent(row["idle_percent"]),
            percent(row["modelled_percent"]),
            duration(row["recoverable_us"]),
            row["top_category"] if pd.notna(row["top_category"]) else UNKNOWN,
        )
        for row in shown.to_dict("records")
    ]
    rows += [(f"{len(done) - len(shown)} smaller",)] * (len(done) > len(shown))
    return Grid(("Report", "GPU time", "Idle", "Modelled", "Recoverable", "Largest"), rows)


def _rank_grid(ranks: pd.DataFrame) -> Grid:
    shown = ranks.sort_values("caused_wait_us", ascending=False, kind="stable").head(_RANKS).sort_index()
    times = ("compute_us", "exposed_communication_us", "idle_us", "wait_us", "caused_wait_us")
    shown = shown.assign(idle_us=shown.idle_us.where(shown.idle_reliable))
    rows = [(str(row["rank"]), *(duration(row[name]) for name in times)) for row in shown.to_dict("records")]
    rows += [(f"{len(ranks) - len(shown)} more",)] * (len(ranks) > len(shown))
    return Grid(("Rank", "Compute", "Exposed comm.", "Idle", "Waits", "Makes others wait"), rows)
