from tests.builders import annotation, api, frame, kernel, op
from tests.reports import GEMM, RELU, case_report, mm, report_of, rocm_replay
from tracelens_graph.render.summary import split_lines

AUTOGRAD = 77  # its thread


def launch(name, kernel_name, at, dur, sequence=None, **thread):
    args = {} if sequence is None else {"Sequence number": sequence}
    return [op(name, at, 5, args=args, **thread), api(at, at + 1, **thread), kernel(kernel_name, at, at + 5, dur)]


def microbatch(at, sequence):
    """Forward: 30 us in Linear and 10 in ReLU, both inside Block. Backward: 20 and 60 us."""
    node = "autograd::engine::evaluate_function: {}Backward0".format
    return [
        frame("nn.Module: Block_0", at, 190),
        *(frame("nn.Module: Linear_0", at + 5, 50), frame("nn.Module: ReLU_0", at + 95, 50)),
        *launch("aten::mm", GEMM, at + 10, 30, sequence),
        op("aten::detach", at + 60, 1, args={"Sequence number": sequence + 1}),  # it makes no node
        *launch("aten::relu", RELU, at + 100, 10, sequence + 1),
        *launch(node("Relu"), RELU, at + 200, 20, sequence + 1, tid=AUTOGRAD),
        *launch(node("Mm"), GEMM, at + 300, 60, sequence, tid=AUTOGRAD),
    ]


def training_step(at, sequence):
    """Two microbatches, 3 us of gradient clipping and 7 us of the optimizer."""
    optimizer = [annotation("Optimizer.step#SGD.step", at + 1095, 50), *launch("aten::add_", "add", at + 1100, 7)]
    clipping = launch("aten::norm", "norm", at + 1000, 3)
    return [*microbatch(at, sequence), *microbatch(at + 500, sequence + 2), *clipping, *optimizer]


def stages_of(report):
    return dict(zip(report.stages.stage.fillna("unknown"), report.stages.time_us, strict=True))


def test_the_time_is_split_into_forward_backward_and_optimizer(tmp_path):
    report = report_of(tmp_path, [*training_step(0, 10), *training_step(2000, 20)])
    assert stages_of(report) == {"forward": 160, "backward": 320, "optimizer": 20}
    assert split_lines(report._tables) == [
        "By stage: forward 32%, backward 64%, optimizer 4%",
        "By module: Linear 72%, ReLU 24%",
    ]


def test_a_backward_kernel_counts_for_the_module_of_its_forward_op(tmp_path):
    modules = report_of(tmp_path, training_step(0, 10)).modules.fillna({"module": "none"}).set_index("module")
    assert modules[["time_us", "inclusive_us", "forward_us", "backward_us"]].T.to_dict("list") == {
        "Block": [0, 240, 0, 0],
        "Linear": [180, 180, 60, 120],
        "ReLU": [60, 60, 20, 40],
        "none": [10, 10, 0, 0],
    }


def test_kernels_of_unknown_origin_have_no_stage(tmp_path):
    unknown = [kernel(GEMM, 99_999, 5, 11), *rocm_replay(88_888, 30, [(GEMM, 13), (RELU, 1)])]
    assert stages_of(report_of(tmp_path, [*unknown, *training_step(100, 10)]))["unknown"] == 25


def test_a_captured_training_step_has_all_stages():
    events = case_report("train").events
    first = events[events.correlation == events.correlation[events.in_graph].iloc[0]]
    assert first.stage[first.stage != first.stage.shift()].tolist() == ["forward", "backward", "optimizer"]
    assert set(events.stage[events.category == "SDPA_bwd"]) == {"backward"}
    assert set(events.stage[events.category == "SDPA_fwd"]) == {"forward"}
    assert events.part[events.stage != "forward"].isna().all()


def test_inference_has_no_stages(tmp_path):
    report = report_of(tmp_path, mm(10, 10, 10, 1, 10, 5))
    assert report.stages.empty
    assert report.modules.empty
    assert report.events.stage.isna().all()
