"""Stacks many values of one structure into one, with a `Column` wherever they differ, and takes results apart again.

Arithmetic on a column works on all its rows. A comparison gives the answer of one row, the leader, and the rows with
the other answer drop out. So every row that stays has taken the very path that it would have taken alone.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from enum import Enum
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, TypeVar, cast

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tracelens_graph.base.arrays import Bools, Ints

_Result = TypeVar("_Result")

_PLAIN = (int, float, str, Enum, type(None))
_SEQUENCES = (tuple, list)


class Batch:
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

    def __init__(self, records: Sequence[Any], batch: Batch) -> None:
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

    def __init__(self, values: NDArray[np.object_], batch: Batch) -> None:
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


def unstack(result: Any, places: Ints) -> list[Any]:
    """Return the results of the rows at these places. They share whatever has no column in it."""
    if isinstance(result, Column):
        return list(result.values[places].tolist())
    fields = () if isinstance(result, _PLAIN) else [read(result) for read in _readers_of(result)]
    columns = [unstack(field, places) for field in fields]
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


def row_by_row(function: Callable[[Any], _Result], value: Any) -> _Result:
    """Return `function(value)`, for a function that needs plain values. The value may be nested tuples."""
    column = next(_columns_in([value]), None) if type(value) in (Column, tuple) else None
    if column is None:
        return function(value)
    results = list(map(function, unstack(value, np.arange(len(column.values)))))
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
