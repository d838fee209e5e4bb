"""Runs a function once for many inputs that differ only in their numbers, such as one op at many prompt lengths.

The function gets the inputs stacked into one, with a `Column` wherever they differ. Arithmetic on a column works on all
its rows. A comparison gives the answer of one row, the leader, and the rows with the other answer drop out, to be run
again later. So every row that stays has taken the very path that it would have taken alone.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from enum import Enum
from itertools import compress, repeat
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tracelens_graph.base.arrays import Bools, Ints
from tracelens_graph.base.grouping import grouped

_Input = TypeVar("_Input")
_Result = TypeVar("_Result")

_FEWEST_ROWS = 12  # fewer are run faster one by one
_LEAST_SHARE = 0.1  # of the rows must stay, or all are run one by one
_PLAIN = (int, float, str, Enum, type(None))
_SEQUENCES = (tuple, list)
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
        for row, result in zip(run.rows, _unstack(run.result, run.places), strict=True):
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


def row_by_row(function: Callable[[Any], _Result], value: Any) -> _Result:
    """Return `function(value)`, for a function that needs plain values. The value may be nested tuples."""
    column = next(_columns_in([value]), None) if type(value) in (Column, tuple) else None
    if column is None:
        return function(value)
    results = list(map(function, _unstack(value, np.arange(len(column.values)))))
    return cast(_Result, column.batch.stack(column.batch.alike(results, type)))  # 1, 1.0 and True are equal


def type_of(value: object) -> type:
    """Return `type(value)`, for code that may get a column."""
    return type(value.values[value.batch.leader] if isinstance(value, Column) else value)


def _columns_in(value: Any) -> Iterator["Column"]:
    for item in value:
        if isinstance(item, Column):
            yield item
        elif isinstance(item, tuple):
            yield from _columns_in(item)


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
    batch = _Batch(len(inputs))
    try:
        result = function(batch.stack(inputs))
        [of_leader] = _unstack(result, np.array([batch.leader]))
    except Exception:  # a real error shows again when its row runs alone
        return _FAILED, batch.stays
    # A function that asks for a column's type can go a way that no row would.
    return result if of_leader == function(inputs[batch.leader]) else _FAILED, batch.stays


class _Batch:
    """Knows which rows have done as the leader did."""

    def __init__(self, rows: int) -> None:
        self.leader, self.stays = rows // 2, np.ones(rows, bool)
        self._records: dict[tuple[int, ...], _Records] = {}

    def decide(self, answers: Bools) -> bool:
        self.stays &= answers == answers[self.leader]
        return bool(answers[self.leader])

    def stack(self, values: Sequence[Any]) -> Any:
        """Return one value like the leader's, with columns in it. Rows of another structure drop out."""
        own = values[self.leader]
        if values[0] == own and values.count(own) == len(values):  # the first test is quick, and mostly settles it
            return own
        if (alike := self.alike(values, type)) is not values:
            return self.stack(alike)
        if isinstance(own, bool):  # code tests these with `is`
            return self.decide(np.array(values))
        if isinstance(own, _PLAIN):
            return Column(np.fromiter(values, object), self)
        if isinstance(own, Struct) and not own.__struct_config__.eq:
            return self._records.setdefault(tuple(map(id, values)), _Records(values, self))
        values = self.alike(values, len) if type(own) in _SEQUENCES else values
        return _rebuilt(own, [[self.stack(list(map(read, values)))] for read in _readers_of(own)])[0]

    def alike(self, values: Sequence[Any], form: Callable[[Any], object]) -> Sequence[Any]:
        """Drop the rows whose form is not the leader's, and give them its value."""
        if len(set(map(form, values))) == 1:
            return values
        own = values[self.leader]
        is_alike = [form(value) == form(own) for value in values]
        self.stays &= is_alike
        return [value if alike else own for value, alike in zip(values, is_alike, strict=True)]


class _Records:
    """Stands for records that compare by identity. A field is stacked only when it is read, as most never are."""

    def __init__(self, records: Sequence[Any], batch: _Batch) -> None:
        self._records, self._batch = records, batch

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = stacked = self._batch.stack(list(map(attrgetter(name), self._records)))
        return stacked


