"""Each serving op gets its FLOPs and bytes under its own name, and under a new one with shuffled arguments."""

import random
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from tests.workloads.calls import bf16, call, decoding, e8m0, estimates, fp4, fp8, fp32, group, i8, i32, i64, op, u8
from tracelens_graph.base.lockstep import map_in_lockstep
from tracelens_graph.servers.step_load import StepLoad

M, N, K = 48, 3072, 2048
T, H, W, E, TOP = 32, 2048, 768, 64, 4  # W is an expert's width
B, HEADS, KV, D, LENGTH, POOL = 8, 32, 8, 128, 1000, 50_000
DECODE = decoding(B, LENGTH)
PREFILL = StepLoad("prefill", 2, 500, prefill=group((200, 200), (300, 300)))
NONE = None


class Case(NamedTuple):
    category: str
    flops: float | None  # None where the count is a convention
    bytes: float
    op: object
    kernels: tuple
    load: StepLoad = DECODE
    precision: str | None = None


def gemm(size, own, kernel="gemm_kernel", precision="fp8"):
    return Case("GEMM", 2 * M * N * K, size + 2 * M * N, own, (kernel,), precision=precision)


ACTIVE = E * (1 - (1 - TOP / E) ** T)
EXPERT, ROWS = H * W, T * TOP
SORTED = (i32(ROWS + E * 32 - TOP), fp32(ROWS + E * 32 - TOP), i32(68), i32(2))
UP, DOWN, IDS = (E, 2 * W, H), (E, H, W), (fp32(T, TOP), i32(T, TOP))
TWO_KERNELS = ("fused_moe_kernel", "fused_moe_kernel")
UNFUSED_TRAFFIC = 2 * (T * H + ROWS * (3 * W + H))
BLOCK_SCALES = (fp32(E, 2 * W // 128, H // 128), fp32(E, H // 128, W // 128))


def decode_attention(own, kernel, kv_size=2):
    size = 2 * 2 * B * HEADS * D + B * LENGTH * KV * 2 * D * kv_size
    return Case("SDPA_fwd", 4 * HEADS * B * LENGTH * D, size, own, (kernel,), precision="bf16")


def prefill_attention(own):
    pairs = 200 * 201 // 2 + 300 * 301 // 2
    return Case("SDPA_fwd", 4 * HEADS * pairs * D, 4 * 500 * D * (HEADS + KV), own, ("flash_fwd_kernel",), PREFILL)


def mla(own, kernel="mla_decode_kernel", kv_size=2):
    size = 2 * B * 16 * (576 + 512) + B * LENGTH * 576 * kv_size
    return Case("MLA", 2 * 16 * B * LENGTH * (576 + 512), size, own, (kernel,))


def streaming(category, size, own, kernel):
    return Case(category, None, size, own, (kernel,))


X, WEIGHT, Q, NEW = bf16(T, H), bf16(H), bf16(B, HEADS, D), bf16(B, KV, D)
PAGES, TABLE, OFFSETS = bf16(POOL, 16, KV, D), i32(B, 256), i32(B + 1)
PACKED = (bf16(500, HEADS, D), bf16(500, KV, D), bf16(500, KV, D))
LATENT_Q, LATENT_OUT, LATENTS = bf16(B, 16, 576), bf16(B, 16, 512), bf16(POOL, 1, 1, 576)
FP8_SCALES = M * K + N * K + 4 * (M * 16 + 24 * 16)
ROW_SCALES = M * K + N * K + 4 * (M + N)

# fmt: off
CASES = [
    gemm(2 * (M * K + N * K + N), op("vllm::rocm_unquantized_gemm", bf16(M, K), bf16(N, K), bf16(N)), precision="bf16"),
    gemm(2 * (M * K + N * K), op("_rocm_C::wvSplitK", bf16(N, K), bf16(M, K), 304), "wvSplitK_hf_sml_", "bf16"),
    gemm(FP8_SCALES, op("aiter::gemm_a8w8_blockscale", fp8(M, K), fp8(N, K), fp32(M, 16), fp32(24, 16))),
    gemm(FP8_SCALES, op("aiter::gemm_a8w8_blockscale_ck", fp8(M, K), fp8(N, K), fp32(M, 16), fp32(24, 16), bf16(M, N))),
    gemm(FP8_SCALES, op("vllm::fp8_gemm_nt_op", fp8(M, K), fp32(M, 16), fp8(N, K), fp32(24, 16), bf16(M, N))),
    gemm(ROW_SCALES + 2 * N,
         op("_C::cutlass_scaled_mm", bf16(M, N), fp8(M, K), fp8(K, N), fp32(M, 1), fp32(1, N), bf16(N))),
    gemm(ROW_SCALES, op("sgl_kernel::int8_scaled_mm", i8(M, K), i8(K, N), fp32(M, 1), fp32(N), 15), precision="int8"),
    gemm(M * K + N * K + 8, op("aten::_scaled_mm", fp8(M, K), fp8(K, N), fp32(), fp32(), NONE, NONE, 15)),
    gemm((M + N) * K * (1 / 2 + 1 / 32),
         op("aiter::gemm_a4w4", fp4(M, K // 2), fp4(N, K // 2), e8m0(M, K // 32), e8m0(N, K // 32), bf16(M, N)),
         precision="fp4"),
    gemm((M + N) * K / 2 + (128 + N) * K / 16 + 4,
         op("_C::cutlass_scaled_fp4_mm", bf16(M, N), u8(M, K // 2), u8(N, K // 2), fp8(128, K // 16), fp8(N, K // 16),
            fp32()), precision="fp4"),
    gemm(2 * M * K + N * K / 2 + 2 * 16 * N,
         op("_C::gptq_marlin_gemm", bf16(M, K), NONE, i32(K // 16, 2 * N), NONE, bf16(16, N), NONE, i32(0), i32(132),
            M, N, K), "Marlin", "bf16"),
    gemm(2 * M * K + N * K / 2 + 2 * 16 * N + 16 * N / 2,
         op("_C::awq_gemm", bf16(M, K), i32(K, N // 8), bf16(16, N), i32(16, N // 8), 8), precision="bf16"),

    Case("MoE_unfused", 6 * ROWS * EXPERT, ACTIVE * 6 * EXPERT + UNFUSED_TRAFFIC,
         op("vllm::fused_experts", X, bf16(*UP), bf16(*DOWN), *IDS), TWO_KERNELS),
    Case("MoE_unfused", 6 * ROWS * EXPERT / 4, ACTIVE / 4 * 6 * EXPERT + 2 * (T * H + ROWS / 4 * (3 * W + H)),
         op("aiter::fused_moe_", X, bf16(16, 2 * W, H), bf16(16, H, W), *IDS, i32(E + 1)), TWO_KERNELS),
    Case("MoE_unfused", 6 * ROWS * EXPERT, ACTIVE * 3 * EXPERT * (1 / 2 + 1 / 32) + UNFUSED_TRAFFIC,
         op("vllm::rocm_aiter_fused_moe", X, u8(E, 2 * W, H // 2), u8(E, H, W // 2), *IDS, NONE, 0, 3, False,
            u8(E, 2 * W, H // 32), u8(E, H, W // 32)), TWO_KERNELS, precision="bf16"),
    Case("MoE_fused", 6 * ROWS * EXPERT, ACTIVE * 3 * EXPERT * (1 + 4 / 128**2) + 3 * T * H,
         op("aiter::fmoe_fp8_blockscale_g1u1", X, fp8(T, H), fp8(*UP), fp8(*DOWN), *SORTED, TOP, fp32(T, 16),
            *BLOCK_SCALES, NONE, 128, 128), ("fmoe_fp8_blockscale_g1u1_subGU_256",), precision="fp8"),
    Case("MoE_unfused", 4 * ROWS * EXPERT, ACTIVE * 2 * EXPERT + T * H + 2 * ROWS * W,
         op("aiter::ck_moe_stage1", fp8(T, H), fp8(*UP), fp8(*DOWN), *SORTED[::2], i32(2), bf16(T, TOP, W), TOP),
         ("kernel_moe_gemm",)),
    Case("MoE_unfused", 2 * ROWS * EXPERT, ACTIVE * EXPERT + ROWS * W + 2 * T * H,
         op("aiter::ck_moe_stage2", fp8(T, TOP, W), fp8(*UP), fp8(*DOWN), *SORTED[::2], i32(2), X, TOP),
         ("kernel_moe_gemm",)),
    Case("MoE_unfused", 2 * ROWS * EXPERT, ACTIVE * 2 * EXPERT + 2 * ROWS * (W + H),
         op("aiter::moe_cktile2stages_gemm2_ck", bf16(T, TOP, W), bf16(*DOWN), X, *SORTED[::2], i32(2), TOP, 0, 0),
         ("MoeFlatmmKernel",)),
    Case("MoE_unfused", 4 * ROWS * EXPERT, ACTIVE * (EXPERT + 2 * 16 * 2 * W) + 2 * ROWS * (H + 2 * W),
         op("_moe_C::moe_wna16_marlin_gemm", X, bf16(ROWS, 2 * W), i32(E, H // 16, 4 * W), NONE, bf16(E, 16, 2 * W),
            i32(528), i32(1088), i32(68), i32(1), fp32(T, TOP), 16, TOP, False, T, 2 * W, H),
               ("marlin_moe_wna16::Marlin",)),

    decode_attention(op("vllm::unified_attention_with_output", Q, NEW, NEW, Q), "kernel_unified_attention_3d"),
    decode_attention(op("sglang_profiler::attention_paged_attention_ragged_7", Q, u8(10**10), Q, bf16(POOL, 1, KV, D),
                        bf16(POOL, 1, KV, D), OFFSETS, i32(10**6), i32(4096)), "paged_attention_ll4mi_QKV_kernel"),
    decode_attention(op("_vllm_fa2_C::varlen_fwd", Q, PAGES, PAGES, Q, OFFSETS, OFFSETS, i32(B), NONE, TABLE, NONE,
                        1, 4096, 0.0, 0.1, False, True, -1, -1), "flash_fwd_splitkv_kernel"),
    decode_attention(op("_vllm_fa3_C::fwd", Q, fp8(POOL, 16, KV, D), fp8(POOL, 16, KV, D), NONE, NONE, NONE, Q, OFFSETS,
                        NONE, NONE, NONE, i32(B), 1, 4096, TABLE, *[NONE] * 9, True, -1, -1), "FlashAttnFwdSm90", 1),
    decode_attention(op("_rocm_C::paged_attention", Q, fp32(B, HEADS, 16), fp32(B, HEADS, 16), bf16(B, HEADS, 16, D), Q,
                        bf16(POOL, KV, D // 8, 16, 8), bf16(POOL, KV, D, 16), KV, 0.1, TABLE, i32(B)),
                     "paged_attention_ll4mi_QKV_kernel"),
    prefill_attention(op("aiter::mha_varlen_fwd", *PACKED, i32(3), i32(3), 300, 300, 0, 0.0, 0.1, 0.0, False, True,
              -1)),
    prefill_attention(op("aiter::mha_batch_prefill", PACKED[0], bf16(POOL, KV, D), bf16(POOL, KV, D), i32(3), i32(3),
                         i32(756), 300, 300, 0.0, 0.1, 0.0, False, True, -1, -1)),

    mla(op("vllm::rocm_aiter_mla_decode_fwd", LATENT_Q, LATENTS, LATENT_OUT, OFFSETS, 1, OFFSETS, i32(POOL), i32(B))),
    mla(op("aiter::mla_decode_stage1_asm_fwd", LATENT_Q, LATENTS, OFFSETS, OFFSETS, i32(POOL), i32(B), OFFSETS, NONE,
           NONE, NONE, 1, 1, 1, 0.1, fp32(B, 4, 16, 512), fp32(B, 4, 16, 1), LATENT_OUT)),
    mla(op("sgl_kernel::fwd_kvcache_mla", bf16(B, 1, 16, 576), bf16(POOL, 64, 1, 576), 512, i32(B), TABLE, 0.1, True)),
    mla(op("sgl_kernel::fwd_kvcache_mla", bf16(B, 1, 16, 576), fp8(POOL, 64, 1, 576), NONE, 512, i32(B), TABLE),
              kv_size=1),
    mla(op("sgl_kernel::cutlass_mla_decode", LATENT_OUT, LATENT_OUT, bf16(B, 16, 64), bf16(POOL, 128, 576), i32(B),
              TABLE,
           u8(10**8))),
    mla(op("_C::sm100_cutlass_mla_decode", LATENT_OUT, fp32(B, 16), LATENT_OUT, bf16(B, 16, 64), bf16(POOL, 128, 576),
           i32(B), TABLE, u8(10**8))),
    mla(op("batch_mla_attention_sm90::run", u8(10**8), u8(10**6), i64(18), LATENT_OUT, bf16(B, 16, 64),
           bf16(POOL, 1, 512), bf16(POOL, 1, 64), i32(10**6), LATENT_OUT, NONE, 0, 16, 1)),
    mla(op("sgl_kernel::fwd", bf16(B, 16, 64), bf16(POOL, 1, 1, 64), bf16(POOL, 1, 1, 512), NONE, NONE, LATENT_OUT,
              NONE,
           OFFSETS, NONE, NONE, NONE, i32(B), 1, NONE, i32(B, 4096), *[NONE] * 9, True, -1, -1), "FlashAttnFwdSm90"),
    mla(op("vllm::unified_mla_attention_with_output", bf16(B, 16, 192), bf16(B, 512), bf16(B, 1, 64), bf16(B, 2048))),

    streaming("RMSNorm", 4 * T * H + 2 * H, op("_C::rms_norm", X, X, WEIGHT, 1e-6), "rms_norm_kernel"),
    streaming("RMSNorm", 4 * T * H + 2 * H, op("aiter::rms_norm", X, WEIGHT, 1e-6), "Rmsnorm2dFwd"),
    streaming("RMSNorm", 4 * T * H + 2 * H, op("aiter::rmsnorm", X, X, WEIGHT, 1e-6),
              "add_rmsnorm_quant_kernel<bf16, bf16, 256, 16, false, false, true>"),
    streaming("RMSNorm", 8 * T * H + 2 * H, op("_C::fused_add_rms_norm", X, X, WEIGHT, 1e-6), "FusedAddRMSNormKernel"),
    streaming("RMSNorm", 8 * T * H + 2 * H, op("aiter::add_rmsnorm", X, X, X, X, WEIGHT, 1e-6), "rmsnorm_kernel"),
    streaming("RMSNorm", 3 * T * H + 2 * H + 4 * T, op("aiter::rmsnorm_quant", fp8(T, H), X, fp32(T, 1), WEIGHT),
              "add_rmsnorm_quant_kernel"),
    streaming("RMSNorm", 7 * T * H + 2 * H + 4 * T,
              op("aiter::add_rmsnorm_quant", fp8(T, H), X, X, X, fp32(T, 1), WEIGHT), "add_rmsnorm_quant_kernel"),
    streaming("RMSNorm", 7 * T * H + 2 * H + 4 * T * 16,
              op("_C::rms_norm_per_block_quant", fp8(T, H), X, WEIGHT, fp32(T, 16), 1e-6, NONE, X, 128),
              "rms_norm_per_block_quant_kernel"),
    streaming("RMSNorm", 3 * T * H + 2 * H + 4 * T * 16, op("vllm::rocm_aiter_rmsnorm_fp8_group_quant", X, WEIGHT,
              1e-6, 128),
              "_fused_rms_fp8_group_quant_kernel"),
    streaming("RMSNorm", 7 * T * H + 2 * H + 4 * T * 16,
              op("vllm::rocm_aiter_rmsnorm_with_add_fp8_group_quant", X, X, WEIGHT, 1e-6, 128),
              "_fused_rms_fp8_group_quant_kernel"),
    streaming("GroupQuant", 3 * T * H + 4 * T * 16,
              op("sgl_kernel::sgl_per_token_group_quant_8bit_v2", X, fp8(T, H), fp32(T, 16), 128),
                 "group_quant_kernel"),
    streaming("GroupQuant", 3 * T * H + 4 * T * 16,
              op("aiter::dynamic_per_token_scaled_quant", fp8(T, H), bf16(T * 16, 128), fp32(T, 16)), "quant_kernel"),
    streaming("GroupQuant", 3 * T * H + 4 * T * 16, op("vllm::rocm_aiter_group_fp8_quant", X, 128), "quant_kernel"),
    streaming("GroupQuant", 3 * T * H + 4, op("_C::static_scaled_fp8_quant", fp8(T, H), X, fp32()), "fp8_quant_kernel"),
    streaming("GroupQuant", 2.5 * T * H + 4 * 128 * 32 + 4,
              op("_C::scaled_fp4_quant", u8(T, H // 2), X, i32(128, 32), fp32()), "cvt_fp16_to_fp4"),
    streaming("RoPE", 4 * T * (4096 + 512) + 2 * T * 64,
              op("_C::rotary_embedding", i64(T), bf16(T, 4096), bf16(T, 512), 64, bf16(131072, 64), True),
                 "rotary_kernel"),
    streaming("RoPE", 4 * T * 33 * 64 + 4 * T * 64,
              op("sgl_kernel::apply_rope_pos_ids_cos_sin_cache", *[bf16(T, 32, 64), bf16(T, 1, 64)] * 2, fp32(163840,
                 64),
                 i64(T), True), "BatchQKApplyRotary"),
    streaming("KVCache", 3 * B * 2 * KV * D,
              op("_C_cache_ops::reshape_and_cache_flash", NEW, NEW, u8(POOL, 16, KV, D), u8(POOL, 16, KV, D), i64(B),
                 NONE,
                 fp32(), fp32()), "reshape_and_cache_flash_kernel"),
    streaming("KVCache", 4 * T * 576,
              op("_C_cache_ops::concat_and_cache_mla", bf16(T, 512), bf16(T, 64), bf16(POOL, 16, 576), i64(T), NONE,
                 fp32()),
              "concat_and_cache_mla_kernel"),
    streaming("elementwise", 6 * T * H, op("_C::silu_and_mul", X, bf16(T, 2 * H)), "act_and_mul_kernel"),
    streaming("MoE_aux", 2 * T * H * (TOP + 1), op("_moe_C::moe_sum", bf16(T, TOP, H), X), "moe_sum_kernel"),
]
# fmt: on
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.op.name)


def check(case, own):
    [(category, estimate)] = estimates(call(own, *case.kernels), case.load)
    assert estimate.model, estimate.missing
    assert category == case.category
    assert estimate.model.bytes == pytest.approx(case.bytes)
    assert case.flops is None or estimate.model.flops == pytest.approx(case.flops)
    assert case.precision in (None, estimate.model.precision)
    return estimate


@every_case
def test_under_its_own_name(case):
    check(case, case.op)


@every_case
@pytest.mark.parametrize("seed", range(6))
def test_renamed_and_shuffled(case, seed):
    args = random.Random(seed).sample(case.op.args, len(case.op.args))
    estimate = check(case, replace(case.op, name="next_release::thing", args=tuple(args)))
    assert any("inferred" in assumption for assumption in estimate.assumptions)


@every_case
@pytest.mark.parametrize("seed", range(6))
def test_a_known_name_with_a_drifted_order_gets_the_same_work_or_none(case, seed):
    args = list(case.op.args)
    places = [i for i, arg in enumerate(args) if arg.is_tensor]
    for place, arg in zip(places, random.Random(seed).sample([args[i] for i in places], len(places)), strict=True):
        args[place] = arg
    drifted = replace(case.op, args=tuple(args))
    [(_, estimate)] = estimates(call(drifted, *case.kernels), case.load)
    if estimate.model:
        check(case, drifted)
    else:
        assert estimate.missing


@every_case
def test_many_batch_sizes_read_together_get_the_work_of_each_alone(case):
    def resized(tokens):
        sizes = {M: tokens, T: tokens, B: tokens, ROWS: tokens * TOP}
        args = [
            replace(arg, dims=(sizes.get(arg.dims[0], arg.dims[0]), *arg.dims[1:])) if arg.dims else arg
            for arg in case.op.args
        ]
        return call(replace(case.op, args=tuple(args)), *case.kernels)

    def work(own):
        return tuple(estimates(own, case.load))

    calls = list(map(resized, (*range(1, 40), 64, 128, W, H, N)))
    assert map_in_lockstep(work, calls, [0] * len(calls)) == list(map(work, calls))
