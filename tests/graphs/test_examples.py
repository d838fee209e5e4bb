"""Small graphs whose links and losses can be followed by eye."""

import json

from tests.builders import MI300X, annotation, api, frame, write_trace
from tests.graphs.generated import CUDA, ROCM, Model, activation, add, gemm, norm, opaque
from tests.reports import decode, quietly, rocm_capture, rocm_replay

LAYER = [(norm, 4096, 0), (gemm, 4096, 6144), (activation, 0, 3072), (gemm, 3072, 4096), (add, 4096, 0)]
MODEL = Model([[LAYER]] * 3)


def launches(rows, width=64):
    return [
        ("_C::rms_norm", [[rows, width], [width]], "rms_norm_kernel"),
        ("aten::mm", [[rows, width], [width, 128]], "Cijk_Alik_Bljk_BBS_BH_MT128x64x32"),
    ]


KERNELS = [(name, 5) for _, _, name in launches(1)]


def report_of(folder, captures, events):
    for number, capture in enumerate(captures):
        write_trace(folder / f"capture/graph_{number}.json", capture, MI300X)
    return quietly(write_trace(folder / "replay.json", events, MI300X))


def norm_inputs(report):
    norms = report.events[report.events.kernel == "rms_norm_kernel"].sort_values("start_us")
    return [json.loads(dims)[0] if isinstance(dims, str) else None for dims in norms.input_dims]


def codes(report):
    return set(report.diagnostics.code)


def test_a_batch_replays_the_next_captured_size(tmp_path):
    captures = [rocm_capture(size, launches(size)) for size in (16, 32)]
    events = [decode(27, 0, 20), *rocm_replay(1, 2, KERNELS), decode(16, 100, 20), *rocm_replay(2, 102, KERNELS)]
    assert norm_inputs(report_of(tmp_path, captures, events)) == [[32, 64], [16, 64]]


def test_graphs_that_nothing_tells_apart_stay_unlinked(tmp_path):
    report = report_of(tmp_path, [rocm_capture(size, launches(size)) for size in (16, 32)], rocm_replay(1, 2, KERNELS))
    assert norm_inputs(report) == [None]
    assert "ambiguous_graph" in codes(report)


def test_the_recorders_mark_tells_them_apart(tmp_path):
    captures = [
        [*rocm_capture(size, launches(size)), annotation(f"tracelens_graph#g{size}", 0, 40)] for size in (16, 32)
    ]
    events = [annotation("tracelens_graph#g32", 1, 3), *rocm_replay(1, 2, KERNELS)]
    assert norm_inputs(report_of(tmp_path, captures, events)) == [[32, 64]]


def test_pieces_with_equal_kernels_are_told_apart_by_their_order(tmp_path):
    widths = (64, 256, 512)
    pieces = [rocm_capture(8, launches(8, width), start=100 * at)[1:] for at, width in enumerate(widths)]
    capture = [annotation("capture_8_PIECEWISE", 0, 300), *(event for piece in pieces for event in piece)]
    events = [decode(8, 0, 100), *(event for at in range(3) for event in rocm_replay(at + 1, 2 + 20 * at, KERNELS))]
    assert norm_inputs(report_of(tmp_path, [capture], events)) == [[8, width] for width in widths]


def test_grids_tell_batch_sizes_apart_without_annotations(tmp_path):
    CUDA.write_captures(tmp_path / "capture", MODEL, [8, 9, 10])
    report = CUDA.serve(MODEL, [10, 8]).unannotated().analyze(tmp_path)
    assert norm_inputs(report) == [[10, 4096]] * 3 + [[8, 4096]] * 3


def test_the_frames_of_the_capture_reach_the_replay(tmp_path):
    frames = [frame("nn.Module: QKVParallelLinear_0", 13, 9), frame("layers/linear.py(71): forward", 14, 7)]
    report = report_of(
        tmp_path, [[*rocm_capture(8, launches(8)), *frames]], [decode(8, 0, 20), *rocm_replay(1, 2, KERNELS)]
    )
    product = report.ops.set_index("op").loc["aten::mm"]
    assert (product.module, product.call_site) == ("QKVParallelLinear", "layers/linear.py(71): forward")
    assert "nn.Module: QKVParallelLinear_0" in report.tree.find("Cijk*")[0].call_stack


def test_a_tile_size_is_no_shape(tmp_path):
    product = report_of(tmp_path, [], rocm_replay(1, 2, KERNELS)).ops.set_index("category").loc["GEMM"]
    assert product.shape_provenance == "tile_name"
    assert "128x64x32" in product.geometry
    assert product[["input_dims", "flops", "roofline_time_us"]].isna().all()


def test_one_of_two_equal_kernels_is_lost(tmp_path):
    """With one op and shape for both, the other is backfilled. With two, it could be either."""
    for rows, expected in ((1024, "capture_backfill"), (512, "unresolved")):
        model = Model([[[*LAYER, (gemm, 1024, 1024), (gemm, rows, 1024), (opaque, 512, 512)]]])
        ROCM.write_captures(tmp_path / "capture", model, [8])
        profile = ROCM.serve(model, [8])
        events = profile.without([profile.replays[0][5]]).analyze(tmp_path).events.sort_values("start_us")
        assert events.shape_provenance.replace("tile_name", "unresolved").tolist() == [
            *["capture_link"] * 5,
            expected,
            "capture_link",
        ]


