"""Families with only attention, in the order of vLLM's source. Sizes are worked out from the configs."""

import pytest

from tests.architectures import servers as s
from tests.architectures.servers import ACT, DENSE, DETAILED, EXPERTS, GEMM, LLAMA, NORM, ROUTED, TOP_K, forward, gemms

KEYS = 8 * 1000  # of the step
EXPERT_FIELDS = {"num_experts_per_tok": 4, "moe_intermediate_size": 96}


def served(folder, config, kernels, **options):
    report = s.serve(folder, config, (DETAILED, kernels), **options)
    assert not s.message(report, "config_mismatch") + s.message(report, "config_partial")
    return report


def test_gemma3_as_nested_without_its_defaults(tmp_path):
    text = {"model_type": "gemma3_text", "hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 6}
    layer = [NORM, *s.QK_NORMED, NORM, s.ADD_NORM, *DENSE, NORM]
    config = {"model_type": "gemma3", "text_config": {**text, "sliding_window": 100}}
    report = served(tmp_path, config, [s.EMBEDDING, *layer * 6, NORM, GEMM])
    assert gemms(report)["qkv_proj"] == (8, (8 + 4 + 4) * 256, 512)
    assert gemms(report)["lm_head"] == (8, 262208, 512)
    assert s.total(report, "attention", "flops") == (5 * 8 * 100 + KEYS) * 8 * 256 * 4
    assert s.total(report, "output_norm", "calls") == 12


def test_gemma4_with_experts_and_an_input_for_each_layer(tmp_path):
    config = {**LLAMA, "model_type": "gemma4_text", "head_dim": 64, "global_head_dim": 128, "sliding_window": 100}
    config |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 32}
    config |= {"enable_moe_block": True, "num_experts": 16, "top_k_experts": 4, "moe_intermediate_size": 96}
    config |= {"num_kv_shared_layers": 1, "use_double_wide_mlp": True}
    experts = [GEMM, NORM, TOP_K, EXPERTS, ACT, EXPERTS]
    report = served(tmp_path, config, s.blocks_in_turn(*[s.QK_NORMED, DENSE, experts, DENSE] * 4))
    assert s.total(report, "qkv_proj", "flops") == 2 * 8 * 512 * (3 * (8 + 4) * 64 + (8 + 2) * 128)
    assert s.total(report, "attention", "flops") == 8 * 4 * (3 * 8 * 100 * 64 + KEYS * 128)
    assert s.total(report, "down_proj", "flops") == 2 * 8 * 512 * (5 * 1408 + 4 * 32)
    assert s.total(report, "experts_down", "flops") == 4 * 2 * 32 * 96 * 512


@pytest.mark.parametrize(("listed", "last"), [(None, 512), ({}, 64), ({"3": {"head_dim": 96}}, 96)])
def test_gemma4_may_list_what_differs_for_each_layer(tmp_path, listed, last):
    config = {**LLAMA, "model_type": "gemma4_text", "head_dim": 64, "per_layer_config": listed}
    report = served(tmp_path, config, forward(s.QK_NORMED))
    assert s.total(report, "o_proj", "flops") == 2 * 8 * 512 * 8 * (3 * 64 + last)


def test_llama4(tmp_path):
    config = {**LLAMA, "model_type": "llama4_text", "num_local_experts": 16, "num_experts_per_tok": 1}
    config |= {"intermediate_size_mlp": 2048, "interleave_moe_layer_step": 2, "attention_chunk_size": 100}
    local, everywhere = [GEMM, s.ROPE, NORM, NORM, s.CACHE, s.ATTENTION, GEMM], [GEMM, s.CACHE, s.ATTENTION, GEMM]
    moe = [GEMM, *DENSE, *ROUTED[1:]]
    report = served(tmp_path, config, s.blocks_in_turn(local, DENSE, local, moe, local, DENSE, everywhere, moe))
    assert gemms(report).items() >= {"down_proj": (8, 512, 2048), "shared_down_proj": (8, 512, 1408)}.items()
    assert s.total(report, "experts_down", "flops") == 2 * 2 * 8 * 1408 * 512
    assert s.total(report, "attention", "flops") == (3 * 8 * 100 + KEYS) * 8 * 64 * 4
    assert "within chunks" in s.assumptions(report, "attention")


def test_phi3(tmp_path):
    config = {**LLAMA, "model_type": "phi3", "num_key_value_heads": None, "sliding_window": 100}
    report = served(tmp_path, config, forward())
    assert gemms(report)["qkv_proj"] == (8, 3 * 512, 512)
    assert s.total(report, "attention", "flops") == 4 * 8 * 100 * 8 * 64 * 4


