import math

import pandas as pd
import pytest

from tests.builders import BF16, annotation, api, eager, frame, kernel, op, write_trace
from tests.reports import GEMM, RELU, decode, mm, quietly, relu, report_of, rocm_capture, rocm_replay
from tracelens_graph import analyze

REDUCE = "void cublasLt::splitKreduce_kernel<32, 16, int, float>(float const*)"


def row(report, name):
    (found,) = report.ops[report.ops.op == name].itertuples()
    return found


def split_k(correlation, start, *, lose_main=False):
    host = [op("aten::mm", start - 9, 8, [[1000, 1000], [1000, 1000]]), api(correlation, start - 8)]
    main = [] if lose_main else [kernel(GEMM, correlation, start, 30)]
    return [*host, *main, api(correlation + 1, start - 5), kernel(REDUCE, correlation + 1, start + 30, 10)]


def test_a_compute_bound_op(tmp_path):
    report = report_of(
        tmp_path, [*mm(1000, 1000, 1000, 1, 10, 50), *mm(1000, 1000, 1000, 2, 70, 30), *relu(8, 3, 110, 2)]
    )
    found = row(report, "aten::mm")
    assert (found.calls, found.time_us, found.flops, found.bytes) == (2, 80, 4e9, 12e6)
    assert (found.roofline_time_us, found.roofline_time_fraction, found.bound) == (40, 0.5, "compute")
    assert (found.tflops, found.gb_per_s, found.recoverable_us, found.above_roofline) == (50, 150, 40, False)


def test_small_ops_cannot_win_more_than_their_launches_cost(tmp_path):
    report = report_of(tmp_path, [*relu(8, 1, 10, 2), *relu(8, 2, 20, 5), *relu(5_000_000, 3, 30, 25)])
    large, small = report.ops.itertuples()
    assert (small.bound, small.recoverable_us) == ("latency", 7 - 2 * 2)
    assert (large.bound, large.roofline_time_us, large.recoverable_us) == ("memory", 20, 5)


def test_the_attainable_share_lowers_the_gain_but_not_the_fraction(tmp_path):
    (tmp_path / "real.toml").write_text(
        'name = "x"\nbandwidth_gb_per_s = 1000\n[peak_tflops]\nbf16 = 100\n[attainable]\nbf16 = 0.8\n'
    )
    report = report_of(tmp_path, [*mm(1000, 1000, 1000, 1, 10, 40), *relu(8, 2, 60, 1)], device=tmp_path / "real.toml")
    assert (row(report, "aten::mm").roofline_time_fraction, row(report, "aten::mm").recoverable_us) == (0.5, 15)


def test_work_counts_once_for_an_op_with_two_kernels(tmp_path):
    found = row(report_of(tmp_path, split_k(1, 10)), "aten::mm")
    assert (found.kernel, found.calls, found.launches, found.time_us, found.flops) == (GEMM, 1, 2, 40, 2e9)


def test_an_op_that_lost_its_main_kernel_gets_no_work(tmp_path):
    ops = report_of(tmp_path, [*split_k(1, 10), *split_k(3, 100, lose_main=True)]).ops
    assert ops.time_us.tolist() == [40, 10]
    assert ops.flops[0] == 2e9 and math.isnan(ops.flops[1])
    assert "lost" in ops.why_no_roofline[1]


def test_a_layer_above_the_roofline_does_not_hide_in_the_sum(tmp_path):
    events = [annotation("ProfilerStep#1", 0, 200), *mm(1000, 1000, 1000, 1, 10, 10), *mm(1000, 1000, 1000, 2, 30, 90)]
    report = report_of(tmp_path, events)
    found = row(report, "aten::mm")
    assert (found.roofline_time_fraction, found.highest_node_fraction) == (0.4, 2)
    assert (found.above_roofline, found.recoverable_us) == (True, 0)
    assert "above the roofline" in found.assumptions and "above_roofline" in set(report.diagnostics.code)
    assert report.categories.above_roofline.all() and "aten::mm" not in set(report.priorities.op)