def test_losses_are_counted_and_idle_time_is_doubted(tmp_path):
    CUDA.write_captures(tmp_path / "capture", MODEL, [8])
    profile = CUDA.serve(MODEL, [8] * 6)
    replays = profile.replays
    report = profile.without([*replays[1][3:5], replays[2][7], *replays[3]]).analyze(tmp_path)
    graph = report.graphs.iloc[0]
    assert (len(report.graphs), graph.replays, graph.nodes, graph.linked_percent) == (1, 5, 15, 100)
    assert (graph.lost_events, graph.replays_cut_short, graph.trace_empty_replays) == (3, 2, 1)
    assert report.coverage.trace_launches_without_kernels.tolist() == [1]
    assert "lost_gpu_events" in codes(report)
    assert not report.timeline.idle_reliable.any()
    assert "idle" not in set(report.priorities.kind)


def test_a_replay_that_the_recordings_start_cuts_is_no_loss(tmp_path):
    CUDA.write_captures(tmp_path / "capture", MODEL, [8])
    profile = CUDA.serve(MODEL, [8] * 3)
    launch = next(event for event in profile.document["traceEvents"] if event["name"] == "cudaGraphLaunch")
    report = profile.without([launch, *profile.replays[0][:4]]).analyze(tmp_path)
    assert {"partial_replay", "unlaunched_kernels"} <= codes(report)
    assert "lost_gpu_events" not in codes(report)
    assert report.coverage.trace_kernels_without_launches.tolist() == [11]


def test_a_capture_that_was_cut_short_is_not_used(tmp_path):
    capture = [event for event in rocm_capture(8, launches(8)) if event["name"] != "hipStreamEndCapture"]
    report = report_of(tmp_path, [[*capture, api(90, 90)]], [decode(8, 0, 20), *rocm_replay(1, 2, KERNELS)])
    assert norm_inputs(report) == [None]
    assert {"capture_damaged", "no_capture"} <= codes(report)


def test_the_last_kernel_of_a_recording_may_follow_a_loss(tmp_path):
    """It is the first product if the recording cut the replay, and the second if two events were lost."""
    model = Model([[[*LAYER * 5, (gemm, 4096, 4096), (norm, 4096, 0), (gemm, 4096, 32000)]]])
    ROCM.write_captures(tmp_path / "capture", model, [8])
    profile = ROCM.serve(model, [8])
    events = profile.without(profile.replays[0][-3:-1]).analyze(tmp_path).events.sort_values("start_us")
    assert events.input_dims.notna().tolist() == [True] * 25 + [False]


def verify_report(folder, name):
    """Graphs for 2, 8 and 16 requests of 4 tokens, with no label and the same kernels."""
    captures = [rocm_capture(tokens, launches(tokens))[1:] for tokens in (8, 32, 64)]
    return report_of(folder, captures, [annotation(name, 0, 20), *rocm_replay(1, 2, KERNELS)])


def test_a_verify_steps_requests_are_not_taken_for_its_tokens(tmp_path):
    report = verify_report(tmp_path, "step[VERIFY bs=8]")
    assert norm_inputs(report) == [None]
    assert "ambiguous_graph" in codes(report)


def test_a_verify_step_with_tokens_replays_their_graph(tmp_path):
    report = verify_report(tmp_path, "step[VERIFY bs=8 g_sq=32 g_sqsq=128 g_sqsk=3200 g_sk=800]")
    assert (norm_inputs(report), report.steps.padded_tokens.tolist()) == ([[32, 64]], [32])


def test_a_label_in_requests_chooses_the_graph_and_the_shapes_give_its_tokens(tmp_path):
    captures = [
        [annotation(f"capture_{requests}_TARGET_VERIFY", 0, 40), *rocm_capture(0, launches(4 * requests))[1:]]
        for requests in (2, 8, 16)
    ]
    report = report_of(tmp_path, captures, [annotation("step[VERIFY bs=8]", 0, 20), *rocm_replay(1, 2, KERNELS)])
    assert (norm_inputs(report), report.graphs.padded_tokens.tolist()) == ([[32, 64]], [32])


def test_pipeline_stages_whose_captures_share_a_name_each_get_their_own(tmp_path):
    for rank, width in ((0, 64), (8, 256)):
        path = tmp_path / f"capture_traces/graph_capture_rank_0.{width}.json"
        write_trace(path, rocm_capture(8, launches(8, width)), MI300X, distributedInfo={"rank": rank})
    events = [decode(8, 0, 20), *rocm_replay(1, 2, KERNELS)]
    trace = write_trace(tmp_path / "replay.json", events, MI300X, distributedInfo={"rank": 8})
    assert norm_inputs(quietly(trace)) == [[8, 256]]


def test_a_piece_without_a_gemm_has_the_batch_of_its_step(tmp_path):
    pieces = {"layer": launches(8), "heads": [("_C::rms_norm", [[8 * 32, 128], [128]], "rms_norm_kernel")]}
    captures = [
        [annotation(f"tracelens_graph#{name}", 0, 40), *rocm_capture(0, own)[1:]] for name, own in pieces.items()
    ]
    events = [decode(7, 0, 50), annotation("tracelens_graph#layer", 1, 3), *rocm_replay(1, 2, KERNELS)]
    events += [annotation("tracelens_graph#heads", 21, 3), *rocm_replay(2, 22, KERNELS[:1])]
    report = report_of(tmp_path, captures, events)
    assert (report.graphs.padded_tokens.tolist(), report.steps.padded_tokens.tolist()) == ([8, 8], [8])
