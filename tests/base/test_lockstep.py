import json
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct

from tracelens_graph.base.lockstep import map_in_lockstep, table_in_lockstep
from tracelens_graph.base.stacking import row_by_row, type_of


class Shape(Struct, frozen=True):
    dtype: str | None
    dims: tuple[int, ...]


@dataclass(frozen=True)
class Cost:
    size: float
    note: str | None = None


SHAPES = [Shape("bf16", (rows, 64)) for rows in range(1, 201)]


def run(function, inputs):
    """Return the results, and how often the function ran."""
    calls = []

    def counted(value):
        calls.append(None)
        return function(value)

    return map_in_lockstep(counted, inputs, [0] * len(inputs)), len(calls)


def test_rows_that_go_one_way_run_once_beside_their_leader():
    results, calls = run(lambda shape: Cost(shape.dims[0] * shape.dims[1] / 8), SHAPES)
    assert (results, calls) == ([Cost(8.0 * rows) for rows in range(1, 201)], 2)


def test_each_row_takes_its_own_branch():
    def cost(shape):
        rows, width = shape.dims
        return Cost(0, "square") if rows == width else Cost(max(rows, 150))

    results, calls = run(cost, SHAPES)
    assert results == [*[Cost(150)] * 63, Cost(0, "square"), *[Cost(150)] * 86, *map(Cost, range(151, 201))]
    assert calls == 5  # two batches with their leaders, and the square alone


def test_large_numbers_stay_exact():
    results, calls = run(lambda shape: shape.dims[0] * 2**70 + 1, SHAPES)
    assert (results, calls) == ([rows * 2**70 + 1 for rows in range(1, 201)], 2)


def test_a_hashed_value_splits_the_rows_by_it():
    shapes = [Shape(("bf16", "fp8")[rows % 2], (rows,)) for rows in range(200)]
    results, calls = run(lambda shape: {"bf16": 2, "fp8": 1}[shape.dtype] * shape.dims[0], shapes)
    assert (results, calls) == ([rows * (2 - rows % 2) for rows in range(200)], 5)


def test_an_error_of_one_row_is_raised_or_handled_for_that_row_alone():
    def share(shape):
        try:
            return 1 / (shape.dims[0] - 7)
        except ZeroDivisionError:
            return None

    assert [row for row, result in enumerate(run(share, SHAPES)[0]) if result is None] == [6]
    with pytest.raises(ZeroDivisionError):
        run(lambda shape: 1 / (shape.dims[0] - 7), SHAPES)


def test_no_closure_keeps_a_column():
    results, _ = run(lambda shape: lambda: shape.dims[0], SHAPES)
    assert [result() for result in results] == list(range(1, 201))


FUNCTIONS = [
    lambda shape: Cost(sum(shape.dims) // 3 % 5, f"{len(shape.dims)} axes"),
    lambda shape: Cost(-min(shape.dims, default=0), shape.dtype),
    lambda shape: "untyped" if shape.dtype is None else f"{sum(shape.dims) / 100:.0f}",
    lambda shape: str(shape.dims),
    lambda shape: len({*shape.dims, 1}),
    lambda shape: tuple(type(size) is int for size in shape.dims),
    lambda shape: tuple(sorted(shape.dims)),
    lambda shape: round(0.9 ** sum(shape.dims) * 50) or shape.dims in ((1, 1), (2,)),
]
DIMS = st.lists(st.integers(0, 9), max_size=3).map(tuple)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 199), st.sampled_from(["bf16", "fp8", None]), DIMS), max_size=30))
def test_odd_rows_among_the_others_give_what_they_give_alone(odd):
    shapes = list(SHAPES)
    for row, dtype, dims in odd:
        shapes[row] = Shape(dtype, dims)
    for function in FUNCTIONS:
        assert run(function, shapes)[0] == list(map(function, shapes))


def test_a_table_has_its_rows_cells_and_their_order_of_columns():
    def cells(shape):
        rows = shape.dims[0]
        return {"odd one": True} if rows == 1 else {"rows": rows, **({"half": rows / 2} if rows > 120 else {}), "n": 64}

    table = table_in_lockstep(cells, SHAPES, [0] * len(SHAPES))
    filled = {name: [None if cell != cell else cell for cell in column] for name, column in table.items()}
    assert list(filled.items()) == [
        ("odd one", [True, *[None] * 199]),
        ("rows", [None, *range(2, 201)]),
        ("n", [None, *[64] * 199]),
        ("half", [*[None] * 120, *(rows / 2 for rows in range(121, 201))]),
    ]


def test_parsed_values_keep_their_types():
    texts = [*map(str, range(100)), "1.0", "true", "false", *(f"[{n}, 2]" for n in range(40))]

    def describe(text):
        value = row_by_row(json.loads, text)
        return "yes" if value is True else value + 1 if type_of(value) is int else value

    results, calls = run(describe, texts)
    assert repr(results) == repr([*range(1, 101), 1.0, "yes", False, *([n, 2] for n in range(40))])
    assert calls == 7  # two batches with their leaders, and three rows alone


class Site(Struct, eq=False):
    size: int
    around: object


def test_a_record_that_compares_by_identity_stays_one_object_and_its_unread_fields_may_be_anything():
    sites = [Site(size, {size}) for size in range(50)]
    results, calls = run(lambda pair: (pair[0] is pair[1], 2 * pair[1].size), [(site, site) for site in sites])
    assert (results, calls) == ([(True, 2 * size) for size in range(50)], 2)
