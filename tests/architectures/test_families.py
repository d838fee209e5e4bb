"""Each family's kernels in the order of its servers. Sizes are worked out from the configs in `servers`."""

import pytest

from tests.architectures import servers as s
from tests.architectures.servers import ACT, ATTENTION, EXPERTS, GEMM, MLA, NORM, ROPE, TOP_K, decode, forward, gemms

HEAD = {"lm_head": (8, 10000, 512)}
MLP = {"gate_up_proj": (8, 2816, 512), "down_proj": (8, 512, 1408)}
LLAMA_ATTENTION = {"qkv_proj": (8, (8 + 2 + 2) * 64, 512), "o_proj": (8, 512, 8 * 64)}
QWEN3_ATTENTION = {"qkv_proj": (8, (8 + 2 + 2) * 128, 512), "o_proj": (8, 512, 8 * 128)}
SHARED = {"router": (8, 16, 512), "shared_gate_up_proj": (8, 2 * 2 * 160, 512), "shared_down_proj": (8, 512, 2 * 160)}
DETAILED = s.DETAILED


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2"])
def test_dense_models(tmp_path, family):
    report = decode(tmp_path, {**s.LLAMA, "model_type": family}, forward())
    assert gemms(report) == LLAMA_ATTENTION | MLP | HEAD
    assert set(report.events.shape_provenance) == {"model_config"}
    assert report.events.role.tolist()[:11] == [
        *("embedding", "input_norm", "qkv_proj", "rope", "kv_cache_write", "attention", "o_proj"),
        *("post_attention_norm", "gate_up_proj", "activation", "down_proj"),
    ]
    bias = 768 * (family == "qwen2")
    assert s.total(report, "qkv_proj", "bytes") == 4 * 2 * (8 * 512 + 512 * 768 + 8 * 768 + bias)


def test_with_only_a_stock_annotation_all_but_attention_has_a_roofline(tmp_path):
    report = decode(tmp_path, s.QWEN3, forward(s.QK_NORMED))
    assert gemms(report) == QWEN3_ATTENTION | MLP | HEAD
    lacking = report.ops[report.ops.roofline_time_us.isna()]
    assert lacking.role.tolist() == ["attention"]
    assert "--context-length" in lacking.why_no_roofline.iloc[0]
    assert s.total(report, "down_proj", "roofline_time_us") == pytest.approx(4 * 2e-6 * (8 * 1408 + 1408 * 512 + 4096))


def test_context_length_gives_attention_its_roofline(tmp_path):
    report = decode(tmp_path, s.QWEN3, forward(s.QK_NORMED), requests=7, context_length=1000)
    assert s.total(report, "attention", "flops") == 4 * 7 * 1000 * 8 * 128 * 4  # the real requests, not the padded 8
    assert s.total(report, "attention", "bytes") == 4 * 2 * (7 * 1000 * 2 * 2 * 128 + 2 * 7 * 8 * 128)
    assert "context_length" in s.assumptions(report, "attention")


def test_a_kernel_without_a_role_does_not_ask_for_the_config_again(tmp_path):
    ops = decode(tmp_path, s.LLAMA, [*forward(), "my_own_kernel"]).ops
    reason = ops.why_no_roofline[ops.kernel == "my_own_kernel"].item()
    assert "--capture" in reason
    assert "--model-config" not in reason


def test_separate_projections(tmp_path):
    kernels = forward([GEMM, GEMM, GEMM, ROPE, ATTENTION, GEMM], [[GEMM, ACT, GEMM, GEMM]] * 4)
    assert gemms(decode(tmp_path, s.LLAMA, kernels)) == HEAD | {
        **dict.fromkeys(("q_proj", "o_proj"), (8, 512, 512)),
        **dict.fromkeys(("k_proj", "v_proj"), (8, 128, 512)),
        **dict.fromkeys(("gate_proj", "up_proj"), (8, 1408, 512)),
        "down_proj": (8, 512, 1408),
    }


