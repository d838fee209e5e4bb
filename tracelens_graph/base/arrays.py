"""The few NumPy idioms that let a stage work once per distinct thing."""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from math import prod
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Hashes = NDArray[np.uint64]

NONE = -1  # an index that points at nothing
_Key = TypeVar("_Key", bound=Hashable)
_ODD = 0x9E3779B97F4A7C15  # odd, so it has an inverse modulo 2^64
_WORD = 1 << 64
_FEW_ROWS = 2000  # up to here a sort is fast enough, and a worker need not import pandas
_CACHED_ROWS = 1 << 14  # so many hashes stay in the CPU's cache from one pass to the next


class Pool(dict[_Key, int], Generic[_Key]):
    """Numbers each distinct key in order of first use: `pool[key]` is its place in `pool.listed`."""

    def __init__(self) -> None:
        super().__init__()
        self.listed: list[_Key] = []

    def __missing__(self, key: _Key) -> int:
        self[key] = number = len(self.listed)
        self.listed.append(key)
        return number


def pick(values: NDArray[Any], index: Ints, default: Any = NONE) -> NDArray[Any]:
    """Return `values[index]`, with the default where the index is NONE."""
    return np.concatenate((values, np.array([default], values.dtype))).take(index)


def mix(*columns: NDArray[Any]) -> Hashes:
    """Return a 64-bit hash of each row of integer columns (SplitMix64's finaliser)."""
    if len(columns[0]) > _CACHED_ROWS:
        starts = range(0, len(columns[0]), _CACHED_ROWS)
        return np.concatenate([mix(*(column[at : at + _CACHED_ROWS] for column in columns)) for at in starts])
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        state += column.astype(np.uint64)
        state += np.uint64(_ODD)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(factor)
        state ^= state >> np.uint64(31)
    return state


def distinct(*columns: NDArray[Any]) -> tuple[Ints, Ints]:
    """Number the distinct rows in order of first appearance. Returns each row's number and each number's first row."""
    keys, bound = _keys(columns)
    codes, count = (keys, bound) if bound <= 2 * len(keys) else _codes(keys, columns[0])
    first = _first_rows(codes, count)
    first = np.sort(first[first < len(codes)])
    numbers = np.empty(count, np.int32)
    numbers[codes[first]] = np.arange(len(first))
    return numbers.take(codes), first


def _keys(columns: tuple[NDArray[Any], ...]) -> tuple[NDArray[Any], int]:
    """Return a key for each row that only equal rows share, and a bound on the keys."""
    is_integer = len(columns[0]) and all(column.dtype.kind in "bi" for column in columns)
    ranges = [(int(column.min()), int(column.max()) + 1) for column in columns] if is_integer else []
    if not ranges or (bound := prod(end - low for low, end in ranges)) >= 1 << 63:
        return mix(*columns) if columns[1:] else columns[0], _WORD
    keys = np.subtract(columns[0], ranges[0][0], dtype=np.int64)
    for column, (low, end) in zip(columns[1:], ranges[1:], strict=True):  # each column is one digit of the key
        if end - low > 1:
            keys *= end - low
            keys += column
            keys -= low
    return keys, bound


def _codes(keys: NDArray[Any], leading: NDArray[Any]) -> tuple[Ints, int]:
    """Return a small code for each key, and a bound on the codes. `leading` is the first column of the keys."""
    if len(keys) <= _FEW_ROWS and keys.dtype.kind in "iu":
        return np.unique(keys, return_inverse=True)[1], len(keys)
    import pandas as pd  # its hash table beats NumPy's sort several times over

    if len(keys) <= _FEW_ROWS or leading.dtype.kind != "i" or not 0 <= leading.min() <= leading.max() < len(keys):
        codes, uniques = pd.factorize(keys, size_hint=_FEW_ROWS)
        return codes, len(uniques)
    # A column of row numbers tells most rows apart. A hash table with as many keys would not fit the CPU's cache.
    codes = leading.astype(np.int64)
    others = np.flatnonzero(keys != keys[_first_rows(codes, len(keys))[codes]])
    own, uniques = pd.factorize(keys[others])
    codes[others] = len(keys) + own
    return codes, len(keys) + len(uniques)


