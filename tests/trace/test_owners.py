import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.builders import api, document, frame, op
from tests.trace.reading import read_bytes
from tracelens_graph.trace.owners import find_owners
from tracelens_graph.trace.spans import Spans, nesting_order


def owners_of(folder, events):
    trace, _ = read_bytes(folder, json.dumps(document(events)).encode())
    return find_owners(trace, np.arange(len(trace.api)))


def owner_names(folder, events):
    owners = owners_of(folder, events)
    return [owners.sites[site].op.name if site >= 0 else None for site in owners.site]


def spans_of(triples):
    thread, start, length = np.array(triples, np.int64).reshape(-1, 3).T * [[1], [10], [10]]
    order = nesting_order(thread, start, start + length)
    return Spans(order, thread[order], start[order], (start + length)[order])


intervals = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(0, 20)), max_size=30)


@given(intervals, intervals)
def test_innermost_agrees_with_trying_every_span(outer, inner):
    outer, inner = spans_of(outer), spans_of(inner)
    wanted = []
    for thread, start, end in zip(inner.thread, inner.start, inner.end, strict=True):
        holders = np.flatnonzero((outer.thread == thread) & (outer.start <= start) & (end <= outer.end))
        wanted.append(max(holders, default=-1))
    assert outer.innermost(inner).tolist() == wanted
    assert set(wanted) - {-1} <= set(outer.holding(inner).tolist())


def test_an_op_with_tensors_wins_over_an_inner_one_without(tmp_path):
    events = [
        op("outer", 0, 20, [[4]]),
        op("scalars", 1, 5, [[]], ["Scalar"]),
        api(1, 2),
        op("alone", 30, 5),
        api(2, 31),
    ]
    assert owner_names(tmp_path, events) == ["outer", "alone"]


def test_an_op_must_hold_the_whole_launch_on_its_own_thread(tmp_path):
    events = [op("outer", 0, 30, [[4]]), op("done", 2, 3.2, [[4]]), api(1, 5, 4), api(2, 10, tid=901), api(3, 29, 5)]
    assert owner_names(tmp_path, events) == ["outer", None, None]


def test_ends_are_compared_in_nanoseconds(tmp_path):
    for length in np.arange(1, 30) * 1.001:
        events = [op("outer", -5, 90, [[4]]), op("inner", 0.007, round(length + 3.013, 3), [[4]])]
        assert owner_names(tmp_path, [*events, api(1, 3.02, round(length, 3))]) == ["inner"]


def test_of_two_ops_with_equal_times_the_later_id_is_the_inner_one(tmp_path):
    pair = [op("z_outer", 0, 5, [[4]], args={"External id": 1}), op("a_inner", 0, 5, [[4]], args={"External id": 2})]
    assert owner_names(tmp_path, [*pair, api(1, 0)]) == owner_names(tmp_path, [api(1, 0), *pair[::-1]]) == ["a_inner"]


def test_a_site_knows_its_neighbours_and_equal_calls_share_it(tmp_path):
    def call(at, width):
        inside = [op("view", at + 1, 1, [[width]]), api(at, at + 3), op("sum", at + 5, 3, [[2]]), api(at + 1, at + 6)]
        return [op("moe", at, 10, [[2, 4]]), *inside]

    owners = owners_of(tmp_path, [*call(0, 8), *call(20, 8), *call(40, 16)])
    moe, total = (owners.sites[site] for site in owners.site[:2])
    assert [inner.name for inner in moe.nested] == ["view", "sum"]
    assert (total.ancestors, total.family) == ((moe.op,), moe.nested)
    assert owners.site[0] == owners.site[2] != owners.site[4]
    assert owners.op_row[0] != owners.op_row[2]


def test_module_and_call_site_come_from_the_frames(tmp_path):
    names = [
        "serve.py(9): main",
        "nn.Module: Block_3",
        "models/llama.py(40): forward",
        "nn.Module: QKVParallelLinear_12",
        "torch/nn/modules/module.py(17): _call_impl",
        "<built-in method mm of type object at 0x7f12>",
    ]
    owners = owners_of(tmp_path, [*(frame(name, at, 50 - 2 * at) for at, name in enumerate(names)), api(1, 10)])
    (stack,) = owners.stacks
    assert stack.frames == (*names[:-1], "<built-in method mm of type object>")
    assert (stack.module, stack.call_site) == ("QKVParallelLinear", "models/llama.py(40): forward")


def test_the_call_stack_argument_of_2021(tmp_path):
    listed = {"Call stack": "torch/nn/functional.py(5): relu;net.py(7): forward;main.py(1): <module>"}
    owners = owners_of(tmp_path, [op("aten::relu", 0, 5, [[4]], args=listed), api(1, 1)])
    assert owners.stacks[owners.stack[0]].call_site == "net.py(7): forward"
