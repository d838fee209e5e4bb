"""Recurrent and sparse layers. The kernels' orders are those of vLLM's and SGLang's sources."""

import pytest

from tests.architectures import servers as s
from tests.architectures.servers import (
    ACT,
    DENSE,
    DETAILED,
    EXPERTS,
    GEMM,
    MLA,
    NORM,
    RECURRENT,
    ROUTED,
    TOP_K,
    blocks_in_turn,
    gemms,
)
from tests.cases import case_folder, read_json
from tests.reports import quietly
from tracelens_graph.architectures.config import Config
from tracelens_graph.architectures.quantization import read_quantization

QWEN3_5 = {**s.QWEN3, "model_type": "qwen3_5_text", "linear_num_key_heads": 2, "linear_num_value_heads": 4}
QWEN3_5 |= {"linear_key_head_dim": 32, "linear_value_head_dim": 48}
DELTA = [GEMM, GEMM, *RECURRENT]
QWEN3_5_KERNELS = blocks_in_turn(*[DELTA, DENSE] * 3, s.QK_NORMED, DENSE)
STATE = 4 * 32 * 48  # elements for each request and layer


def test_qwen3_5(tmp_path):
    report = s.serve(tmp_path, QWEN3_5, (DETAILED, QWEN3_5_KERNELS))
    wanted = {"in_proj_qkvz": (8, 2 * 64 + 2 * 192, 512), "in_proj_ba": (8, 8, 512), "out_proj": (8, 512, 192)}
    assert gemms(report).items() >= {**wanted, "qkv_proj": (8, (2 * 8 + 4) * 128, 512)}.items()
    assert report.ops.roofline_time_us.notna().all()
    assert report.events.layer[report.events.role == "linear_attention"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("step", "fields", "size"),
    [(DETAILED, {}, 2), ("step[DECODE bs=8]", {}, 4), (DETAILED, {"mamba_ssm_dtype": "float32"}, 4)],
)
def test_the_states_dtype_is_the_configs_or_the_servers(tmp_path, step, fields, size):
    report = s.serve(tmp_path, QWEN3_5 | fields, (step, QWEN3_5_KERNELS))
    per_token = 2 * (2 * 64 + 2 * 192 + 2 * 4)  # Q and K, V and the output, the decay and beta
    assert s.total(report, "linear_attention", "bytes") == 3 * 8 * (2 * STATE * size + per_token)


def test_a_states_traffic_follows_the_requests_not_the_padding(tmp_path):
    five, eight = (s.decode(tmp_path, QWEN3_5, QWEN3_5_KERNELS, requests) for requests in (5, 8))
    assert s.total(five, "linear_attention", "bytes") / s.total(eight, "linear_attention", "bytes") == 5 / 8
    assert gemms(five) == gemms(eight)


@pytest.mark.parametrize("fields", [{"full_attention_interval": 2}, {"num_hidden_layers": 3}, s.QWEN3])
def test_another_pattern_of_layers_is_refused(tmp_path, fields):
    report = s.decode(tmp_path, QWEN3_5 | fields, QWEN3_5_KERNELS)
    assert s.message(report, "config_mismatch")
    assert report.ops.flops.isna().all()


@pytest.mark.parametrize(
    ("times", "roles"),
    [((30, 5), ["in_proj_qkvz", "in_proj_ba"]), ((5, 30), ["in_proj_ba", "in_proj_qkvz"]), ((9, 9), ["", ""])],
)
def test_projections_on_two_streams_are_told_apart_by_their_times(tmp_path, times, roles):
    delta = [(GEMM, times[0]), (GEMM, times[1], {"stream": 1}), *RECURRENT]
    report = s.decode(tmp_path, QWEN3_5, blocks_in_turn(*[delta, DENSE] * 3, s.QK_NORMED, DENSE))
    assert report.events.role.fillna("").tolist()[2:4] == roles


