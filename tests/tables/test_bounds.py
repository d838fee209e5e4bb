"""Assumptions that the time refutes, the range of a gain, and the profiler's idle time. See docs/bounds.md."""

import math
import re

import pytest

from perf_models import Device, Gemm, device, roofline
from tests.builders import BF16, annotation, eager
from tests.cases import case_folder
from tests.reports import GEMM, decode, mm, quietly, relu, report_of
from tests.tables.test_priorities import of_kind, steps_with_gaps
from tracelens_graph import TraceError
from tracelens_graph.base.estimate import Estimate, Guess
from tracelens_graph.render.summary import category_grid, findings_in_order
from tracelens_graph.shapes.cuts import cut_to_time

EXPERT_BYTES, TOKEN_BYTES = 2 * 3 * 1000 * 500, 2 * 2 * 32 * 1000


def experts(correlation, start, dur, **where):
    """32 tokens that each go to 4 of 64 experts. An expert takes 3 us to read."""
    dims = [[32, 1000], [64, 1000, 1000], [64, 1000, 500], [32, 4]]
    return eager("vllm::fused_experts", dims, "fmoe_bf16", correlation, start, dur, [BF16] * 3 + ["int"], **where)


def attention(correlation, start, dur):
    """4 requests. A key and its value are 4,096 bytes, and the queries and outputs 65,536."""
    dims = [[4, 32, 128], [4, 8, 128], [4, 8, 128], [4, 32, 128]]
    return eager("vllm::unified_attention_with_output", dims, "kernel_unified_attention_2d", correlation, start, dur)


def messages(report):
    return dict(report.diagnostics.to_numpy())


def test_refuted_routing_becomes_a_range_with_no_gain(tmp_path):
    report = report_of(tmp_path, [decode(32, 0, 9), *experts(1, 10, 35), *relu(8, 2, 45, 1)])
    row = report.ops.iloc[0]
    assert (row.bytes_min, row.bytes_max) == pytest.approx([n * EXPERT_BYTES + TOKEN_BYTES for n in (4, 11)])
    assert row.bytes == pytest.approx(7.5 * EXPERT_BYTES + TOKEN_BYTES) and row.flops == 32 * 4 * EXPERT_BYTES
    assert row.roofline_time_fraction_min < row.roofline_time_fraction < row.roofline_time_fraction_max < 1
    assert (row.assumption_refuted, row.above_roofline, row.recoverable_us_max) == (True, False, 0)
    assert "at most 11 of 64 experts were read" in messages(report)["assumption_refuted"]
    assert report.steps.bandwidth_percent[0] == pytest.approx(100 * row.bytes / 36e6, rel=1e-4)
    assert "35-95%" in category_grid(report._tables, 5).rows[0]


def test_every_page_of_a_replay_with_refuted_layers_shows_the_range(tmp_path):
    report = quietly(case_folder("moe_mla_ops"), device="A100 40GB")
    assert report.layers.roofline_time_fraction[report.layers.assumption_refuted].isna().tolist()[:1] == [True]
    report.write(tmp_path, formats=["markdown", "html"])
    for page in ("report.md", "report.html"):
        assert re.search(r"\b\d+-\d+%", (tmp_path / page).read_text(encoding="utf-8"))


def test_routing_that_fits_stays_but_its_range_is_cut(tmp_path):
    row = report_of(tmp_path, experts(1, 10, 180)).ops.iloc[0]
    assert row.bytes == pytest.approx(64 * (1 - (60 / 64) ** 32) * EXPERT_BYTES + TOKEN_BYTES)
    assert (row.bytes_max, row.assumption_refuted) == (180e6, False)


def test_experts_too_fast_for_any_routing_are_flagged(tmp_path):
    row = report_of(tmp_path, experts(1, 10, 10)).ops.iloc[0]
    assert row.above_roofline and row.bytes == pytest.approx(4 * EXPERT_BYTES + TOKEN_BYTES)


def test_kernels_that_overlap_share_the_bus(tmp_path):
    report = report_of(tmp_path, [decode(32, 0, 12), *experts(1, 10, 200), *experts(2, 14, 196, stream=8)])
    assert report.ops.assumption_refuted[0] and 190e6 < report.ops.bytes_max[0] <= 200e6


def test_a_context_length_that_is_too_long(tmp_path):
    step = annotation("execute_context_0(0)_generation_4(4)", 0, 9)
    row = report_of(tmp_path, [step, *attention(1, 10, 16.449)], context_length=100_000).ops.iloc[0]
    assert "at most 1,000 keys" in row.assumptions and "--context-length" in row.assumptions
    assert row.bytes_max == pytest.approx(16.449e6)
    assert row.flops == pytest.approx(4 * 32 * 128 * 4 * 1000 / 2, rel=1e-3)


def test_only_the_layers_with_a_window_are_cut(tmp_path):
    row = report_of(tmp_path, [decode(4, 0, 20), *attention(1, 10, 10), *attention(2, 20, 1)]).ops.iloc[0]
    assert "in 1 of 2 calls" in row.assumptions and row.bytes_max == pytest.approx(400 * 4096 + 65_536 + 1e6)


