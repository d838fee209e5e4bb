"""The config alone against the capture, on real kernels."""

import json

import pytest

from tests.architectures import servers as s
from tests.builders import api, kernel, op
from tests.cases import CASES, case_folder, read_json, write_json
from tests.reports import quietly, rocm_capture
from tracelens_graph.render.summary import notes

DECODER = {
    "model_type": "deepseek_v2",
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "first_k_dense_replace": 0,
    "n_routed_experts": 64,
    "n_shared_experts": 2,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1408,
    "vocab_size": 32000,
    "quantization_config": {
        "quant_method": "fp8",
        "weight_block_size": [128, 128],
        "ignore": ["kv_a_proj_with_mqa", "mlp"],
    },
}


def config_of(case):
    facts = read_json(CASES / case / "facts.json")["config"]
    if case.startswith("qwen3"):
        return {"model_type": case.removesuffix("_compiled"), **facts}
    return {**DECODER, "num_hidden_layers": facts.get("layers", 3)}


def by_config(folder, case, config, capture=False):
    path = write_json(folder / "config.json", config)
    return quietly(case_folder(case) / "replay.json.gz", capture=capture, model_config=path)


def work_of_events(report, column):
    return (report.ops[column] / report.ops.calls).to_numpy()[report.events.op_row]


@pytest.mark.parametrize("case", ["qwen3", "qwen3_moe", "qwen3_compiled", "moe_mla_ops", "streams_cold", "serving"])
def test_every_gemm_has_the_captures_work(tmp_path, case):
    captured, derived = quietly(case_folder(case) / "replay.json.gz"), by_config(tmp_path, case, config_of(case))
    is_gemm = (captured.events.category == "GEMM").to_numpy()
    assert set(derived.events.shape_provenance[is_gemm]) == {"model_config"}
    assert work_of_events(derived, "flops")[is_gemm].tolist() == work_of_events(captured, "flops")[is_gemm].tolist()
    assert work_of_events(derived, "bytes")[is_gemm] == pytest.approx(work_of_events(captured, "bytes")[is_gemm], 0.01)
    experts = [report.ops.flops[report.ops.category.str.endswith("fused")].sum() for report in (captured, derived)]
    assert experts[0] == experts[1]


def test_every_gemm_of_qwen3_has_the_captures_shapes(tmp_path):
    captured = quietly(CASES / "qwen3" / "replay.json.gz").events
    derived = by_config(tmp_path, "qwen3", config_of("qwen3")).events
    is_gemm = captured.category == "GEMM"
    assert is_gemm.sum() > 5 * (3 * 7 + 1)
    assert derived.input_dims[is_gemm].tolist() == captured.input_dims[is_gemm].tolist()


@pytest.mark.parametrize(
    "other", [{"num_hidden_layers": 2}, {"intermediate_size": 2048}, {"hidden_size": 2048}, {"model_type": "llama"}]
)
def test_a_near_miss_is_refused(tmp_path, other):
    report = by_config(tmp_path, "qwen3", config_of("qwen3") | other)
    assert s.message(report, "config_mismatch")
    assert report.events.role.isna().all()


@pytest.mark.parametrize(("other", "has_roles"), [({}, True), ({"vocab_size": 32000}, False)])
def test_captured_shapes_win(tmp_path, other, has_roles):
    alone = quietly(CASES / "qwen3" / "replay.json.gz")
    both = by_config(tmp_path, "qwen3", config_of("qwen3") | other, capture=None)
    columns = ["op", "input_dims", "shape_provenance"]
    assert both.events[columns].equals(alone.events[columns])
    assert both.ops.flops.sum() == alone.ops.flops.sum()
    assert ("lm_head" in set(both.ops.role)) == has_roles
    assert ("recorded shapes" in s.message(both, "config_mismatch")) != has_roles


def test_the_config_models_launches_that_no_captured_op_owns(tmp_path):
    report = by_config(tmp_path, "moe_mla_bare", config_of("moe_mla_bare"), capture=None)
    provenance = dict(zip(report.ops.role, report.ops.shape_provenance, strict=True))
    assert (provenance["router"], provenance["q_proj"]) == ("capture_link", "model_config")
    assert s.total(report, "q_proj", "flops") == 3 * 2 * (32 + 32 + 8 + 8) * 2048 * 16 * 192


def test_the_config_gives_a_captured_attention_its_window(tmp_path):
    shapes = [[8, 8, 64], [8, 2, 64], [8, 2, 64], [8, 8, 64]]
    attention = ("vllm::unified_attention_with_output", shapes, s.ATTENTION)
    launches = [attention if name == s.ATTENTION else (None, None, name) for name in s.forward()]
    capture = s.write_trace(tmp_path / "capture" / "graph.json", rocm_capture(8, launches))
    config = {**s.LLAMA, "model_type": "mistral", "sliding_window": 100}
    report = s.decode(tmp_path, config, s.forward(), capture=capture, context_length=1000)
    assert report.ops.shape_provenance[report.ops.role == "attention"].item() == "capture_link"
    assert s.total(report, "attention", "flops") == 4 * 8 * 100 * 8 * 64 * 4


def test_the_config_gives_a_recorded_op_the_weights_that_it_hides(tmp_path):
    events = []
    for at, name in enumerate(s.forward(blocks=[[s.GEMM, s.TOP_K, s.EXPERTS, s.EXPERTS]] * 4), 1):
        events += [api(at, 10 * at), kernel(name, at, 1000 + 100 * at, 100)]
        events += [op("vllm::moe_forward", 10 * at - 1, 25, [[8, 512], [8, 8]])] * (name == s.TOP_K)
    report = s.analyze_events(tmp_path, s.MIXTRAL, events, tokens=8)
    rows = report.ops[report.ops.category == "MoE_unfused"]
    assert rows.flops.sum() == 4 * 2 * (8 * 2) * 3 * 512 * 1408
    assert [json.loads(dims) for dims in rows.input_dims] == [[[8, 512], [8, 8]]] * 2
    assert rows.assumptions.str.contains("from the model's config").all()


def test_with_a_config_the_summary_asks_for_what_is_still_missing(tmp_path):
    report = by_config(tmp_path, "moe_mla_streams", config_of("moe_mla_streams"))
    shown = dict(notes(report._tables))
    assert "--model-config" not in shown["no_capture"]
    assert "--context-length" in shown["no_roofline"]
