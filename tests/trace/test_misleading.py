"""Files that are valid JSON and still mislead: repeated ids, other units, clocks that disagree."""

import pytest

from tests.builders import T0, api, kernel, op, span
from tests.reports import GEMM, mm, report_of, rocm_replay

PRODUCTS = [event for n in range(60) for event in mm(8, 64, 64, n + 1, 10 + 100 * n, 20)]
FLOPS = 60 * 2 * 8 * 64 * 64


def shifted(events, by):
    return [{**event, "ts": event["ts"] + by} for event in events]


def scaled(events, ts=1000, dur=1000, origin=0):
    return [{**e, "ts": round((e["ts"] - origin) * ts), "dur": round(e["dur"] * dur, 3)} for e in events]


@pytest.mark.parametrize("skew", [0, -10])
def test_profiles_in_one_file_keep_their_own_launches(tmp_path, skew):
    wider = [event for n in range(60) for event in mm(16, 64, 64, n + 1, 10 + 100 * n, 20)]
    wider = [{**e, "ts": e["ts"] + skew * (e["cat"] == "kernel")} for e in wider]
    report = report_of(tmp_path, PRODUCTS + shifted(wider, 6100) + shifted(PRODUCTS, 50_000))
    assert report.ops.flops.tolist() == [2 * FLOPS, 2 * FLOPS] and "repeated_ids" in set(report.diagnostics.code)


def test_ids_that_repeat_much_later_do_not_change_the_unit(tmp_path):
    assert report_of(tmp_path, PRODUCTS + shifted(PRODUCTS, 1e6)).timeline.span_us[0] == 1_005_920


def test_replays_with_one_id_stay_apart(tmp_path):
    replay = rocm_replay(1, 0, [(GEMM, 10), ("other", 10)])
    assert report_of(tmp_path, replay + shifted(replay, 500)).graphs[["replays", "nodes"]].values.tolist() == [[2, 2]]


def test_processes_that_ran_at_once_keep_their_own_launches(tmp_path):
    second = [
        {**e, "pid": 1, "args": {**e["args"], "device": 1}} if e["cat"] == "kernel" else {**e, "pid": 901}
        for n in range(60)
        for e in mm(16, 64, 64, n + 1, 10 + 100 * n, 20)
    ]
    events = report_of(tmp_path, PRODUCTS + second).events
    assert events.groupby("device").input_dims.agg(set).tolist() == [{"[[8, 64], [64, 64]]"}, {"[[16, 64], [64, 64]]"}]


@pytest.mark.parametrize("origin", [0, T0 - 1000, -1.7e15 + T0])
@pytest.mark.parametrize("dur", [1000, 1])
def test_nanoseconds_are_converted(tmp_path, origin, dur):
    events = [{**e, "ts": round((e["ts"] - T0) * 1000) + int(T0 - origin) * 1000} for e in scaled(PRODUCTS, 1, dur)]
    report = report_of(tmp_path, events)
    assert (report.ops.time_us.sum(), report.timeline.span_us[0], report.ops.flops.sum()) == (1200, 5920, FLOPS)
    assert "nanoseconds" in report.diagnostics.message[0]


def blocking(n):
    return [op("aten::mm", 6000 * n, 5030), api(n + 1, 6000 * n + 12, 5015), kernel(GEMM, n + 1, 6000 * n + 20, 5000)]


@pytest.mark.parametrize(
    "events",
    [
        [event for n in range(60) for event in mm(8, 64, 64, n + 1, 10 + 6000 * n, 5000)],
        [event for n in range(60) for event in blocking(n)],
        [kernel(GEMM, n + 1, 6000 * n, 5000) for n in range(60)],
        shifted([event for n in range(60) for event in mm(8, 64, 64, n + 1, 10 + 1e6 * n, 5000)], 1.7e15),
    ],
    ids=["long kernels", "launches that block", "no host events", "sparse, and since 1970"],
)
def test_odd_microseconds_are_not_rescaled(tmp_path, events):
    report = report_of(tmp_path, events)
    assert report.ops.time_us.sum() == 300_000 and "repaired" not in set(report.diagnostics.code)


@pytest.mark.parametrize(
    ("start", "dur", "serial", "owned"),
    [(14, 9, 7, True), (9, 3, 7, True), (18, 2, 7, True), (14, 9, 8, False), (5000, 2, 7, False)],
)
def test_the_external_id_names_the_op_of_a_launch_that_misses_it(tmp_path, start, dur, serial, owned):
    product = op("aten::mm", 10, 6, [[8, 64], [64, 64]], args={"External id": 7})
    report = report_of(tmp_path, [product, api(1, start, dur, **{"External id": serial}), kernel(GEMM, 1, 6000, 9)])
    assert (report.ops.op[0] == "aten::mm") == owned


def test_the_early_2021_key_for_shapes_is_read(tmp_path):
    shapes = {"Input dims": [[8, 64], [64, 32]], "Input type": ["float", "float"]}
    events = [span("Operator", "aten::mm", 0, 6, args=shapes), api(1, 2), kernel(GEMM, 1, 20, 9)]
    assert report_of(tmp_path, events).ops.flops.tolist() == [2 * 8 * 64 * 32]


def test_a_profile_may_open_on_eager_kernels_and_a_replay_without_their_launches(tmp_path):
    replay = [(GEMM, 8), ("other", 8)]
    eager = [kernel(f"eager_{n}", n + 1, 4 * n, 3, stream=0) for n in range(8)]
    report = report_of(tmp_path, eager + rocm_replay(9, 40, replay)[1:] + rocm_replay(20, 70, replay))
    assert report.graphs[["replays", "replays_without_launch"]].values.tolist() == [[2, 1]]


def test_a_memset_of_unknown_memory_makes_no_second_graph(tmp_path):
    events = []
    for n, memory in enumerate(["Unknown", "Device", "Device"], 1):
        events += [
            *rocm_replay(n, 100 * n, [(GEMM, 8)]),
            kernel(f"Memset ({memory})", n, 100 * n + 20, 1, stream=0, cat="gpu_memset"),
        ]
    assert report_of(tmp_path, events).graphs.replays.tolist() == [3]


def test_a_replay_shows_that_only_its_starts_are_nanoseconds(tmp_path):
    events = scaled(rocm_replay(1, 0, [(GEMM, 8)] * 60), dur=1, origin=T0 - 1000)
    assert report_of(tmp_path, events).timeline.span_us[0] == 480


def test_without_launches_a_doubtful_unit_is_named(tmp_path):
    report = report_of(tmp_path, [kernel(GEMM, n + 1, 6000 * n, 5000) for n in range(60)])
    assert "taken as microseconds" in report.diagnostics.message[0]
