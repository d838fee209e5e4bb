"""Groups a batch's traces into jobs, by rank, world size, folder and time."""

from collections.abc import Callable, Iterable, Sequence
from os.path import commonpath
from pathlib import Path

from tracelens_graph.base.grouping import grouped
from tracelens_graph.tables.ranks.records import RankRecord

Job = list[RankRecord]
_Split = Callable[[Job], list[Job]]


def find_jobs(records: Iterable[RankRecord]) -> list[Job]:
    """Return the jobs of two ranks or more, each sorted by rank. A merged trace is a job of its own."""
    jobs = []
    distributed = [record for record in records if record.shares_file or record.world_size != 1]
    for alike in grouped(distributed, lambda each: each.path if each.shares_file else each.world_size).values():
        ways = [_runs(alike, splits) for splits in ((_by_time, _by_folder), (_by_folder, _by_time))]
        jobs.extend(sorted(ways, key=len)[0])
    usable = [sorted(job, key=lambda record: record.rank) for job in jobs if job[1:] and _ranks_differ(job)]
    return sorted(usable, key=lambda job: job[0].path)


def _runs(records: Job, splits: Sequence[_Split]) -> list[Job]:
    """Return the records split into runs. A rank that occurs twice shows that there is more than one."""
    if not _ranks_differ(records):
        for split in splits:
            if len(parts := split(records)) > 1:
                return [run for part in parts for run in _runs(part, splits)]
    return [records]


def _ranks_differ(records: Job) -> bool:
    return len({record.rank for record in records}) == len(records)


def _by_folder(records: Job) -> list[Job]:
    shared = len(Path(commonpath([record.path.absolute().parent for record in records])).parts)
    return list(grouped(records, lambda record: record.path.absolute().parent.parts[: shared + 1]).values())


def _by_time(records: Job) -> list[Job]:
    parts: list[Job] = []
    end = 0
    for record in sorted(records, key=lambda record: record.origin):
        if not parts or record.origin > end:
            parts.append([])
            end = record.origin
        parts[-1].append(record)
        end = max(end, record.origin + record.span)
    return parts
