import math

import pytest

from tests.builders import T0, annotation, api, frame, kernel, op
from tests.reports import ALL_REDUCE, GEMM, decode, mm, relu, report_of, rocm_capture, rocm_replay
from tracelens_graph import TraceError


def three_steps():
    """Each has a GEMM of 20 us at the roofline; they take 40, 50 and 80 us."""
    marks = [annotation("step[EXTEND bs=1 toks=1000]", 0, 8), decode(4, 100, 8), decode(4, 250, 8)]
    calls = [mm(1000, 1000, 1000, n, start, dur) for n, (start, dur) in enumerate([(5, 40), (105, 50), (255, 80)])]
    return marks + [event for call in calls for event in call]


def test_the_timeline_adds_up(tmp_path):
    events = [
        kernel("compute", 1, 0, 10),
        kernel(ALL_REDUCE, 2, 6, 10, stream=8),
        kernel("Memcpy DtoD", 3, 14, 5, stream=9, cat="gpu_memcpy"),
        kernel("compute", 4, 30, 2),
        kernel("compute", 5, 1, 3, device=1),
    ]
    first, second = report_of(tmp_path, events).timeline.itertuples()
    assert (first.span_us, first.busy_us, first.idle_us) == (32, 21, 11)
    assert (first.compute_us, first.exposed_communication_us, first.exposed_memory_us) == (12, 6, 3)
    assert (second.device, second.span_us, second.idle_us) == (1, 3, 0)


def test_exclusive_time_leaves_out_overlap_on_the_same_stream_only(tmp_path):
    events = [kernel("a", 1, 0, 10), kernel("b", 2, 7, 8), kernel("c", 3, 8, 4, stream=9), kernel("d", 4, 9, 2)]
    report = report_of(tmp_path, events)
    assert report.events.exclusive_us.tolist() == [10, 5, 4, 0]
    assert "bad_timestamps" not in set(report.diagnostics.code)


def test_an_untimed_kernel_is_kept_but_not_in_the_span(tmp_path):
    report = report_of(tmp_path, [kernel("a", 1, 0, 10), {**kernel("b", 2, 0, 0), "ts": 0}, kernel("c", 3, 15, 5)])
    assert (len(report.events), report.timeline.span_us[0], report.timeline.idle_reliable[0]) == (3, 20, False)
    assert "bad_timestamps" in set(report.diagnostics.code)


def test_an_overlong_duration_is_kept_flagged_and_takes_no_other_s_time(tmp_path):
    report = report_of(tmp_path, [kernel("stuck", 0, 0, 5e6), *(kernel("k", n, 10 * n, 4) for n in range(1, 5))])
    assert report.events.exclusive_us.tolist() == [5e6, 4, 4, 4, 4]
    assert "stuck" in dict(report.diagnostics.to_numpy())["bad_timestamps"]


def test_steps_and_their_speed_of_light(tmp_path):
    steps = report_of(tmp_path, three_steps()).steps
    assert steps.phase.tolist() == ["prefill", "decode", "decode"]
    assert steps[["tokens", "wall_us", "host_us", "gpu_us", "idle_us"]].to_numpy().tolist() == [
        [1000, 100, 8, 40, 60],
        [4, 150, 8, 50, 100],
        [4, 80, 8, 80, 0],
    ]
    assert (steps.tokens_per_s[2], steps.roofline_tokens_per_s[2]) == (50_000, 200_000)
    assert (steps.mfu_percent[2], steps.bandwidth_percent[2]) == (25, 7.5)


def test_phases_weigh_rates_by_time(tmp_path):
    found = report_of(tmp_path, three_steps()).phases.set_index("phase").loc["decode"]
    assert (found.steps, found.gpu_p50_us, found.wall_p90_us) == (2, 65, 143)
    assert (found.tokens_per_s, found.mfu_percent) == pytest.approx((8 / 230e-6, 100 * 40 / 230))


def test_unmodelled_kernels_count_as_they_ran_or_give_no_speed_of_light(tmp_path):
    def step(unmodelled_us):
        events = [decode(4, 0, 9), *mm(1000, 1000, 1000, 1, 5, 40), api(2, 6), kernel("k", 2, 45, unmodelled_us)]
        return report_of(tmp_path, events).steps.iloc[0]

    assert step(20).roofline_tokens_per_s == 100_000
    assert math.isnan(step(60).roofline_tokens_per_s) and math.isnan(step(60).mfu_percent)


