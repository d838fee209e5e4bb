import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracelens_graph.base.arrays import distinct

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
