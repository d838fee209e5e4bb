"""Ops of vLLM and SGLang whose shapes alone would mislead, so that only their schema gives the right work."""

import pytest

from tests.workloads.calls import bf16, boolean, call, fp32, i32, i64, launch, only, op, u8

T, H, N = 32, 4096, 6144
Q, KEYS, POOL, ANGLES = bf16(T, 32, 128), bf16(T, 4, 128), bf16(65537, 512), fp32(32768, 128)


@pytest.mark.parametrize(
    ("own", "size"),
    [
        (op("_C::fused_qk_norm_rope", bf16(T, N), 32, 8, 8, 128), T * 128 * (4 * 40 + 2)),
        (op("sglang::fused_inplace_qknorm", Q, KEYS, bf16(128), bf16(128)), T * 128 * 4 * 36),
        (op("sglang::apply_rope_inplace_with_kvcache", Q, KEYS, KEYS, POOL, POOL, ANGLES), T * 128 * (4 * 36 + 6 * 4)),
        (op("_C::scaled_fp4_experts_quant", u8(T, H // 2), i32(10**6, 64), bf16(T, H)), T * H * 2.5),
        (op("_C::apply_repetition_penalties_", fp32(T, 1000), boolean(T, 1000), boolean(T, 1000)), T * 2000),
        (op("_moe_C::dsv3_router_gemm", fp32(8, 256), bf16(8, H), bf16(256, H)), 2 * 264 * H + 4 * 8 * 256),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_bytes(own, size):
    assert only(call(own, "kernel")).model.bytes == size


@pytest.mark.parametrize("out", [None, bf16(T, N)])
def test_marlin_with_as_many_groups_as_tokens(out):
    own = op("_C::marlin_gemm", bf16(T, H), out, i32(H // 16, 2 * N), None, bf16(32, N), None, None, i32(32, N // 8))
    assert only(call(own, "Marlin")).model.bytes == N * H / 2 + 32 * N * 2.5 + 2 * T * (H + N)


def test_four_bit_experts_whose_weights_fit_either_way():
    tensors = {"a_ptr": bf16(T, H), "b_ptr": u8(64, 2048, 2048), "c_ptr": bf16(T, 8, 2048), "s": bf16(64, 2048, 32)}
    model = only(launch("fused_moe_kernel_gptq_awq", **tensors)).model
    assert (model.flops, model.b) == (2 * T * 8 * H * 2048, "int4")


def test_a_chunked_delta_rule_whose_kernels_have_no_ops_of_their_own():
    qk, v, gate = bf16(1, 640, 16, 128), bf16(1, 640, 32, 128), fp32(1, 640, 32)
    own = op("ChunkGatedDeltaRuleFunction", qk, qk, v, gate, gate, 0.1, fp32(999, 32, 128, 128), i32(2), i64(3))
    model = only(call(own, "recompute_w_u_fwd_kernel", "chunk_gated_delta_rule_fwd_kernel_h_blockdim64")).model
    assert (model.bytes, model.precision) == (640 * (4 * 48 * 128 + 8 * 32) + 2 * 2 * 4 * 32 * 128 * 128, "bf16")