@pytest.mark.parametrize(
    ("options", "durations"),
    [
        ({"steps": 1}, [50]),
        ({"steps": "0,2"}, [40, 80]),
        ({"steps": "1-"}, [50, 80]),
        ({"steps": range(2)}, [40, 50]),
        ({"phase": "Decode"}, [50, 80]),
        ({"phase": ["decode"], "steps": "0-1"}, [50]),
    ],
)
def test_steps_and_phase_narrow_every_table(tmp_path, options, durations):
    report = report_of(tmp_path, three_steps(), **options)
    assert report.events.duration_us.tolist() == report.steps.gpu_us.tolist() == durations
    assert report.ops.time_us.sum() == report.timeline.busy_us.sum() == sum(durations)
    assert (report.categories.time_percent.sum(), report.timeline.span_us.sum()) == (100, report.steps.wall_us.sum())


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"steps": "9"}, "steps 0-2"), ({"steps": "a"}, "no step number"), ({"phase": "verify"}, "decode, prefill")],
)
def test_a_choice_of_no_step_is_an_error(tmp_path, options, cause):
    with pytest.raises(TraceError, match=cause):
        report_of(tmp_path, three_steps(), **options)


def test_idle_time_by_place_with_the_host_call_under_it(tmp_path):
    graph = [("a", 10), ("b", 10)]
    events = [decode(4, 0, 40), *rocm_replay(1, 0, graph, gap=1), api(2, 28), kernel("c", 2, 30, 10, stream=0)]
    events += [frame("scheduler.py(5): schedule", 41, 58), op("aten::item", 45, 50), decode(4, 100, 5)]
    report = report_of(tmp_path, [*events, *rocm_replay(3, 100, graph, gap=1)])
    (found,) = report.timeline.itertuples()
    assert (found.idle_inside_replays_us, found.idle_between_launches_us, found.idle_between_steps_us) == (2, 4, 65)
    largest = report.gaps.iloc[0]
    assert (largest.start_us, largest.idle_us, largest.kernel_before, largest.kernel_after) == (T0 + 40, 65, "c", "a")
    assert largest.host_call == "aten::item in scheduler.py(5): schedule"


def test_one_layer_is_averaged_over_layers_and_replays(tmp_path):
    layer = [("aten::mm", [[1000, 1000], [1000, 1000]], GEMM), (None, None, "act")]
    events = rocm_capture(4, [(None, None, "embed"), *layer * 3, (None, None, "head")], start=1000)
    for number, times in enumerate([(30, 40, 50), (50, 60, 70)]):
        kernels = [("embed", 1), *(pair for dur in times for pair in ((GEMM, dur), ("act", 12.5))), ("head", 1)]
        events += [decode(4, 2000 + 300 * number, 5), *rocm_replay(number, 2001 + 300 * number, kernels)]
    layers = report_of(tmp_path, events).layers
    assert layers[["kernel", "layers", "mean_us", "layer_percent"]].to_numpy().tolist() == [
        [GEMM, 3, 50, 80],
        ["act", 3, 12.5, 20],
    ]
    assert (layers.roofline_time_us[0], layers.roofline_time_fraction[0]) == (20, 0.4)


def test_the_tree(tmp_path):
    events = [annotation("block", 0, 30), frame("m.py(1): f", 1, 20), *mm(8, 8, 8, 1, 10, 4), *relu(8, 2, 28, 3)]
    tree = report_of(tmp_path, [*events, kernel("early", 9, 2, 1)]).tree
    block, early = tree.roots
    assert (early.name, early.parent, block.gpu_time_us) == ("early", None, 7)
    assert [(child.name, child.gpu_time_us) for child in block.children] == [("m.py(1): f", 4), ("aten::relu", 3)]
    (product,) = tree.find("nvjet*", kind="kernel")
    assert [node.name for node in product.ancestors] == ["cudaLaunchKernel", "aten::mm", "m.py(1): f", "block"]
    assert [node.name for node in tree.between(T0 + 9.6, T0 + 11)] == ["block", "m.py(1): f", GEMM]