def test_an_unknown_gpu_gives_work_but_no_roofline(tmp_path):
    report = analyze(write_trace(tmp_path / "t.json", mm(10, 30, 20, 1, 10, 5), {"name": "Acme Z9"}))
    found = row(report, "aten::mm")
    assert (found.flops, found.bytes) == (12_000, 2 * (200 + 600 + 300))
    assert math.isnan(found.roofline_time_us) and math.isnan(found.recoverable_us)
    assert "--device" in dict(report.diagnostics.to_numpy())["unknown_device"]


def test_a_category_s_fraction_is_over_its_modelled_ops(tmp_path):
    report = report_of(tmp_path, [*mm(1000, 1000, 1000, 1, 10, 25), api(2, 40), kernel(GEMM, 2, 50, 75)])
    (found,) = report.categories.itertuples()
    assert (found.time_us, found.roofline_time_fraction, found.modelled_percent) == (100, 0.8, 25)


def test_the_waterfall_of_provenances(tmp_path):
    events = [
        *relu(8, 1, 10, 4),
        *(api(2, 15), kernel("with_grid", 2, 20, 3, grid=[4, 1, 1], block=[64, 1, 1])),
        *(api(3, 25), kernel("_gemm_BLOCK_SIZE_M_64_BLOCK_SIZE_N_32", 3, 30, 2)),
        kernel("early", 4, 40, 1),
    ]
    report = report_of(tmp_path, events)
    assert report.coverage.shape_provenance.tolist() == ["torch_trace", "launch_grid", "tile_name", "unresolved"]
    assert report.coverage.time_percent.tolist() == [40, 30, 20, 10]
    assert report.ops.geometry[1:3].tolist() == ["grid [4, 1, 1] block [64, 1, 1]", "tile M=64 N=32"]
    assert report.ops.op[[1, 3]].tolist() == [
        "cudaLaunchKernel->with_grid (Synthetic Op)",
        "unlaunched->early (Synthetic Op)",
    ]
    assert report.ops[1:][["input_dims", "flops", "roofline_time_us"]].isna().all(axis=None)


def test_a_replayed_kernel_gets_the_op_frames_and_shapes_of_its_capture(tmp_path):
    capture = rocm_capture(8, [("aten::mm", [[8, 64], [64, 32]], GEMM), (None, None, "bare_kernel")])
    capture += [frame("nn.Module: Linear_2", 4, 8), frame("net.py(3): forward", 4.5, 7)]
    write_trace(tmp_path / "capture/graph.json", capture)
    report = report_of(tmp_path, [decode(8, 0, 4), *rocm_replay(1, 1, [(GEMM, 3), ("bare_kernel", 2)])])
    linked, bare = report.ops.itertuples()
    assert (linked.op, linked.input_dims, linked.shape_provenance) == (
        "aten::mm",
        "[[8, 64], [64, 32]]",
        "capture_link",
    )
    assert (linked.module, linked.call_site, linked.phase) == ("Linear", "net.py(3): forward", "decode")
    assert (bare.op, bare.shape_provenance) == ("hipGraphLaunch->bare_kernel (Synthetic Op)", "unresolved")
    assert report.tree.find(GEMM)[0].call_stack == ["nn.Module: Linear_2", "net.py(3): forward", "aten::mm"]
    assert report.graphs[["replays", "nodes", "linked_percent"]].to_numpy().tolist() == [[1, 2, 60]]


def test_the_kernel_filter_keeps_percentages_and_the_timeline(tmp_path):
    report = report_of(tmp_path, [*mm(8, 8, 8, 1, 10, 30), *relu(8, 2, 50, 10)], kernels="vectorized_*,nothing")
    assert report.events.kernel.tolist() == report.kernels.kernel.tolist() == report.ops.kernel.tolist() == [RELU]
    assert (report.categories.time_percent.tolist(), report.timeline.busy_us.tolist()) == ([25], [40])


