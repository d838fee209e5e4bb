import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracelens_graph.base.arrays import distinct, mix, path_hashes, run_starts, sort_order

small = st.integers(-1, 2)
wide = small | st.sampled_from([-(2**63), 2**63 - 1, 10**6])


@given(st.lists(st.tuples(small, st.booleans()), max_size=40) | st.lists(st.tuples(wide, wide), max_size=40))
def test_distinct_numbers_rows_in_order_of_first_appearance(rows):
    listed = list(dict.fromkeys(rows))
    numbers, first = distinct(*(np.array([row[column] for row in rows]) for column in range(2)))
    assert numbers.tolist() == [listed.index(row) for row in rows]
    assert first.tolist() == [rows.index(row) for row in listed]


def test_distinct_tells_apart_many_rows_that_share_a_row_number():
    rows = [(row - row % 3, row * row % 7 * 1000) for row in reversed(range(5000))]
    places = {}
    for place, row in enumerate(rows):
        places.setdefault(row, (len(places), place))
    numbers, first = distinct(*np.array(rows).T)
    assert numbers.tolist() == [places[row][0] for row in rows]
    assert first.tolist() == [place for _, place in places.values()]


@given(st.lists(st.tuples(small, small, small), max_size=30))
def test_sort_order_is_a_stable_sort_by_all_columns(rows):
    columns = np.array(rows, int).reshape(-1, 3).T
    assert sort_order(*columns).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@given(st.lists(st.tuples(small, small), max_size=30))
def test_a_run_starts_where_any_column_changes(rows):
    starts = run_starts(*np.array(rows, int).reshape(-1, 2).T)
    assert starts.tolist() == [at for at, row in enumerate(rows) if not at or row != rows[at - 1]]


@given(st.lists(st.tuples(small, st.integers(1, 3)), max_size=40))
def test_only_equal_paths_to_the_root_have_equal_hashes(nodes):
    parents, paths = [max(at - back, -1) for at, (_, back) in enumerate(nodes)], []
    for (value, _), parent in zip(nodes, parents, strict=True):
        paths.append((value, *(paths[parent] if parent >= 0 else ())))
    hashes = path_hashes(np.array([value for value, _ in nodes], int), np.array(parents, int)).tolist()
    assert list(map(hashes.index, hashes)) == list(map(paths.index, paths))


def test_a_row_has_the_same_hash_wherever_it_stands_in_a_long_column():
    numbers = np.arange(50_001) % 3
    assert mix(numbers)[::3].tolist() == [0xE220A8397B1DCDAF] * 16_667  # SplitMix64's first output for the seed 0
    assert mix(numbers, -numbers).tolist() == mix(numbers[:3], -numbers[:3]).tolist() * 16_667
