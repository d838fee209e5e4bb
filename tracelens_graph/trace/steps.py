"""The steps of a trace, and the step in which the CPU launched each GPU event."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from tracelens_graph.base.arrays import NONE, Ints, Pool, groups, pick
from tracelens_graph.servers import read_step_mark
from tracelens_graph.servers.step_load import SUMS, StepLoad
from tracelens_graph.trace.columns import Trace


class _Mark(NamedTuple):
    start: int
    end: int
    name: str
    load: StepLoad


@dataclass(frozen=True)
class Steps:
    """One entry per step, by rank and time. `of_api` and `of_event` are NONE before the first step."""

    rank: Ints
    number: Ints  # from 0 within its rank
    start: Ints
    end: Ints
    load: Ints  # into `loads`
    annotation: list[str]
    loads: list[StepLoad]
    of_api: Ints
    of_event: Ints

    def __len__(self) -> int:
        return len(self.start)

    def load_of(self, step: int) -> StepLoad:
        return StepLoad() if step == NONE else self.loads[self.load[step]]


def find_steps(trace: Trace) -> Steps:
    api_rank = trace.rank_of(trace.api.thread)
    of_api = np.full(len(trace.api), NONE, np.int32)
    steps: list[_Mark] = []
    ranks: list[int] = []
    numbers: list[int] = []
    for rank, rows in groups(trace.rank_of(trace.annotations.thread)):
        found = _steps_of_rank(trace, rows)
        calls = np.flatnonzero(api_rank == rank)
        begun = np.searchsorted(np.array([step.start for step in found], np.int64), trace.api.start[calls], "right")
        of_api[calls] = np.where(begun > 0, len(steps) + begun - 1, NONE)
        steps += found
        ranks += [rank] * len(found)
        numbers += range(len(found))
    loads: Pool[StepLoad] = Pool()
    return Steps(
        rank=np.array(ranks, np.int32),
        number=np.array(numbers, np.int32),
        start=np.array([step.start for step in steps], np.int64),
        end=np.array([step.end for step in steps], np.int64),
        load=np.array([loads[step.load] for step in steps], np.int32),
        annotation=[step.name for step in steps],
        loads=loads.listed,
        of_api=of_api,
        of_event=pick(of_api, trace.launch),
    )


def _steps_of_rank(trace: Trace, rows: Ints) -> list[_Mark]:
    """A server's annotations say more than the profiler's, which count only where there are no others."""
    spans = trace.annotations.take(rows)
    names = {number: trace.names[number] for number in np.unique(spans.name).tolist()}
    loads = {number: load for number, name in names.items() if (load := read_step_mark(name))}
    if not loads:
        load = StepLoad("train" if len(trace.name_numbers("autograd::engine::", "Optimizer.step#")) else "unknown")
        loads = {number: load for number, name in names.items() if name.startswith("ProfilerStep#")}
    spans = spans.take(np.flatnonzero(np.isin(spans.name, list(loads))))
    spans = spans.take(np.lexsort((-spans.end, spans.start)))
    nests: list[list[_Mark]] = []
    for start, end, name in zip(spans.start.tolist(), spans.end.tolist(), spans.name.tolist(), strict=True):
        mark = _Mark(start, end, names[name], loads[name])
        if nests and start < nests[-1][0].end and end <= nests[-1][0].end:
            nests[-1].append(mark)
        else:
            nests.append([mark])
    return [step for nest in nests for step in _steps_of_nest(nest)]


def _steps_of_nest(nest: list[_Mark]) -> list[_Mark]:
    """Annotations inside one another are one step. Several side by side, such as draft and verify, are one each."""
    outer = nest[0]
    leaves = [mark for mark, later in zip(nest, [*nest[1:], None], strict=True) if not later or later.start >= mark.end]
    if len(leaves) == 1:
        return [outer._replace(load=reduce(_merge, (mark.load for mark in nest)))]
    leaves[0] = leaves[0]._replace(start=outer.start)
    # The outer annotation's lengths are those of the target model's one pass.
    target = [leaf for leaf in leaves if leaf.load.phase == "verify" and outer.load.phase == "verify"]
    return [leaf._replace(load=outer.load) if [leaf] == target else leaf for leaf in leaves]


def _merge(first: StepLoad, second: StepLoad) -> StepLoad:
    """One load from two annotations of a step: the lengths of the one that says more, and the more telling phase."""
    best, other = sorted((first, second), key=_detail, reverse=True)
    keep = best.phase != "unknown" and other.phase not in ("draft", "verify")
    return replace(best, phase=best.phase if keep else other.phase)


def _detail(load: StepLoad) -> int:
    sums = [getattr(group, name) for group in (load.prefill, load.decode) if group for name in SUMS]
    return sum(value is not None for value in (load.requests, load.tokens, *sums))
