"""Finds the kernels on different ranks that are one collective."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Bools, Ints, Pool, groups, mix
from tracelens_graph.tables.ranks.clocks import Clock, Ends, align
from tracelens_graph.tables.ranks.jobs import Job
from tracelens_graph.tables.ranks.records import Kind

_TIGHT, _LOOSE = 0.05, 1.0
_NEARLY_ALL = 0.95
_OUTNUMBERS = 4  # a set of ranks that meets this much more often than a larger one is a group of its own


class Matches(Struct, frozen=True):
    """`calls` has a row per communication kernel, in order of `collective`, which is NONE for an unmatched one."""

    channels: list[Kind]
    calls: pd.DataFrame  # member (its rank's place in the job), channel, end, duration, step, collective
    clock_offsets: list[float]  # per member: how far its clock is ahead of its first partner's; NaN with no partner
    circles: int  # sets of ranks that could be put on one clock


def match_collectives(job: Job) -> Matches:
    """Return the kernels matched across ranks by their end times.

    A tight tolerance tells groups apart best. A loose one is tried next, since over a network the ranks of a collective
    end up to one transfer apart.
    """
    tight = _match(job, _TIGHT)
    if (matched := (tight.calls.collective != NONE).sum()) >= _NEARLY_ALL * len(tight.calls):
        return tight
    loose = _match(job, _LOOSE)
    return loose if _NEARLY_ALL * (loose.calls.collective != NONE).sum() > matched else tight


def _match(job: Job, looseness: float) -> Matches:
    channels, channel_of = _channels(job)
    ends = [Ends.of(own, record.end, record.duration, looseness) for record, own in zip(job, channel_of, strict=True)]
    offsets, parts, found, circles = [np.nan] * len(job), [], 0, list(_circles(job, ends))
    for clocks in circles:
        calls = pd.concat([_calls(job, member, ends[member], clock) for member, clock in clocks.items()])
        calls = calls.sort_values(["channel", "aligned_end"], kind="stable", ignore_index=True)
        meeting = _meetings(calls)
        whole = _whole(calls, meeting, job, clocks, channels, channel_of)
        calls["collective"] = np.where(whole[meeting], found + np.cumsum(whole)[meeting] - 1, NONE)
        found += int(whole.sum())
        parts.append(calls)
        for member, clock in clocks.items() if len(clocks) > 1 else ():
            offsets[member] = job[member].origin - job[min(clocks)].origin - clock.offset
    calls = pd.concat(parts).sort_values(["collective", "member"], ignore_index=True)
    return Matches(channels, calls, offsets, sum(len(clocks) > 1 for clocks in circles))


def _channels(job: Job) -> tuple[list[Kind], list[Ints]]:
    """Return the kinds of collective, and each call's.

    A group is ignored unless all ranks know it, as one rank alone may have a capture.
    """
    groupless = {(kind.function, kind.in_graph) for record in job for kind in record.kinds if not kind.group}
    channels: Pool[Kind] = Pool()

    def channel(kind: Kind) -> int:
        return channels[Kind(kind.function, "" if (kind.function, kind.in_graph) in groupless else kind.group, False)]

    return channels.listed, [np.array(list(map(channel, record.kinds)), np.int32)[record.kind] for record in job]


def _circles(job: Job, ends: list[Ends]) -> Iterator[dict[int, Clock]]:
    """Yield each set of ranks that meet, directly or through others, with their clocks relative to the first."""
    waiting = list(range(len(job)))
    while waiting:
        reached = [waiting.pop(0)]
        clocks = {reached[0]: Clock()}
        for known in reached:
            for member in waiting.copy():
                if clock := align(ends[known], ends[member], job[member].origin - job[known].origin):
                    clocks[member] = clock.then(clocks[known])
                    reached.append(member)
                    waiting.remove(member)
        yield clocks


def _calls(job: Job, member: int, ends: Ends, clock: Clock) -> pd.DataFrame:
    record = job[member]
    columns = {"channel": ends.channel, "end": record.end, "duration": record.duration, "step": record.step}
    return pd.DataFrame({"member": member, **columns, "aligned_end": clock.convert(ends.time), "reach": ends.reach})


def _meetings(calls: pd.DataFrame) -> Ints:
    """Return a number for each kernel, shared by those that end together."""
    channel, end, reach = (calls[name].to_numpy() for name in ("channel", "aligned_end", "reach"))
    apart = (channel[1:] != channel[:-1]) | (np.diff(end) > np.minimum(reach[1:], reach[:-1]))
    return np.cumsum(np.append(False, apart))[: len(calls)]


def _whole(
    calls: pd.DataFrame, meeting: Ints, job: Job, clocks: dict[int, Clock], channels: list[Kind], channel_of: list[Ints]
) -> Bools:
    """Return which meetings hold each rank of their group once. A missing rank may be the straggler."""
    grouped = calls.assign(mark=mix(calls.member.to_numpy())).groupby(meeting)
    size, first, last = grouped.size().to_numpy(), grouped.aligned_end.min(), grouped.aligned_end.max()
    whole = (size > 1) & (size == grouped.member.nunique()) & (last - first <= 2 * grouped.reach.min())
    recording = np.array([clock.convert(np.array([0.0, job[member].span])) for member, clock in clocks.items()])
    slack = grouped.reach.max()
    all_record = ((last + slack >= recording[:, 0].max()) & (first - slack <= recording[:, 1].min())).to_numpy()
    result, members, marks = whole.to_numpy(copy=True), calls.member.to_numpy(), grouped.mark.sum().to_numpy()
    for channel, rows in groups(grouped.channel.first().to_numpy()):
        if channels[channel].group:
            result[rows] &= size[rows] == _present(job, channels[channel], [channel in own for own in channel_of])
            continue
        result[rows] &= all_record[rows]
        rows = rows[result[rows]]
        begin = np.searchsorted(meeting, rows)
        sets = {frozenset(members[begin[at[0]] :][: size[rows[at[0]]]].tolist()): at for _, at in groups(marks[rows])}
        counts = Counter({ranks: len(at) for ranks, at in sets.items()})
        for ranks, at in sets.items():
            result[rows[at]] = _is_group(ranks, counts)
    return np.asarray(result)


def _present(job: Job, channel: Kind, uses_channel: list[bool]) -> int:
    """Return how many ranks of a named group are in the job. A merged trace may number its ranks otherwise."""
    users = {record.rank for record, uses in zip(job, uses_channel, strict=True) if uses}
    listed = channel.members & {record.rank for record in job}
    return len(listed if users <= listed else users)


def _is_group(ranks: frozenset[int], counts: Counter[frozenset[int]]) -> bool:
    """Return whether ranks that end together are a group, and not part of a larger one or two that coincide."""
    own = counts[ranks]
    return not any(
        (ranks < other and own <= _OUTNUMBERS * count) or (other < ranks and count > _OUTNUMBERS * own)
        for other, count in counts.items()
    )