def _first_rows(codes: Ints, count: int) -> Ints:
    """Return the first row with each code below `count`; the number of rows for one that does not occur."""
    first = np.full(count, len(codes), np.int64)
    np.minimum.at(first, codes, np.arange(len(codes)))
    return first


def range_hashes(values: NDArray[Any], begin: Ints, end: Ints) -> Hashes:
    """Return a hash of each `values[begin:end]`. It depends on the values and their order, not on `begin`."""
    if (begin == end).all():
        return np.zeros(len(begin), np.uint64)
    prefix = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(mix(values) * np.cumprod(np.full(len(values), _ODD, np.uint64)), out=prefix[1:])
    unshift = np.cumprod(np.full(len(values) + 1, pow(_ODD, -1, _WORD), np.uint64))
    return (prefix[end] - prefix[begin]) * unshift[begin]


def path_hashes(values: NDArray[Any], parent: Ints) -> Hashes:
    """Return a hash of the values on the way from each node of a forest to its root, by pointer doubling."""
    # NONE points at a last node, which stands above all roots and adds nothing.
    hashes, above, factor = np.append(mix(values), np.uint64(0)), np.append(parent.astype(np.intp), NONE), _ODD
    while above.max() != NONE:
        hashes += hashes.take(above) * np.uint64(factor)
        above, factor = above.take(above), factor * factor % _WORD
    return hashes[:-1]


def run_starts(*columns: NDArray[Any]) -> Ints:
    """Return where each run of equal rows begins."""
    is_first = np.zeros(len(columns[0]), bool)
    is_first[:1] = True
    for values in columns:
        is_first[1:] |= values[1:] != values[:-1]
    return is_first.nonzero()[0]


def groups(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Return each distinct key with the rows that have it, both in rising order."""
    if len(keys) and (keys == keys[0]).all():
        return iter([(keys[0].item(), np.arange(len(keys)))])
    order = np.argsort(keys, kind="stable")
    starts = run_starts(keys[order])
    rows = [order[start:end] for start, end in pairwise([*starts.tolist(), len(order)])]
    return zip(keys[order[starts]].tolist(), rows, strict=True)


def places_among_equals(keys: Ints) -> Ints:
    """Return, for each row, how many rows before it have the same key."""
    order, places = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    starts = run_starts(keys[order])
    places[order] = np.arange(len(keys)) - np.repeat(starts, np.diff(starts, append=len(keys)))
    return places


def sort_order(major: NDArray[Any], *minor: NDArray[Any]) -> Ints:
    """Return the row order that sorts by the columns. Faster than lexsort when the first one has few ties."""
    order = np.argsort(major, kind="stable")
    ordered = major[order]
    equal = ordered[1:] == ordered[:-1]
    if minor and equal.any() and (equal & ~_rises(minor[0].take(order))).any():
        tied = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
        rows = order[tied]
        order[tied] = rows[np.lexsort([column[rows] for column in (*minor[::-1], major)])]
    return order


def _rises(values: NDArray[Any]) -> Bools:
    return np.asarray(values[1:] > values[:-1])


def sums(numbers: Ints, values: NDArray[Any], count: int) -> NDArray[Any]:
    """Return the sum of the values for each number below `count`. Unlike bincount, it is exact for integers."""
    totals = np.zeros(count, np.result_type(values.dtype, np.int64))
    np.add.at(totals, numbers, values.astype(totals.dtype, copy=False))
    return totals


def microseconds(nanoseconds: NDArray[Any]) -> Floats:
    """Return the times in microseconds, correctly rounded even for times since 1970, which exceed 53 bits."""
    if len(nanoseconds) and np.abs(nanoseconds).max() >= 1 << 53:
        whole, rest = np.divmod(nanoseconds, 1000)
        return np.asarray(whole + rest / 1000, np.float64)
    return np.asarray(nanoseconds / 1000, np.float64)


def ceil_div(size: int, step: int) -> int:
    """Return how many steps cover the size."""
    return -(-size // step)