def _arithmetic(operation: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the two methods of an operator: with the column on its left, and on its right."""
    return (
        lambda column, other: column.derive(operation, column.values, _values(other)),
        lambda column, other: column.derive(operation, _values(other), column.values),
    )


def _comparison(operation: Callable[[Any, Any], Any]) -> Callable[..., bool]:
    return lambda column, other: bool(column.batch.decide(operation(column.values, _values(other))))


class Column:
    """Values that differ between the rows. They stay Python's own, so that nothing overflows or rounds otherwise."""

    def __init__(self, values: NDArray[np.object_], batch: _Batch) -> None:
        self.values, self.batch = values, batch

    def derive(self, operation: Callable[..., Any], *operands: Any) -> Any:
        try:
            values = operation(*operands)
        except (ArithmeticError, ValueError) as error:
            raise TypeError from error  # it may be one row's, so the function must not handle it for all
        is_uniform = values[0] == values[-1] and (values == values[:1]).all()
        return values[0] if is_uniform else Column(values, self.batch)

    def __bool__(self) -> bool:
        return self.batch.decide(self.values.astype(bool))

    def __hash__(self) -> int:
        self.batch.decide(self.values == _values(self.values[self.batch.leader]))
        raise TypeError("the rows that stay must run again, with a plain value in this place")

    def __round__(self) -> Any:
        return self.derive(np.frompyfunc(round, 1, 1), self.values)

    def __abs__(self) -> Any:
        return self.derive(abs, self.values)

    def __neg__(self) -> Any:
        return self.derive(operator.neg, self.values)

    def __format__(self, spec: str) -> str:
        texts = [format(value, spec) for value in self.values]
        self.batch.decide(np.array(texts) == texts[self.batch.leader])
        return texts[self.batch.leader]

    def __repr__(self) -> str:
        raise TypeError("only `format` makes a text of a column")

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


def _values(operand: object) -> Any:
    if isinstance(operand, Column):
        return operand.values
    if not isinstance(operand, _PLAIN):  # NumPy would pair a sequence's items with the rows
        raise TypeError(f"a column does not combine with {type(operand).__name__}")
    return np.fromiter([operand], object)


def _unstack(result: Any, places: Ints) -> list[Any]:
    """Return the results of the rows at these places. They share whatever has no column in it."""
    if isinstance(result, Column):
        return list(result.values[places].tolist())
    fields = () if isinstance(result, _PLAIN) else [read(result) for read in _readers_of(result)]
    columns = [_unstack(field, places) for field in fields]
    if all(column[0] is field for column, field in zip(columns, fields, strict=True)):
        return [result] * len(places)
    return _rebuilt(result, columns)


def _readers_of(record: Any) -> list[Callable[[Any], Any]]:
    """Return a function for each field of such a record, which reads it."""
    if type(record) in _SEQUENCES:
        return list(map(itemgetter, range(len(record))))
    if isinstance(record, Struct):
        return list(map(attrgetter, record.__struct_fields__))
    if is_dataclass(record):
        return list(map(attrgetter, vars(record)))
    raise TypeError(f"a {type(record).__name__} may hide a column")


def _rebuilt(record: Any, columns: list[list[Any]]) -> list[Any]:
    """Return a record like this one for each row of the fields' columns. Its checks are not run again."""
    if type(record) is tuple:
        return list(zip(*columns, strict=True))
    if type(record) is list:
        return list(map(list, zip(*columns, strict=True)))
    if isinstance(record, Struct):
        return list(map(type(record), *columns))
    states = list(map(dict.copy, repeat(vars(record), len(columns[0]))))
    for (name, own), column in zip(vars(record).items(), columns, strict=True):
        if column[0] is not own:
            for state, value in zip(states, column, strict=True):
                state[name] = value
    copies = list(map(object.__new__, repeat(type(record), len(states))))
    for copy, state in zip(copies, states, strict=True):
        object.__setattr__(copy, "__dict__", state)
    return copies