def test_olmo3_has_its_norms_after_the_blocks(tmp_path):
    kernels = [s.EMBEDDING, *[*s.QK_NORMED, NORM, *DENSE, NORM] * 4, NORM, GEMM]
    report = served(tmp_path, {**LLAMA, "model_type": "olmo3", "sliding_window": 100}, kernels)
    assert s.total(report, "attention", "flops") == (3 * 8 * 100 + KEYS) * 8 * 64 * 4
    assert [s.total(report, role, "calls") for role in ("output_norm", "final_norm")] == [8, 1]
    assert report.events.part[report.events.role == "output_norm"].tolist() == ["attention", "mlp"] * 4


@pytest.mark.parametrize("moe", [[GEMM, *DENSE, GEMM, *ROUTED[1:]], [*DENSE, GEMM, *ROUTED], [*DENSE, *ROUTED, GEMM]])
def test_qwen2_moe_gates_its_shared_expert(tmp_path, moe):
    config = {**LLAMA, **EXPERT_FIELDS, "model_type": "qwen2_moe", "num_experts": 16}
    report = served(tmp_path, {**config, "shared_expert_intermediate_size": 200}, forward(blocks=[moe] * 4))
    wanted = {"router": (8, 16, 512), "shared_expert_gate": (8, 1, 512), "shared_down_proj": (8, 512, 200)}
    assert gemms(report).items() >= wanted.items()


@pytest.mark.parametrize(("normed", "attention"), [(True, s.QK_NORMED), (False, s.PLAIN)])
def test_glm4_moe(tmp_path, normed, attention):
    config = {**LLAMA, **EXPERT_FIELDS, "model_type": "glm4_moe", "n_routed_experts": 16, "n_shared_experts": 1}
    config |= {"first_k_dense_replace": 1, "use_qk_norm": normed, "head_dim": 128}
    report = served(tmp_path, config, forward(attention, [DENSE, *[DENSE + ROUTED] * 3]))
    assert gemms(report).items() >= {"o_proj": (8, 512, 1024), "shared_gate_up_proj": (8, 192, 512)}.items()
    assert s.total(report, "rope", "bytes") == 4 * 2 * 8 * (2 * 10 * 64 + 64)  # half of each head, and its angles


def test_minimax_m2(tmp_path):
    report = served(tmp_path, {**s.MIXTRAL, "model_type": "minimax_m2"}, forward(s.QK_NORMED, [ROUTED] * 4))
    assert s.total(report, "experts_gate_up", "flops") == 4 * 2 * 16 * 512 * 2816


UNKNOWN = {**LLAMA, "model_type": "brand_new"}


@pytest.mark.parametrize("attention", [s.PLAIN, s.QK_NORMED])
def test_an_unknown_family_is_tried_as_a_plain_decoder(tmp_path, attention):
    report = served(tmp_path, UNKNOWN, forward(attention))
    assert gemms(report)["gate_up_proj"] == (8, 2816, 512)
    assert "'brand_new' is not known" in s.message(report, "assumed")
    assert "plain decoder" in s.assumptions(report, "down_proj")


@pytest.mark.parametrize(
    ("kernels", "cause"),
    [
        (forward(blocks=[[GEMM, "gelu_new_kernel", GEMM]] * 4), "gated"),
        (forward(blocks=[ROUTED] * 4), "do not fit"),
        (forward(blocks=[DENSE, [GEMM], DENSE, DENSE]), "not those of a plain decoder"),
    ],
)
def test_a_guess_that_the_kernels_do_not_confirm_gives_no_figures(tmp_path, kernels, cause):
    report = s.decode(tmp_path, UNKNOWN, kernels)
    assert "'brand_new' is not known" in s.message(report, "config_mismatch")
    assert cause in s.message(report, "config_mismatch")
    assert report.ops.flops.isna().all()


@pytest.mark.parametrize(
    "field", [{"v_head_dim": 32}, {"dense_intermediate_size": 4096}, {"sparse_attention_config": {"top_k": 16}}]
)
def test_a_guess_is_dropped_for_a_field_that_the_kernels_would_not_show(tmp_path, field):
    report = s.decode(tmp_path, UNKNOWN | field, forward())
    assert next(iter(field)) in s.message(report, "config_mismatch")
    assert report.ops.flops.isna().all()


def test_an_unknown_type_with_a_known_class_is_of_that_family(tmp_path):
    report = served(tmp_path, {**UNKNOWN, "architectures": ["LlamaForCausalLM"]}, forward())
    assert "plain decoder" not in s.assumptions(report, "down_proj")


def test_an_unknown_familys_window_is_not_guessed(tmp_path):
    report = served(tmp_path, {**UNKNOWN, "sliding_window": 100}, forward())
    assert "no sliding window assumed" in s.assumptions(report, "attention")
