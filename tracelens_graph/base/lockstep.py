"""Runs a function once for many inputs that differ only in their numbers, such as one op at many prompt lengths.

The function gets the inputs stacked into one, as `stacking.py` explains. Rows that drop out are run again later.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracelens_graph.base.arrays import Bools, Ints
from tracelens_graph.base.grouping import grouped
from tracelens_graph.base.stacking import Batch, Column, unstack

_Input = TypeVar("_Input")
_Result = TypeVar("_Result")

_FEWEST_ROWS = 12  # fewer are run faster one by one
_LEAST_SHARE = 0.1  # of the rows must stay, or all are run one by one
_FAILED = object()


def map_in_lockstep(
    function: Callable[[_Input], _Result], inputs: Sequence[_Input], keys: Iterable[Hashable]
) -> list[_Result]:
    """Return `[function(each) for each in inputs]`. Inputs with equal keys are tried together.

    The function must have no side effects. Its inputs and results are made of tuples, lists, Structs and dataclasses.
    Where it does with a column what only a number can do, or keeps one in a closure, it runs on each input instead.
    """
    results: list[Any] = [None] * len(inputs)
    runs, alone = _run_alike(function, inputs, keys)
    for run in runs:
        for row, result in zip(run.rows, unstack(run.result, run.places), strict=True):
            results[row] = result
    for row in alone:
        results[row] = function(inputs[row])
    return results


def table_in_lockstep(
    function: Callable[[_Input], dict[str, Any]], inputs: Sequence[_Input], keys: Iterable[Hashable]
) -> dict[str, NDArray[np.object_]]:
    """Return the results as a table's columns, for a function that gives a row's cells. A missing cell is NaN."""

    def cells_of(each: _Input) -> tuple[tuple[str, Any], ...]:
        return tuple(function(each).items())

    runs, alone = _run_alike(cells_of, inputs, keys)
    found: dict[int, _Run | None] = {run.rows[0]: run for run in runs} | dict.fromkeys(alone)
    table: dict[str, NDArray[np.object_]] = defaultdict(lambda: np.full(len(inputs), np.nan, object))
    for first in sorted(found):  # the columns come in the order in which the rows name them
        run = found[first]
        rows = np.array(run.rows) if run else first
        for name, cell in run.result if run else cells_of(inputs[first]):
            table[name][rows] = cell.values[run.places] if run and isinstance(cell, Column) else cell
    return dict(table)


class _Run(NamedTuple):
    rows: list[int]  # of the inputs that went one way
    result: Any
    places: Ints  # of those rows in the result's columns


def _run_alike(
    function: Callable[[Any], Any], inputs: Sequence[Any], keys: Iterable[Hashable]
) -> tuple[list[_Run], list[int]]:
    """Return the runs of many rows, and the rows that are left to run alone."""
    waiting = list(grouped(range(len(inputs)), list(keys).__getitem__).values())
    runs, alone = [], []
    while waiting:
        if len(rows := waiting.pop()) < _FEWEST_ROWS:
            alone += rows
            continue
        result, stays = _run_together(function, [inputs[row] for row in rows])
        stayed, dropped = (list(compress(rows, own.tolist())) for own in (stays, ~stays))
        if len(stayed) < _LEAST_SHARE * len(rows) or (result is _FAILED and not dropped):
            alone += rows
        elif result is _FAILED:
            waiting += [stayed, dropped]
        else:
            runs.append(_Run(stayed, result, np.flatnonzero(stays)))
            waiting.append(dropped)
    return runs, sorted(alone)


def _run_together(function: Callable[[Any], Any], inputs: list[Any]) -> tuple[Any, Bools]:
    """Return the result, with columns in it, and which rows went the leader's way."""
    batch = Batch(len(inputs))
    try:
        result = function(batch.stack(inputs))
        [of_leader] = unstack(result, np.array([batch.leader]))
    except Exception:  # a real error shows again when its row runs alone
        return _FAILED, batch.stays
    # A function that asks for a column's type can go a way that no row would.
    return result if of_leader == function(inputs[batch.leader]) else _FAILED, batch.stays