@pytest.mark.parametrize(
    ("rows", "time_us", "flops_range", "most_bytes"), [(1000, 10, (0, 1e9), 6e6), (1, 1, (2e6, 2e6), 1e6)]
)
def test_guessed_sizes_lose_the_flops_or_the_bytes_that_do_not_fit(rows, time_us, flops_range, most_bytes):
    guessed = Estimate(Gemm(m=rows, n=1000, k=1000, a="bf16", b="bf16", out="bf16"), (Guess("a config's sizes"),))
    cut = cut_to_time(guessed, Device(name="", bandwidth_gb_per_s=1000, peak_tflops={"bf16": 100}), time_us, time_us)
    assert (cut.flops_range, cut.bytes_range, cut.at_most) == (flops_range, (0, most_bytes), 50)


def test_a_product_too_fast_for_fp32_is_held_to_tf32(tmp_path):
    events = eager("aten::mm", [[4096, 4096]] * 2, "my_gemm_kernel", 1, 10, 500, ["float"] * 2)
    row = report_of(tmp_path, events, device="H200").ops.iloc[0]
    assert row.roofline_time_us == pytest.approx(2 * 4096**3 / device("H200").peak_tflops["tf32"] / 1e6)
    assert (row.flops, row.assumption_refuted, row.above_roofline) == (2 * 4096**3, True, False)


def test_known_shapes_stay_unclipped_but_their_step_cannot_beat_its_speed_of_light(tmp_path):
    report = report_of(tmp_path, [decode(4, 0, 9), *mm(1000, 1000, 1000, 1, 10, 10)])
    assert (report.ops.roofline_time_fraction[0], report.ops.assumption_refuted[0]) == (2, False)
    assert report.phases.roofline_tokens_per_s_min[0] == report.phases.tokens_per_s[0] == pytest.approx(400_000)


def test_a_gains_range_and_a_floor_that_one_outlier_does_not_set(tmp_path):
    small = [event for n in range(100) for event in relu(8, n + 2, 100 + 10 * n, 4 if n else 1)]
    ops = report_of(tmp_path, [*mm(1000, 1000, 1000, 1, 10, 50), *small]).ops.set_index("kernel")
    assert ops.recoverable_us.sum() == 30
    assert (ops.recoverable_us_min[GEMM], ops.recoverable_us_max[GEMM]) == (50 - 20 / 0.8 - 4, 30)


def test_the_summary_puts_a_sure_gain_before_a_larger_one_that_may_be_nothing(tmp_path):
    report = report_of(
        tmp_path, [*mm(10_000, 1000, 1000, 1, 10, 240), *mm(1000, 1000, 1000, 2, 250, 50), *relu(8, 3, 300, 1)]
    )
    assert report.priorities.recoverable_us.tolist() == [40, 30]
    assert findings_in_order(report._tables).recoverable_us.tolist() == [30, 40]


def test_no_gain_counts_on_a_whole_peak():
    limit = roofline(Gemm(m=1, n=4096, k=4096, a="bf16", b="bf16", out="bf16"), device("MI300X"))
    assert limit.attainable_time_us == pytest.approx(limit.time_us / 0.8)


def test_a_servers_idle_time_is_not_ranked_on_the_profiles_word(tmp_path):
    report = report_of(tmp_path, steps_with_gaps([2000, 3000, 2500]))
    assert report.priorities.kind.tolist() == ["compute_bound", "idle"]
    assert math.isnan(report.priorities.recoverable_us[1]) and "--step-time-us" in messages(report)["profiler_overhead"]


@pytest.mark.parametrize(
    ("step_us", "gain_us", "code"),
    [
        (542, 3 * 500, "profiler_overhead"),
        (5000, 3 * 1998, None),
        (3.5, 0, "option_conflict"),  # milliseconds
        (542_000, 3 * 1998, "option_conflict"),  # nanoseconds
    ],
)
def test_the_real_step_bounds_the_idle_time(tmp_path, step_us, gain_us, code):
    report = report_of(tmp_path, steps_with_gaps([2000] * 3), step_time_us=step_us)
    assert sum(found.recoverable_us for found in of_kind(report, "idle")) == pytest.approx(gain_us)
    assert {"profiler_overhead", "option_conflict"} & set(messages(report)) == {code} - {None}


def test_other_work_keeps_the_idle_time_that_recording_cannot_explain(tmp_path):
    report = report_of(tmp_path, [event for n in range(4) for event in mm(1000, 1000, 1000, n, 10 + 2040 * n, 40)])
    assert report.priorities.recoverable_us[0] == pytest.approx(3 * 1998 - 8 * 10)


@pytest.mark.parametrize("step_us", [0, -1, math.nan, math.inf])
def test_a_step_time_must_be_positive(tmp_path, step_us):
    with pytest.raises(TraceError, match="step_time_us"):
        report_of(tmp_path, [], step_time_us=step_us)