def test_a_split_k_helper_shares_its_gemms_call(tmp_path):
    report = decode(tmp_path, s.LLAMA, forward([*s.PLAIN, s.SPLIT_K]))
    assert gemms(report) == LLAMA_ATTENTION | MLP | HEAD
    assert [s.total(report, "o_proj", name) for name in ("calls", "launches", "flops")] == [4, 8, 4 * 2 * 8 * 512 * 512]


def test_norms_that_are_fused_into_other_kernels(tmp_path):
    attention = [GEMM, "fused_qk_norm_rope_kernel", ATTENTION, GEMM]
    kernels = s.renamed(forward(attention), s.ADD_NORM, "triton_red_fused_2")
    assert gemms(decode(tmp_path, s.QWEN3, kernels)) == QWEN3_ATTENTION | MLP | HEAD


def test_mixtral(tmp_path):
    report = decode(tmp_path, s.MIXTRAL, forward(blocks=[s.ROUTED] * 4))
    assert gemms(report) == LLAMA_ATTENTION | HEAD | {"router": (8, 8, 512)}
    assert s.total(report, "experts_gate_up", "flops") == 4 * 2 * (8 * 2) * 512 * 2816
    activations, expert = 2 * 16 * (1408 + 512), 2 * 1408 * 512
    read = {"bytes_min": 2, "bytes": 8 * (1 - 0.75**8), "bytes_max": 8}
    for column, experts in read.items():
        assert s.total(report, "experts_down", column) == pytest.approx(4 * (experts * expert + activations))


def test_qwen3_moe_with_a_dense_layer_and_one_kernel_for_the_experts(tmp_path):
    fused = [GEMM, TOP_K, "fmoe_bf16_g1u1"]
    kernels = forward(s.QK_NORMED, [fused, fused, s.DENSE, fused])
    report = decode(tmp_path, {**s.QWEN3_MOE, "mlp_only_layers": [2]}, kernels)
    assert gemms(report) == QWEN3_ATTENTION | MLP | HEAD | {"router": (8, 16, 512)}
    assert s.total(report, "experts", "flops") == 3 * 2 * (8 * 4) * 3 * 512 * 96


def test_gpt_oss_has_packed_experts_and_a_window_in_every_other_layer(tmp_path):
    report = s.serve(tmp_path, s.GPT_OSS, (DETAILED, forward(blocks=[[GEMM, TOP_K, EXPERTS, EXPERTS]] * 4)))
    assert gemms(report) == HEAD | {"qkv_proj": (8, 384, 512), "o_proj": (8, 512, 256), "router": (8, 8, 512)}
    assert s.total(report, "attention", "flops") == 2 * 8 * (128 + 1000) * 8 * 32 * 4
    weights = 8 * 1408 * 512 * (1 / 2 + 1 / 32)
    assert s.total(report, "experts_down", "bytes_max") == 4 * (weights + 2 * 16 * (1408 + 512))
    assert s.total(report, "o_proj", "bytes") == 4 * 2 * (8 * 256 + 256 * 512 + 8 * 512 + 512)


@pytest.mark.parametrize(
    ("fields", "windowed"),
    [
        ({"model_type": "mistral"}, 4),
        ({"model_type": "mistral", "sliding_window": None}, 0),
        ({"model_type": "qwen2", "use_sliding_window": False, "max_window_layers": 1}, 0),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 1}, 3),
        ({"model_type": "mistral", "layer_types": ["Sliding_Attention", *["full_attention"] * 3]}, 1),
    ],
)
def test_sliding_windows(tmp_path, fields, windowed):
    report = s.serve(tmp_path, {**s.LLAMA, "sliding_window": 100, **fields}, (DETAILED, forward()))
    assert s.total(report, "attention", "flops") == 8 * (windowed * 100 + (4 - windowed) * 1000) * 8 * 64 * 4


