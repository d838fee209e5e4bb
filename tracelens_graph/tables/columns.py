"""Small helpers for building columns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tracelens_graph.base.arrays import NONE, Floats, Ints, distinct, pick, sort_order, sums
from tracelens_graph.base.text import first_few

_MAX_LISTED = 4


def ratio(above: ArrayLike, below: ArrayLike) -> Floats:
    """Return `above / below`, with NaN where the divisor is 0."""
    divisor = np.asarray(below, np.float64)
    return np.asarray(np.asarray(above, np.float64) / np.where(divisor == 0, np.nan, divisor))


def texts(values: Iterable[str | None]) -> NDArray[np.object_]:
    return np.fromiter(values, object)


def integers(values: NDArray[Any]) -> Any:
    """Return a pandas column of whole numbers, with NONE as missing."""
    return pd.arrays.IntegerArray(values.astype(np.int64), values == NONE)


def optional(values: Iterable[int | None]) -> Ints:
    return np.array([NONE if value is None or value >= 2**63 else value for value in values], np.int64)


def table_of(rows: Sequence[Sequence[Any]], types: dict[str, Any]) -> pd.DataFrame:
    """Return the rows as a table with these columns and NumPy types. It is several times as fast as `astype`."""
    return pd.DataFrame(
        {name: np.fromiter((row[at] for row in rows), kind) for at, (name, kind) in enumerate(types.items())}
    )


def list_by_weight(
    row: Ints, rows: int, weight: Ints, values: Sequence[Ints], describe: Callable[..., str | None]
) -> NDArray[np.object_]:
    """Return, for each row, a text that lists the descriptions of its events, by falling weight."""
    pair, first = distinct(row, *values)
    value, examples = distinct(*(column[first] for column in values))
    found = map(describe, *(column[first[examples]].tolist() for column in values))
    listed, described = np.full(rows, None, object), texts(text or None for text in found)[value]
    row, weight = row[first], sums(pair, weight, len(first))
    is_alone = np.bincount(row)[row] == 1
    listed[row[is_alone]] = described[is_alone]
    weights: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for number, total, text in zip(*(column[~is_alone].tolist() for column in (row, weight, described)), strict=True):
        if text:
            weights[number][text] += total
    listed[list(weights)] = texts(map(_join, weights.values()))
    return listed


def _join(weights: dict[str, int]) -> str:
    return first_few(sorted(weights, key=lambda text: (-weights[text], text)), _MAX_LISTED, "; ")


def largest_first(table: pd.DataFrame, size: str, *tie_breaks: str) -> pd.DataFrame:
    """Return the table by falling `size`. The tie breaks make the order independent of the input's."""
    ranks = (_ranks(table[name].to_numpy()) for name in tie_breaks)
    return table.take(sort_order(-table[size].to_numpy(np.float64), *ranks))


def _ranks(values: NDArray[Any]) -> Ints:
    """Return numbers in the order of the values, with missing ones last."""
    codes, known = pd.factorize(values)
    ranks = np.empty(len(known), np.int64)
    # Python sorts texts several times as fast as pandas does.
    ranks[sorted(range(len(known)), key=known.tolist().__getitem__)] = np.arange(len(known))
    return pick(ranks, codes, len(values))
