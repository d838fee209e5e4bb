"""The unit of a file's times. Kineto writes microseconds, but some converters and patched builds write nanoseconds."""

from typing import NamedTuple

import numpy as np

from tracelens_graph.base.arrays import Ints
from tracelens_graph.trace.collected import Collected, Table

# The least that these take on any machine, in nanoseconds. Read as microseconds, they would be 1000 times as long.
_KERNEL, _LAUNCH, _BETWEEN_HOST_EVENTS = 300, 1000, 50
_SAMPLE = 20_000  # rows
_ENOUGH_OPS = 50


class Nanoseconds(NamedTuple):
    """Which fields are written in nanoseconds."""

    ts: bool = False
    dur: bool = False


def find_nanoseconds(read: Collected, starts_are_huge: bool) -> Nanoseconds:
    """Return the fields that cannot be microseconds, as which they were read. Long kernels alone prove nothing.

    starts_are_huge: Most starts lie centuries ahead as microseconds, and were dropped.
    """
    durations = read.peek(Table.GPU, "duration")
    if durations.any() and durations[durations > 0].min() >= 1000 * _KERNEL:
        launches = _launch_durations(read)
        if (_nearly_all_over(launches, _LAUNCH) and _nearly_all_over(_host_intervals(read), _BETWEEN_HOST_EVENTS)) or (
            starts_are_huge and (not len(launches) or _nearly_all_over(launches, _LAUNCH))
        ):
            return Nanoseconds(ts=True, dur=True)
    return Nanoseconds(ts=starts_are_huge or _only_starts_are_stretched(read))


def _nearly_all_over(read_ns: Ints, least: int) -> bool:
    return bool(len(read_ns) and np.quantile(read_ns, 0.1) >= 1000 * least)


def _launch_durations(read: Collected) -> Ints:
    is_launch = np.array(["Launch" in key.name for key in read.pools["key"].listed])
    return read.peek(Table.API, "duration")[is_launch[read.peek(Table.API, "key")]]


def _host_intervals(read: Collected) -> Ints:
    """Return the times between the starts and ends of host events. Even around a launch that blocks, some are short."""
    spans = [_spans(read, table) for table in (Table.OP, Table.API)]
    return np.diff(np.unique(np.concatenate([time for start, length in spans for time in (start, start + length)])))


def _only_starts_are_stretched(read: Collected) -> bool:
    """Return whether no op holds another op or an API call, though many would with the starts in nanoseconds."""
    (start, length), (calls, _) = _spans(read, Table.OP), _spans(read, Table.API)
    if len(start) < _ENOUGH_OPS:
        return False
    inner = np.sort(np.concatenate([start, calls]))
    until_next = np.append(inner, np.iinfo(np.int64).max // 2)[np.searchsorted(inner, start, "right")] - start
    return bool(np.mean(until_next < length) < 0.05 and np.mean(until_next // 1000 < length) > 0.4 and len(calls))


def _spans(read: Collected, table: Table) -> tuple[Ints, Ints]:
    return read.peek(table, "start")[:_SAMPLE], read.peek(table, "duration")[:_SAMPLE]
