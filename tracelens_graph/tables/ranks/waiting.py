"""The ranks table and the collectives table of one job, and its straggler."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Floats, microseconds, run_starts, sums
from tracelens_graph.base.text import counted, number_ranges
from tracelens_graph.tables.columns import integers, ratio, texts
from tracelens_graph.tables.ranks.jobs import Job
from tracelens_graph.tables.ranks.matching import Matches, match_collectives

_CLEAR_LEAD = 1.25  # over the rank that causes the next most waiting
_LEAST_SHARE_OF_SPAN = 0.01
_ENOUGH_TO_SKIP_THE_FIRST = 5
_CLOCKS_AGREE_US = 100
# Such as "0..3 6". A spreadsheet would read "1-3" as a date, and "1,3" as a number.
_ranges = partial(number_ranges, through="..", separator=" ")


class JobTables(Struct, frozen=True):
    ranks: pd.DataFrame
    collectives: pd.DataFrame
    assumptions: list[str]


def job_tables(job: Job) -> JobTables:
    matches = match_collectives(job)
    matched = matches.calls[matches.calls.collective != NONE]
    matched = matched.assign(wait=matched.duration - matched.groupby("collective").duration.transform("min"))
    collectives = _collectives(job, matches, matched)
    ranks = _ranks(job, matches, matched, collectives)
    # Ranks start their profilers one after the other, and the first collective waits for that.
    is_first = ~collectives.duplicated("ranks") & (len(collectives) >= _ENOUGH_TO_SKIP_THE_FIRST)
    ranks["straggler"] = ranks["rank"] == _straggler(ranks, collectives[~is_first])
    assumptions = list(_assumptions(job, matches, ranks, collectives, collectives.wait_us[is_first].sum()))
    ranks["assumptions"] = "; ".join(assumptions)
    ranks["trace"] = [str(record.path) for record in job]
    return JobTables(ranks, collectives, assumptions)


def _collectives(job: Job, matches: Matches, matched: pd.DataFrame) -> pd.DataFrame:
    """Return the collectives table. The last rank has the shortest kernel; the others' extra time is waiting."""
    grouped = matched.groupby("collective")
    last = matched.loc[grouped.duration.idxmin()]
    rank = np.array([record.rank for record in job], np.int64)
    origin = np.array([record.written_origin for record in job], np.int64)
    member, wait = last.member.to_numpy(), grouped.wait.sum().to_numpy()
    parts = np.split(rank[matched.member], run_starts(matched.collective.to_numpy()))[1:]
    labels = {part.tobytes(): part for part in parts}
    named = {key: _ranges(part.tolist()) for key, part in labels.items()}
    table = pd.DataFrame(
        {
            "collective": texts(channel.function for channel in matches.channels)[last.channel],
            "ranks": texts(named[part.tobytes()] for part in parts),
            "group_known": np.array([bool(channel.group) for channel in matches.channels], bool)[last.channel],
            "last_rank": integers(np.where(wait > 0, rank[member], NONE)),
            "step": integers(last.step.to_numpy()),
            "start_us": microseconds(origin[member] + (last.end - last.duration).to_numpy()),
            "transfer_us": last.duration.to_numpy() / 1000,
            "wait_us": wait / 1000,
            "longest_wait_us": grouped.wait.max().to_numpy() / 1000,
            "end_spread_us": (grouped.aligned_end.max() - grouped.aligned_end.min()).to_numpy().round() / 1000,
        }
    )
    return table.iloc[np.argsort(last.aligned_end.to_numpy(), kind="stable")].reset_index(drop=True)


def _ranks(job: Job, matches: Matches, matched: pd.DataFrame, collectives: pd.DataFrame) -> pd.DataFrame:
    def per_member(calls: pd.DataFrame, column: str) -> Floats:
        return microseconds(sums(calls.member.to_numpy(), calls[column].to_numpy(), len(job)))

    table = pd.DataFrame([{"rank": record.rank, **record.timeline} for record in job])
    count = np.bincount(matched.member, minlength=len(job))
    known = np.where(count > 0, 1, np.nan)
    as_last = collectives.groupby("last_rank").wait_us.agg(["size", "sum"]).reindex(table["rank"], fill_value=0)
    communication_us = per_member(matches.calls, "duration")
    return table.assign(
        communication_us=communication_us,
        collectives=count,
        matched_percent=ratio(100 * per_member(matched, "duration"), communication_us).round(9),
        wait_us=per_member(matched, "wait") * known,
        times_last=integers(np.where(count > 0, as_last["size"], NONE)),
        caused_wait_us=as_last["sum"].to_numpy().round(3) * known,
        clock_offset_us=np.round(matches.clock_offsets) / 1000,
    )


def _straggler(ranks: pd.DataFrame, collectives: pd.DataFrame) -> int:
    """Return the rank that clearly causes the most waiting, or NONE. Waits within the error do not count."""
    beyond_doubt = collectives[collectives.longest_wait_us > collectives.end_spread_us]
    totals = beyond_doubt.groupby("last_rank")[["wait_us", "longest_wait_us"]].sum().nlargest(2, "wait_us")
    if totals.empty or totals.longest_wait_us.iloc[0] < _LEAST_SHARE_OF_SPAN * ranks.span_us.median():
        return NONE
    return int(totals.index[0]) if totals.wait_us.iloc[0] >= _CLEAR_LEAD * totals.wait_us.iloc[1:].sum() else NONE


def _assumptions(
    job: Job, matches: Matches, ranks: pd.DataFrame, collectives: pd.DataFrame, first_wait_us: float
) -> Iterator[str]:
    if matches.calls.empty:
        yield "no rank has a communication kernel, so nothing shows that they are one job"
        return
    if collectives.empty:
        yield "no collectives could be matched: these may be different runs, or too few or too regular to line up"
        return
    if alone := ranks["rank"][ranks.collectives == 0].tolist():
        yield f"no collective of rank {_ranges(alone)} could be matched, so the real straggler may be there"
    if matches.circles > 1:
        yield f"the ranks fall into {matches.circles} sets that seldom or never meet: waits between sets are left out"
    if (world_size := job[0].world_size or 0) > len(job):
        yield f"only {len(job)} of {world_size} ranks are here: waits are lower bounds, and the straggler may be absent"
    if (lowest := ranks.matched_percent[ranks.collectives > 0].min()) < 99:
        yield f"waits cover only the matched collectives, as little as {lowest:.0f}% of a rank's communication time"
    if (offset := ranks.clock_offset_us.abs().max()) > _CLOCKS_AGREE_US:
        yield f"clocks differ by up to {offset / 1000:,.1f} ms: taken as one job since the collectives end in step"
    if first_wait_us > collectives.wait_us.sum() / 2:
        yield (
            f"{first_wait_us / collectives.wait_us.sum():.0%} of the waiting is in the first collective, which may "
            "wait for a profiler to start, so it does not decide the straggler"
        )
    if groupless := int((~collectives.group_known).sum()):
        yield f"no op names the group of {counted(groupless, 'collective')}: it is taken as the ranks that end together"
    yield "the shortest kernel of a collective is taken as its transfer, and the rest of the others as waiting"