def test_nemotron_h_has_one_block_in_a_layer(tmp_path):
    config = {**s.LLAMA, "model_type": "nemotron_h", "hybrid_override_pattern": "M-M*EMME", "num_hidden_layers": 8}
    config |= {"mamba_num_heads": 8, "mamba_head_dim": 32, "ssm_state_size": 16, "n_groups": 2, "moe_latent_size": 128}
    config |= {"n_routed_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 96}
    config["moe_shared_expert_intermediate_size"] = 200
    mamba, moe = [GEMM, *RECURRENT], [(GEMM, 5), (GEMM, 20), *DENSE, *ROUTED[1:], GEMM]
    kernels = blocks_in_turn(mamba, DENSE, mamba, [GEMM, s.ATTENTION, GEMM], moe, mamba, mamba, moe)
    report = s.serve(tmp_path, config, (DETAILED, kernels))
    wanted = {"in_proj": (8, 2 * 256 + 2 * 32 + 8, 512), "up_proj": (8, 1408, 512), "shared_up_proj": (8, 200, 512)}
    wanted |= {"router": (8, 16, 512), "latent_down_proj": (8, 128, 512), "latent_up_proj": (8, 512, 128)}
    assert gemms(report).items() >= wanted.items()
    assert s.total(report, "experts_up", "flops") == s.total(report, "experts_down", "flops") == 2 * 2 * 32 * 128 * 96
    assert report.events.layer[report.events.role == "router"].tolist() == [4, 7]


KIMI = {**s.DEEPSEEK, "model_type": "kimi_linear", "num_shared_experts": 1, "n_shared_experts": None}
KIMI["linear_attn_config"] = {"kda_layers": [1, 2, 3], "head_dim": 32, "num_heads": 4}


def test_kimi_linear_with_sglangs_fused_projections(tmp_path):
    moe = DENSE + ROUTED
    report = s.decode(tmp_path, KIMI, blocks_in_turn(DELTA, DENSE, DELTA, moe, DELTA, moe, s.ABSORBED, moe))
    assert gemms(report)["qkvfbg_a_proj"] == (8, 3 * 128 + 2 * 32 + 4, 512)
    assert s.total(report, "fg_b_proj", "flops") == 3 * 2 * 2 * 8 * 32 * 128


def test_kimi_k3(tmp_path):
    text = {**KIMI, "mla_use_output_gate": True, "routed_expert_hidden_size": 256}
    text["linear_attn_config"] = {**KIMI["linear_attn_config"], "use_full_rank_gate": True}
    moe = [(GEMM, 5), (GEMM, 20), *DENSE, *ROUTED[1:], NORM, GEMM]
    kernels = blocks_in_turn(DELTA, DENSE, DELTA, moe, DELTA, moe, s.ABSORBED, moe)
    config = {"model_type": "kimi_k3", "text_config": text}
    report = s.decode(tmp_path, config, s.renamed(kernels, s.ADD_NORM, "_attn_res_kernel"))
    wanted = {"qkvgfb_proj": (8, 4 * 128 + 32 + 4, 512), "f_b_proj": (8, 128, 32), "latent_up_proj": (8, 512, 256)}
    assert gemms(report).items() >= {**wanted, "qkvg_a_proj": (8, 192 + 160 + 8 * 48, 512)}.items()
    assert s.total(report, "experts_down", "flops") == 3 * 2 * 32 * 160 * 256


SPARSE = {**s.DEEPSEEK, "index_topk": 200, "index_n_heads": 4, "index_head_dim": 128}
LOGITS = "sm90_fp8_paged_mqa_logits"
INDEXED = [GEMM, NORM, GEMM, GEMM, GEMM, LOGITS, GEMM, MLA, GEMM, GEMM]


@pytest.mark.parametrize(
    ("fields", "layers"),
    [
        ({"model_type": "deepseek_v32"}, "FFFF"),
        ({"model_type": "glm_moe_dsa", "index_topk_freq": 2}, "FFSF"),
        ({"model_type": "glm_moe_dsa", "index_topk_pattern": "FSSF"}, "FSSF"),
        ({"model_type": "glm_moe_dsa", "indexer_types": ["full", "shared"] * 2}, "FSFS"),
    ],
)
def test_sparse_attention_reads_only_its_top_k(tmp_path, fields, layers):
    attention = [INDEXED if kind == "F" else s.ABSORBED for kind in layers]
    blocks = [block for pair in zip(attention, [DENSE, *[DENSE + ROUTED] * 3], strict=True) for block in pair]
    report = s.serve(tmp_path, SPARSE | fields, (DETAILED, blocks_in_turn(*blocks)))
    assert s.total(report, "attention", "flops") == 4 * 2 * 8 * 200 * 8 * (160 + 128)
    assert s.total(report, "indexer", "calls") == layers.count("F")
    assert s.total(report, "indexer", "bytes") > layers.count("F") * 8000 * (128 + 4)


def test_deepseek_v4(tmp_path):
    config = {**SPARSE, "model_type": "deepseek_v4", "head_dim": 128, "o_groups": 2, "o_lora_rank": 96}
    config |= {"sliding_window": 50, "compress_ratios": [0, 128, 4, 128, 0], "index_topk": 100}
    config["quantization_config"] = {"quant_method": "fp8"}
    window, dense, indexed = ([GEMM] * first + [NORM] + [GEMM] * second for first, second in ((1, 1), (2, 1), (4, 2)))
    moe, mixing = [GEMM, TOP_K, EXPERTS, ACT, EXPERTS, *DENSE], ["mhc_post_kernel", "sm90_tf32_hc_prenorm_gemm_impl"]
    layers = ([*mixing, *first, MLA, GEMM, GEMM, *mixing, *moe] for first in (window, dense, [*indexed, LOGITS], dense))
    report = s.serve(tmp_path, config, (DETAILED, [*(name for layer in layers for name in layer), *mixing, NORM, GEMM]))
    wanted = {"qkv_a_proj": (8, 192 + 128, 512), "q_b_proj": (8, 8 * 128, 192), "o_proj": (8, 512, 2 * 96)}
    rows = report.ops.drop_duplicates("role").set_index("role")
    assert all(rows.flops[role] / rows.calls[role] == 2 * m * n * k for role, (m, n, k) in wanted.items())
    assert s.total(report, "o_a_proj", "flops") == 4 * 2 * 8 * 8 * 128 * 96
    assert s.total(report, "compressor_proj", "flops") == 2 * 8 * 512 * (2 + 4 + 2) * 128
    keys = 4 * 50 + 2 * 1000 / 128 + 100  # the windows, the heavily compressed keys, and the chosen ones
    assert s.total(report, "attention", "flops") == pytest.approx(2 * 8 * keys * 8 * 2 * 128, rel=0.01)
    assert "mxfp4" in rows["dtypes"]["experts_down"]
    assert s.total(report, "stream_mixing", "calls") == 7


@pytest.mark.parametrize("case", ["vllm_granite_hybrid_stock", "vllm_gpt_oss_stock"])
def test_a_stock_servers_step_has_the_configs_arithmetic(case):
    folder = case_folder(case)
    truth = read_json(folder / "facts.json")["decode_step"]
    report = quietly(folder / "replay.json.gz", model_config=folder, context_length=truth["context_length"])
    steps = report.steps[(report.steps.phase == "decode") & (report.steps.requests == truth["requests"])]
    events = report.events[report.events.step == steps.step.iloc[0]]
    ops = report.ops.iloc[events.op_row.unique()]
    per_call = (ops.flops / ops.launches)[events.op_row].to_numpy()
    assert per_call[events.category.isin(["GEMM", "MoE_unfused"])].sum() == pytest.approx(truth["matrix_flops"], 0.02)
    assert set(steps.padded_tokens) == {truth["padded_tokens"]}
    for _, own in report.ops.groupby("phase"):
        assert own.time_us[own.roofline_time_us.notna()].sum() > 0.92 * own.time_us.sum()


def test_a_fused_projection_has_the_format_of_its_pieces(tmp_path):
    config = {**QWEN3_5, "quantization_config": {"quant_method": "fp8", "ignore": ["in_proj_b", "in_proj_a"]}}
    quantization = read_quantization(Config.read(s.write_json(tmp_path / "config.json", config)))
    assert quantization.scheme_of("layers.0.linear_attn.in_proj_ba") is None
    assert quantization.scheme_of("layers.0.linear_attn.in_proj_qkvz").weights == "fp8"
