"""Kernels that touch only a part of their operands: padded grouped GEMMs, and Inductor's."""

import pytest

from tests.workloads.calls import bf16, call, fp8, fp32, i32, i64, only, op

T = 1024
ROUTED = [op("moe", bf16(32, 7168), i32(32, 8))]


def grouped(x, around=(), name="m_grouped_fp8_gemm_nt_contiguous"):
    out, rows = bf16(*x.dims[:-1], 4096), i32(x.dims[0])
    own = op(name, x, fp32(*x.dims[:-1], 56), fp8(32, 4096, 7168), fp32(32, 32, 56), out, rows)
    return only(call(own, name, ancestors=around))


@pytest.mark.parametrize(
    "estimate",
    [grouped(fp8(4352, 7168), ROUTED), grouped(fp8(32, 256, 7168), ROUTED, "m_grouped_fp8_gemm_nt_masked")],
)
def test_padding_rows_are_no_work(estimate):
    assert (estimate.model.flops, estimate.model.scale_bytes) == (2 * 32 * 8 * 4096 * 7168, 4 * 32 * 56)


def test_without_the_ids_only_rows_that_are_mostly_real_count():
    assert "capacity" in grouped(fp8(4352, 7168)).missing
    estimate = grouped(fp8(69632, 7168))
    assert estimate.model.rows == 69632
    assert any("padding" in assumption for assumption in estimate.assumptions)


def inductor(name, *args):
    return only(call(op(name, *args), name)).model


def test_combined_reductions_over_the_queries_and_keys_of_qkv():
    model = inductor("triton_red_fused_2", bf16(T, 5120), fp32(T, 32, 1), fp32(T, 4, 1), 32 * T, 4 * T)
    assert (model.flops, model.bytes) == (T * 36 * 128, T * 36 * (2 * 128 + 4))


def test_combined_pointwise_kernels_take_a_slice_each():
    model = inductor(
        "triton_poi_fused_1", bf16(T, 576), bf16(T, 3072), bf16(T, 1, 64), bf16(T, 16, 192), 64 * T, 3072 * T
    )
    assert model.bytes == 2 * 2 * T * (64 + 3072)


def test_a_table_gives_one_row_for_each_index():
    tensors = i64(T), bf16(128256, 4096), bf16(T, 4096), bf16(T, 8192)
    assert inductor("triton_poi_fused_cat_embedding_0", *tensors, 8192 * T).bytes == T * (8 + 2 * 2 * 8192)
