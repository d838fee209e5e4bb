"""FlashInfer's ops as the recorder emits them, with the arguments that vLLM and SGLang pass."""

from dataclasses import replace

import pytest
from msgspec import structs

from tests.workloads.calls import bf16, call, decoding, estimates, fp8, fp32, group, i32, i64, only, op, u8
from tracelens_graph.record.injected.tracelens_recorder import registry
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.workloads.schemas import BUILT_IN

DECODE = "void flashinfer::BatchDecodeWithPagedKVCacheKernel<1>(Params)"
PREFILL = "void flashinfer::BatchPrefillWithPagedKVCacheKernel<1>(Params)"
FMHA = "fmhaSm100fKernel_QkvE4m3OBfloat16H128PagedKvCausalP16VarSeqQ8Kv128PersistentSwapsAbForGen"
MLA = "void flashinfer::mla::BatchMLAPagedAttentionKernel<1>(Params)"
UP, DOWN = "bmm_E4m3_E4m3E4m3_Fp32_t128x8x128u2_s8_TN_swiGlu", "bmm_Bfloat16_E4m3E4m3_Fp32_t128x8x128u2_s8_TN"
GEMM = "nvjet_tst_64x8_64x16_4x1_v_bz_TNT"
HND, NHD = {"kv_layout=HND": None}, {"kv_layout=NHD": None}


def launcher(name, *kernels, **arguments):
    """A tuple is opened, and `self_x` is `self.x`."""
    flat = {}
    for key, value in arguments.items():
        is_pair = type(value) is tuple
        flat |= {f"{key}.{at}": each for at, each in enumerate(value)} if is_pair else {key: value}
    names = ",".join(flat).replace("self_", "self.")
    return call(
        structs.replace(op(f"flashinfer::{name}", *flat.values()), attributes=(("argument_names", names),)), *kernels
    )


def test_every_target_has_a_row():
    ops = [target.op for target in registry.read(registry.BUILT_IN).values() if target.id.startswith("flashinfer.")]
    assert len(ops) > 40 and [name for name in ops if not BUILT_IN.of(name)] == []


@pytest.mark.parametrize(
    ("cache", "layout", "bytes_a_value"),
    [
        ((bf16(900, 8, 16, 128),) * 2, HND, 2),
        ((bf16(900, 16, 8, 128),) * 2, NHD, 2),
        ((fp8(900, 8, 16, 128),) * 2, HND, 1),
        ((u8(900, 16, 8, 128),) * 2, NHD, 1),
        ((u8(900, 8, 16, 64),) * 2, HND, 9 / 16),
        (fp8(900, 2, 8, 16, 128), HND, 1),
        ((bf16(9000, 8, 128),) * 2, NHD, 2),
    ],
    ids=["HND", "NHD", "fp8", "fp8 in bytes", "nvfp4", "one tensor", "slots"],
)
def test_decode_reads_each_cache_layout(cache, layout, bytes_a_value):
    q = bf16(4, 32, 128)
    wrapper = launcher("paged_decode", DECODE, q=q, paged_kv_cache=cache, self_window_left=-1, **layout)
    trtllm = launcher(
        "trtllm_batch_decode_with_kv_cache",
        FMHA,
        query=q,
        kv_cache=cache,
        block_tables=i32(4, 64),
        window_left=-1,
        **layout,
    )
    for made in (wrapper, trtllm):
        found = only(made, decoding(4, 1000))
        model = found.model
        assert "inferred" not in " ".join(found.assumptions)
        assert model.flops == 4 * 1000 * 32 * 128 * 4
        assert model.bytes == 4 * 1000 * 8 * 256 * bytes_a_value + 2 * 4 * 32 * 128 * 2


@pytest.mark.parametrize(
    ("pool", "left", "keys"), [((900, 16, 8), 127, 128), ((900, 16, 8), -1, 1000), ((9000, 8), -1, 64)]
)
def test_a_planned_window_counts_and_sglang_plans_none(pool, left, keys):
    cache = (bf16(*pool, 128),) * 2
    made = launcher("paged_decode", DECODE, q=bf16(4, 32, 128), paged_kv_cache=cache, self_window_left=left, **NHD)
    assert only(made, decoding(4, 1000), sliding_window=64).model.flops == 4 * keys * 32 * 128 * 4


@pytest.mark.parametrize("pool", [fp8, u8])
def test_without_the_recorder_the_dtype_is_that_of_vllms_cache_with_k_and_v_in_a_row(pool):
    own = op(
        "vllm::unified_attention_with_output", bf16(4, 32, 128), bf16(4, 8, 128), bf16(4, 8, 128), bf16(4, 32, 128)
    )
    made = call(own, DECODE, nested=[op("aten::permute", pool(900, 8, 16, 256))])
    assert only(made, decoding(4, 1000)).model.bytes == 4 * 1000 * 8 * 256 + 2 * 4 * 32 * 128 * 2