@pytest.mark.parametrize("moe", [s.DENSE + s.ROUTED, s.ROUTED + s.DENSE, [GEMM, *s.DENSE, *s.ROUTED[1:]]])
def test_deepseek_v3_wherever_its_shared_experts_run(tmp_path, moe):
    report = s.serve(tmp_path, s.DEEPSEEK, (DETAILED, forward(s.ABSORBED, [s.DENSE, moe, moe, moe])))
    assert gemms(report) == MLP | SHARED | HEAD | {
        "qkv_a_proj": (8, 192 + 128 + 32, 512),
        "q_b_proj": (8, 8 * (64 + 32), 192),
        "k_absorb": (8, 128, 64),
        "v_absorb": (8, 48, 128),
        "o_proj": (8, 512, 8 * 48),
    }
    assert s.total(report, "k_absorb", "flops") == 4 * 8 * 2 * 8 * 128 * 64
    assert s.total(report, "attention", "flops") == 4 * 2 * 8000 * 8 * ((128 + 32) + 128)
    assert s.total(report, "experts_down", "flops") == 3 * 2 * (8 * 4) * 160 * 512


def test_shared_experts_without_gemms_run_among_the_routed_ones(tmp_path):
    report = decode(tmp_path, s.DEEPSEEK, forward(s.ABSORBED, [s.DENSE, *[s.ROUTED] * 3]))
    assert s.total(report, "experts_down", "flops") == 3 * 2 * 8 * (4 + 2) * 160 * 512
    assert "shared experts" in s.assumptions(report, "experts_down")


def test_deepseek_prefill_expands_its_latents(tmp_path):
    attention = [GEMM, NORM, GEMM, NORM, GEMM, ROPE, "flash_fwd_kernel", GEMM]
    kernels = forward(attention, [s.DENSE, *[s.DENSE + s.ROUTED] * 3])
    report = s.serve(tmp_path, s.DEEPSEEK, ("step[EXTEND bs=1 toks=50]", *map(s.Eager, kernels)), context_length=50)
    assert gemms(report)["kv_b_proj"] == (50, 8 * (64 + 48), 128)
    assert gemms(report)["lm_head"] == (1, 10000, 512)
    assert s.total(report, "attention", "flops") == 4 * 2 * (50 * 51 / 2) * 8 * (96 + 48)


@pytest.mark.parametrize(
    ("step", "times", "roles"),
    [
        ("step[DECODE bs=8]", (20, 20), ["q_proj", "kv_a_proj"]),
        (DETAILED, (10, 20), ["kv_a_proj", "q_proj"]),
        (DETAILED, (20, 10), ["q_proj", "kv_a_proj"]),
        (DETAILED, (20, 20), ["", ""]),
    ],
)
def test_the_order_of_deepseek_v2_lites_first_projections_depends_on_the_server(tmp_path, step, times, roles):
    attention = [(GEMM, times[0]), (GEMM, times[1]), NORM, GEMM, MLA, GEMM, GEMM]
    config = {**s.DEEPSEEK, "model_type": "deepseek_v2", "q_lora_rank": None}
    report = s.serve(tmp_path, config, (step, forward(attention, [s.DENSE, *[s.DENSE + s.ROUTED] * 3])))
    assert report.events.role.fillna("").tolist()[2:4] == roles
    sizes = {"q_proj": (8, 8 * 96, 512), "kv_a_proj": (8, 128 + 32, 512), "": None}
    assert [gemms(report).get(role) for role in roles] == [sizes[role] for role in roles]
    assert ("slower" in s.assumptions(report, "q_proj")) == (times[0] != times[1])


def test_graphs_with_the_same_kernels_may_run_their_projections_in_different_orders(tmp_path):
    def graph(first_us, second_us, blocks):
        products = [(GEMM, us, {"grid": [blocks, 1, 1]}) for us in (first_us, second_us)]
        return forward([*products, NORM, GEMM, MLA, GEMM, GEMM], [s.DENSE, *[s.DENSE + s.ROUTED] * 3])

    config = {**s.DEEPSEEK, "model_type": "deepseek_v2", "q_lora_rank": None}
    events = s.serve(tmp_path, config, (DETAILED, graph(10, 20, 1)), (DETAILED, graph(20, 10, 2))).events
    orders = [step.role.tolist()[2:4] for _, step in events.groupby("step")]
    assert orders == [["kv_a_proj", "q_proj"], ["q_proj", "kv_a_proj"]]
