import math

import pytest

from tests.builders import api, kernel
from tests.reports import ALL_REDUCE, GEMM, decode, mm, relu, report_of, rocm_capture, rocm_replay


def of_kind(report, kind):
    return list(report.priorities[report.priorities.kind == kind].itertuples())


def steps_with_gaps(gaps):
    """Steps of one 40 us GEMM that could take 20, with these gaps between them."""
    events, start = [kernel("shortest", 99, 4, 1)], 5
    for number, gap in enumerate([*gaps, 0]):
        events += [decode(4, start - 3.5, 3), *mm(1000, 1000, 1000, number, start, 40)]
        start += 40 + gap
    return events


def test_a_slow_op_per_step_and_as_a_share_of_the_run(tmp_path):
    report = report_of(tmp_path, steps_with_gaps([0, 0, 0]))
    (found,) = of_kind(report, "compute_bound")
    assert (found.Index, found.op, found.recoverable_us, found.recoverable_us_per_step) == (0, "aten::mm", 80, 20)
    assert found.recoverable_percent == pytest.approx(100 * 80 / 161)
    assert "50% of the compute roof" in found.advice


def test_gaps_that_recur_are_a_finding(tmp_path):
    report = report_of(tmp_path, steps_with_gaps([2000, 3000, 2500]))
    (found,) = of_kind(report, "idle")
    assert (found.op, found.time_us, found.recoverable_us_max) == ("idle between steps", 7500, 7500 - 3 * 2)
    assert "one_off_stall" not in set(report.diagnostics.code)


def test_a_gap_that_does_not_recur_is_a_stall_and_no_finding(tmp_path):
    report = report_of(tmp_path, steps_with_gaps([10, 90_000, 10, 10]))
    assert [found.time_us for found in of_kind(report, "idle")] == [30]
    assert "90.0 ms" in dict(report.diagnostics.to_numpy())["one_off_stall"]
    assert (report.timeline.one_off_stall_us[0], report.steps.tokens_per_s[1]) == (90_000, 100_000)


@pytest.mark.parametrize(("long_gaps", "stalls_us"), [(4, 4 * 2000), (12, 0)])
def test_a_few_long_gaps_in_one_step_are_stalls_and_many_are_a_pattern(tmp_path, long_gaps, stalls_us):
    events, at = [], 10
    for gaps in ([2000] * long_gaps, [10], [10], [10]):
        events.append(decode(1, at - 4, 3))
        for gap in (*gaps, 10):
            events += relu(8, len(events), at, 5)
            at += 5 + gap
    assert report_of(tmp_path, events).timeline.one_off_stall_us[0] == stalls_us


def test_unreliable_idle_time_promises_nothing(tmp_path):
    report = report_of(tmp_path, [*steps_with_gaps([2000, 3000, 2500]), {**kernel("k", 77, 0, 0), "ts": 0}])
    assert not of_kind(report, "idle")
    assert not report.timeline.idle_reliable.any() and not report.gaps.reliable.any()


def test_a_repeated_run_of_small_kernels_is_named_and_counted_once(tmp_path):
    events = []
    for n in range(3):
        small = [
            *relu(8, 10 * n, 100 * n + 10, 3, "relu_kernel"),
            *relu(16, 10 * n + 1, 100 * n + 14, 2, "gelu_kernel"),
        ]
        events += [*small, *mm(1000, 1000, 1000, 10 * n + 2, 100 * n + 20, 20)]
    report = report_of(tmp_path, events)
    (found,) = of_kind(report, "fusion")
    assert (found.op, found.time_us, found.recoverable_us) == ("relu_kernel > gelu_kernel", 15, 15 - 3 * 2)
    assert not of_kind(report, "latency_bound")


def test_padding_wins_what_the_smaller_batch_would_save(tmp_path):
    events = rocm_capture(1000, [("aten::mm", [[1000, 1000], [1000, 1000]], GEMM), (None, None, "k")], start=1000)
    report = report_of(tmp_path, [*events, decode(990, 2000, 5), *rocm_replay(1, 2001, [(GEMM, 40), ("k", 1)])])
    assert (report.steps.padded_tokens[0], report.steps.padding_percent[0]) == (1000, 1)
    assert of_kind(report, "padding")[0].recoverable_us == pytest.approx(20 - 19.8)
    assert of_kind(report, "compute_bound")[0].recoverable_us == 20


def test_only_exposed_communication_is_a_finding(tmp_path):
    report = report_of(tmp_path, [kernel("k", 1, 0, 10), kernel(ALL_REDUCE, 2, 4, 20, stream=8)])
    assert [found.recoverable_us for found in of_kind(report, "communication")] == [14]


def test_a_large_op_with_no_model_is_listed_with_what_would_give_it_one(tmp_path):
    report = report_of(tmp_path, [*mm(1000, 1000, 1000, 1, 10, 40), api(2, 20), kernel("my_kernel", 2, 50, 20)])
    last = report.priorities.iloc[-1]
    assert (last.kind, last.time_us) == ("no_roofline", 20) and math.isnan(last.recoverable_us)
    assert "tracelens-graph record" in last.advice


def test_padding_leaves_alone_experts_that_run_on_a_part_of_the_batch(tmp_path):
    dims = [[16, 512], [8, 512, 512], [8, 512, 256], [16, 4]]
    events = rocm_capture(32, [("vllm::fused_experts", dims, "fused_moe_kernel"), (None, None, "k")], start=1000)
    report = report_of(
        tmp_path, [*events, decode(27, 2000, 5), *rocm_replay(1, 2001, [("fused_moe_kernel", 40), ("k", 1)])]
    )
    assert (report.steps.padded_tokens[0], report.ops.flops.max()) == (32, 6 * 16 * 4 * 512 * 256)
    assert not of_kind(report, "padding")