def test_a_prefill_in_two_calls_counts_each_pair_once():
    load, q = StepLoad.of(group((10, 110), (20, 50)), None), bf16(30, 8, 64)
    cache = {"paged_kv_cache": (bf16(9000, 8, 64),) * 2, "self_window_left": -1, **NHD}
    calls = {
        55 + 210: launcher("ragged_prefill", PREFILL, q=q, k=q, v=q, return_lse=True, self_causal=True),
        1000 + 600: launcher("paged_prefill", PREFILL, q=q, return_lse=True, self_causal=False, **cache),
        55 + 210 + 1600: launcher("paged_prefill", PREFILL, q=q, return_lse=False, self_causal=True, **cache),
    }
    assert [only(made, load).model.flops for made in calls.values()] == [pairs * 8 * 64 * 4 for pairs in calls]


@pytest.mark.parametrize(("keys", "pairs"), [(130, 1600), (77, None)])
def test_ragged_keys_are_the_earlier_ones_or_an_unknown_chunk(keys, pairs):
    tensors = {"query": bf16(30, 8, 192), "key": bf16(keys, 8, 192), "value": bf16(keys, 8, 128)}
    made = launcher("trtllm_ragged_attention_deepseek", FMHA, **tensors, window_left=-1, is_causal=False)
    found = only(made, StepLoad.of(group((10, 110), (20, 50)), None))
    assert found.model.flops == pairs * 8 * 2 * (192 + 128) if pairs else "a chunk" in found.missing


def test_mla():
    parts = {"q_nope": bf16(4, 16, 512), "q_pe": bf16(4, 16, 64)}
    wrapper = launcher("paged_mla", MLA, **parts, ckv_cache=fp8(9000, 1, 512), kpe_cache=fp8(9000, 1, 64))
    whole = {"query": bf16(4, 1, 16, 576), "kv_cache": fp8(200, 1, 64, 576), "kv_lora_rank": 512}
    for made in (wrapper, launcher("trtllm_batch_decode_with_kv_cache_mla", MLA, **whole)):
        model = only(made, decoding(4, 1000)).model
        assert (model.flops, model.bytes) == (4000 * 16 * 2 * (576 + 512), 4000 * 576 + 4 * 16 * (576 + 512) * 2)
    sparse = launcher(
        "trtllm_batch_decode_with_kv_cache_mla", MLA, **whole, block_tables=i32(4, 1, 256), sparse_mla_top_k=256
    )
    assert only(sparse, decoding(4, 1000)).model.flops == 4 * 256 * 16 * 2 * (576 + 512)


# One token goes to 2 of 16 experts, with a hidden size of 256 and an intermediate one of 128.
WEIGHTS = 3 * 256 * 128
STATED = {"num_experts": 16, "top_k": 2, "intermediate_size": 128}
IDS = {"token_selected_experts": i32(1, 2)}


@pytest.mark.parametrize(
    ("name", "arguments", "expert_bytes", "precision"),
    [
        (
            "trtllm_bf16_moe",
            {"hidden_states": bf16(1, 256), "gemm1_weights": bf16(16, 4, 256, 64)},
            2 * WEIGHTS,
            "bf16",
        ),
        (
            "trtllm_fp8_block_scale_routed_moe",
            {"hidden_states": fp8(1, 256), "gemm1_weights": fp8(16, 256, 256), "gemm1_weights_scale": fp32(16, 2, 2)},
            WEIGHTS + 16,
            "fp8",
        ),
        (
            "trtllm_fp4_block_scale_moe",
            {"hidden_states": u8(1, 128), "gemm1_weights": u8(16, 256, 128), "gemm1_weights_scale": fp8(16, 256, 16)},
            WEIGHTS / 2 + 256 * 16,
            "fp4",
        ),
        (
            "trtllm_fp4_block_scale_moe",
            {"hidden_states": fp8(1, 256), "gemm1_weights": u8(16, 256, 128)},
            WEIGHTS / 2,
            "fp8",
        ),
        (
            "cutlass_fused_moe",
            {"input": bf16(1, 256), "fc1_expert_weights": bf16(16, 256, 256), "fc2_expert_weights": bf16(16, 256, 128)},
            2 * WEIGHTS,
            "bf16",
        ),
        (
            "cutlass_fused_moe",
            {"input": u8(1, 128), "fc1_expert_weights": i64(16, 256, 16), "fc2_expert_weights": i64(16, 256, 8)},
            WEIGHTS * 9 / 16,
            "fp4",
        ),
        (
            "cutlass_fused_moe",
            {
                "input": bf16(1, 256),
                "fc1_expert_weights": u8(16, 256, 128),
                "fc2_expert_weights": u8(16, 256, 64),
                "use_w4_group_scaling": True,
            },
            WEIGHTS * 17 / 32,
            "bf16",
        ),
    ],
)
def test_experts(name, arguments, expert_bytes, precision):
    made = launcher(name, UP, DOWN, **arguments, **(IDS if "cutlass" in name else STATED))
    models = [estimate.model for _, estimate in estimates(made)]
    assert sum(model.flops for model in models) == 2 * 2 * WEIGHTS
    assert {model.precision for model in models} == {precision}
    without_weights = [replace(model, counted_experts=0) for model in models]
    weights = sum(model.bytes for model in models) - sum(model.bytes for model in without_weights)
    assert weights == pytest.approx(2 * expert_bytes)


