"""The unit of a file's times. Kineto writes microseconds, but some converters and patched builds write nanoseconds."""

from typing import NamedTuple

import numpy as np

from tracelens_graph.base.arrays import Bools, Ints
from tracelens_graph.trace.collected import Collected, Table

# The least that these take on any machine, in nanoseconds. Read as microseconds, they would be 1000 times as long.
_KERNEL, _LAUNCH, _BETWEEN_HOST_EVENTS = 300, 300, 50
_SAMPLE = 20_000  # rows
_ENOUGH = 50  # events


class Nanoseconds(NamedTuple):
    """Which fields are written in nanoseconds."""

    ts: bool = False
    dur: bool = False


def find_nanoseconds(read: Collected, starts_are_huge: bool) -> Nanoseconds:
    """Return the fields that cannot be microseconds, as which they were read. Long kernels alone prove nothing.

    starts_are_huge: Most starts lie centuries ahead as microseconds, and were dropped.
    """
    if _kernels_are_long(read):
        launches = _launch_durations(read)
        slow_launches = _nearly_all_over(launches, _LAUNCH)
        if starts_are_huge and (slow_launches or not len(launches)):
            return Nanoseconds(ts=True, dur=True)
        if slow_launches and _nearly_all_over(_host_intervals(read), _BETWEEN_HOST_EVENTS):
            return Nanoseconds(ts=True, dur=True)
    return Nanoseconds(ts=starts_are_huge or _ops_are_stretched(read) or _replays_are_stretched(read))


def is_in_doubt(read: Collected) -> bool:
    """Return whether many kernels are all long enough for nanoseconds, and no launch shows the unit."""
    return len(read.peek(Table.GPU, "key")) >= _ENOUGH and _kernels_are_long(read) and not len(_launch_durations(read))


def _kernels_are_long(read: Collected) -> bool:
    durations = _spans(read, Table.GPU)[1]
    return _nearly_all_over(durations[durations > 0], _KERNEL)


def _nearly_all_over(read_ns: Ints, least: int) -> bool:
    return bool(len(read_ns) and np.quantile(read_ns, 0.1) >= 1000 * least)


def _launch_durations(read: Collected) -> Ints:
    return read.peek(Table.API, "duration")[_calls_named(read, "Launch")]


def _calls_named(read: Collected, part: str) -> Bools:
    return np.asarray(np.array([part in key.name for key in read.pools["key"].listed])[read.peek(Table.API, "key")])


def _host_intervals(read: Collected) -> Ints:
    """Return the times between the starts and ends of host events. Even around a launch that blocks, some are short."""
    spans = [_spans(read, table) for table in (Table.OP, Table.API)]
    return np.diff(np.unique(np.concatenate([time for start, length in spans for time in (start, start + length)])))


def _ops_are_stretched(read: Collected) -> bool:
    """Return whether no op holds another op or an API call, though many would with the starts in nanoseconds."""
    (start, length), (calls, _) = _spans(read, Table.OP), _spans(read, Table.API)
    if len(start) < _ENOUGH:
        return False
    inner = np.sort(np.concatenate([start, calls]))
    until_next = np.append(inner, np.iinfo(np.int64).max // 2)[np.searchsorted(inner, start, "right")] - start
    return bool(np.mean(until_next < length) < 0.05 and np.mean(until_next // 1000 < length) > 0.4 and len(calls))


def _replays_are_stretched(read: Collected) -> bool:
    """Return whether the kernels of a replay usually start hundreds of their durations apart."""
    (start, length), ids = _spans(read, Table.GPU), read.peek(Table.GPU, "correlation")[:_SAMPLE]
    replayed = read.peek(Table.API, "correlation")[_calls_named(read, "GraphLaunch")]
    order = np.lexsort((start, ids))
    start, length, ids = start[order], length[order], ids[order]
    pairs = np.flatnonzero((ids[1:] == ids[:-1]) & np.isin(ids[1:], replayed) & (length[:-1] > 0))
    return len(pairs) >= _ENOUGH and bool(np.median(np.diff(start)[pairs] / length[pairs]) > 500)


def _spans(read: Collected, table: Table) -> tuple[Ints, Ints]:
    return read.peek(table, "start")[:_SAMPLE], read.peek(table, "duration")[:_SAMPLE]
