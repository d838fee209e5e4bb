"""Options and captures that do not go with the trace, and advice that does not go with the run."""

import pytest

from tests.builders import H200, MI300X, annotation, op, write_trace
from tests.cases import case_folder
from tests.reports import ALL_REDUCE, mm, quietly, relu, report_of, rocm_capture, rocm_replay

STOCK = case_folder("vllm_gpt_oss_stock")
GEMM = "Cijk_Alik_Bljk_BBS_BH_MT16x16x128"  # of bf16


def said(report, code):
    return " ".join(report.diagnostics.message[report.diagnostics.code == code])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_length": 1665, "kv_dtype": "bf16", "tensor_parallel": 1}, ""),
        ({"device": "B200"}, "--device is B200, but the trace ran on H"),
        ({"tensor_parallel": 4}, "--tensor-parallel 4 was given, but"),
        ({"expert_parallel": 2}, "--expert-parallel 2 was given, but"),
        ({"kv_dtype": "fp8"}, "show a cache that is not fp8"),
        ({"rules": {"GEMM": ["no_such_kernel"]}}, "--rules has no effect"),
    ],
)
def test_options_against_a_real_trace(options, message):
    found = said(quietly(STOCK, model_config=STOCK, **options), "option_conflict")
    assert message in found and bool(found) == bool(message)


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"context_length": 100}, "--context-length"),
        ({"model_config": STOCK, "kv_dtype": "fp8"}, "--kv-dtype fp8"),
        ({"capture": STOCK / "replay.json.gz"}, "--capture"),
    ],
)
def test_an_option_without_effect_is_named(tmp_path, options, flag):
    assert f"{flag} has no effect" in said(report_of(tmp_path, relu(8, 1, 10, 5), **options), "option_conflict")


@pytest.mark.parametrize(("reported", "given"), [(H200, "H200"), ({"name": "New GPU"}, "B200")])
def test_the_traces_own_gpu_or_an_unknown_one_is_no_conflict(tmp_path, reported, given):
    path = write_trace(tmp_path / "t.json", relu(8, 1, 10, 5), reported)
    assert not said(quietly(path, device=given), "option_conflict")


def job(size, *groups):
    return {"distributedInfo": {"rank": 0, "world_size": size, "pg_config": [{"pg_size": n} for n in groups]}}


@pytest.mark.parametrize(
    ("keys", "dtype", "message", "is_used"),
    [
        (job(4, 4), "c10::BFloat16", "", True),
        ({**job(4, 4), "device": H200}, "c10::BFloat16", "the GPU NVIDIA H200", True),
        (job(8, 8), "c10::BFloat16", "a world size of 8, and the trace 4", False),
        (job(4, 4, 2), "c10::BFloat16", "another tensor parallel size", True),
        (job(4, 4), "c10::Half", "fp16 tensors, and the trace bf16 kernels", True),
        (job(4, 4), "float", "fp32 tensors, and the trace bf16 kernels", False),
    ],
)
def test_a_capture_of_another_run(tmp_path, keys, dtype, message, is_used):
    captured = rocm_capture(8, [("aten::mm", [[8, 64], [64, 64]], GEMM)])
    captured = [
        {**e, "args": {**e["args"], "Input type": [dtype] * 2}} if e["cat"] == "cpu_op" else e for e in captured
    ]
    (tmp_path / "capture").mkdir()
    write_trace(tmp_path / "capture/c.json", captured, **{"device": MI300X, **keys})
    report = quietly(write_trace(tmp_path / "t.json", rocm_replay(1, 0, [(GEMM, 9)]), MI300X, **job(4, 4)))
    found = said(report, "capture_mismatch")
    assert message in found and bool(found) == bool(message)
    assert (report.ops.op[0] == "aten::mm") == is_used == ("not used" not in found)


def test_merged_ranks_are_not_told_to_report_all_ranks(tmp_path):
    events = relu(8, 1, 10, 5, name=ALL_REDUCE)
    merged = [{**event, "pid": f"[TP0{rank}] {event['pid']}"} for rank in (0, 1) for event in events]
    assert ["all ranks" in " ".join(report_of(tmp_path, run).priorities.advice) for run in (events, merged)] == [1, 0]


def test_training_gets_no_serving_advice(tmp_path):
    events = [op("autograd::engine::evaluate_function: MmBackward0", 0, 1), *rocm_replay(9, 40, [(GEMM, 9)])]
    for n in range(4):
        events += [annotation(f"ProfilerStep#{n}", 1000 * n, 900), *mm(8, 64, 64, n + 1, 1000 * n + 10, 20)]
    report = report_of(tmp_path, events)
    text = " ".join([*report.priorities.advice, *report.priorities.action, *report.diagnostics.message])
    assert "Load the next batch" in text and not any(word in text for word in ("sampling", "server", "model-config"))