def test_experts_of_one_rank_among_four():
    made = launcher("trtllm_bf16_moe", UP, DOWN, hidden_states=bf16(8, 256), gemm1_weights=bf16(4, 256, 256), **STATED)
    assert sum(estimate.model.flops for _, estimate in estimates(made)) == 2 * (8 * 2 / 4) * WEIGHTS


SCALES = 128 * 32 + 256 * 32
ROWS = 8 * 512


@pytest.mark.parametrize(
    ("name", "kernel", "arguments", "moved"),
    [
        ("mm_bf16", GEMM, {"a": bf16(8, 512), "b": bf16(512, 256)}, 2 * (ROWS + 512 * 256 + 8 * 256)),
        (
            "mm_fp4",
            GEMM,
            {"a": u8(8, 256), "b": u8(256, 256), "a_descale": fp8(128, 32), "b_descale": fp8(32, 256), "out_dtype": 15},
            (ROWS + 512 * 256) / 2 + SCALES + 2 * 8 * 256,
        ),
        (
            "bmm_fp8",
            GEMM,
            {"A": fp8(1, 8, 512), "B": fp8(1, 512, 256), "A_scale": fp32(1), "B_scale": fp32(1), "dtype": 15},
            ROWS + 512 * 256 + 8 + 2 * 8 * 256,
        ),
        (
            "tinygemm_bf16",
            GEMM,
            {"input": bf16(8, 512), "weight": bf16(32, 512), "out": bf16(8, 32)},
            2 * (40 * 512 + 256),
        ),
        ("rmsnorm", "RMSNormKernel", {"input": bf16(8, 512), "weight": bf16(512), "out": None}, 2 * (2 * ROWS + 512)),
        (
            "fused_add_rmsnorm",
            "FusedAddRMSNormKernel",
            {"input": bf16(8, 512), "residual": bf16(8, 512), "weight": bf16(512)},
            2 * (4 * ROWS + 512),
        ),
        ("silu_and_mul", "act_and_mul_kernel", {"input": bf16(8, 512), "out": None}, 3 * ROWS),
        ("fp4_quantize", "quantize_with_block_size", {"input": bf16(8, 512), "sf_vec_size": 16}, ROWS * (2 + 9 / 16)),
        ("mxfp8_quantize", "quantize_with_block_size", {"input": bf16(8, 512)}, ROWS * (2 + 33 / 32)),
        (
            "apply_rope_with_cos_sin_cache_inplace",
            "BatchQKApplyRotaryPosIdsCosSinCacheKernel",
            {
                "positions": i64(8),
                "query": bf16(8, 512),
                "key": bf16(8, 128),
                "head_size": 128,
                "table": fp32(4096, 128),
            },
            2 * 2 * 8 * 640 + 8 * 128 * 4,
        ),
        (
            "mla_rope_quantize_fp8",
            "RopeQuantizeKernel",
            {
                "q_rope": bf16(8, 16, 64),
                "k_rope": bf16(8, 64),
                "q_nope": bf16(8, 16, 512),
                "k_nope": bf16(8, 512),
                "cos_sin_cache": fp32(4096, 64),
                "pos_ids": i32(8),
            },
            3 * 8 * 17 * 576 + 8 * 64 * 4,
        ),
        ("softmax", "OnlineSoftmaxFusedKernel", {"logits": fp32(8, 512)}, 8 * ROWS),
        (
            "top_p_sampling_from_probs",
            "TopPSamplingFromProbKernel",
            {"probs": fp32(8, 512), "top_p": fp32(8)},
            4 * ROWS + 64,
        ),
        ("merge_state", "MergeStateKernel", {"v_a": bf16(8, 4, 128), "s_a": fp32(8, 4)}, 3 * (2 * ROWS + 128)),
    ],
)
def test_bytes_of_products_and_passes_over_rows(name, kernel, arguments, moved):
    found = only(launcher(name, kernel, **arguments))
    assert found.model.bytes == moved and "inferred" not in " ".join(found.assumptions)