def test_hiding_a_helper_does_not_flatter_its_op(tmp_path):
    found = row(report_of(tmp_path, split_k(1, 10), kernels=["nvjet*"]), "aten::mm")
    assert (found.time_us, found.roofline_time_fraction) == (30, 0.5)
    assert "filter" in found.assumptions


def test_a_pattern_that_matches_nothing_is_told(tmp_path):
    report = report_of(tmp_path, mm(8, 8, 8, 1, 10, 30), kernels="gemm")
    assert report.ops.empty and report.priorities.empty and "no_match" in set(report.diagnostics.code)


def test_the_spread_of_a_kernel(tmp_path):
    events = [event for at, dur in enumerate((1, 2, 6)) for event in relu(8 + at, at, 10 + 10 * at, dur)]
    (found,) = report_of(tmp_path, events).kernels.itertuples()
    assert (found.calls, found.min_us, found.median_us, found.mean_us, found.max_us) == (3, 1, 2, 3, 6)
    assert found.std_us == pytest.approx(math.sqrt(7))


def test_assumptions_raise_one_warning(tmp_path):
    unnamed = {
        "name": "",
        "totalGlobalMem": 288 << 30,
        "computeMajor": 9,
        "computeMinor": 5,
        "numSms": 256,
        "warpSize": 64,
    }
    path = write_trace(tmp_path / "t.json", eager("x::new_gemm", [[8, 64], [32, 64]], GEMM, 1, 10, 5), unnamed)
    with pytest.warns(UserWarning, match="assumption") as raised:
        analyze(path)
    assert len(raised) == 1
    assert (quietly(path).diagnostics.code == "assumed").sum() >= 2


def test_each_of_many_prompt_lengths_gets_its_own_work_and_parameters(tmp_path):
    events, lengths = [], range(1, 81)
    for n in lengths:
        start, q, kv = 1000 * n, [n, 8, 64], [n, 2, 64]
        events += [annotation(f"execute_context_1(sq{n}sk{n}sqsq{n * n}sqsk{n * n})_generation_0(0)", start, 900)]
        events += mm(n, 512, 256, 2 * n, start + 10, 100 + n)
        attention = ("vllm::unified_attention_with_output", [q, kv, kv, q], "void flash::flash_fwd_splitkv_kernel")
        events += eager(*attention, 2 * n + 1, start + 400, 100 + n)
    report_of(tmp_path, events).write(tmp_path / "out")
    products, attentions = (pd.read_csv(tmp_path / f"out/{name}_ops.csv")[::-1] for name in ("gemm", "sdpa_fwd"))
    assert products[["m", "n", "k", "flops"]].to_numpy().tolist() == [[n, 512, 256, 2 * n * 512 * 256] for n in lengths]
    pairs = [n * (n + 1) // 2 for n in lengths]
    assert attentions.pairs.tolist() == pairs
    assert attentions.flops.tolist() == [2 * 8 * each * (64 + 64) for each in pairs]
    assert attentions.bytes.tolist() == [2 * n * 64 * (8 + 8 + 2 + 2) for n in lengths]


def test_a_compiled_kernel_gets_the_loop_size_of_each_of_many_calls(tmp_path):
    events, lengths, name = [], range(2, 60), "triton_poi_fused_copy_0"
    for n in lengths:  # it reads n of the buffer's 64 rows
        inputs = [[64, 512], [n, 512], []], [BF16, BF16, "Scalar"]
        events += [op(name, 1000 * n, 5, *inputs, args={"Concrete Inputs": ["", "", str(512 * n)]})]
        events += [api(n, 1000 * n + 1), kernel(name, n, 1000 * n + 10, 200 - n)]
    assert report_of(tmp_path, events).ops.bytes.tolist() == [2 * 2 * 512 * n for n in lengths]
