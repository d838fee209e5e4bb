"""The recorder's ops for Triton launches. They list a kernel's own arguments: outputs, workspaces and strides too."""

from dataclasses import replace

import pytest

from tests.workloads.calls import bf16, call, estimates, fp8, fp32, i32, i64, only, op

LENGTH = 4096


def launch(name, ancestors=(), **arguments):
    named = replace(op(name, *arguments.values()), attributes=(("argument_names", ",".join(arguments)),))
    return call(named, name, ancestors=ancestors)


@pytest.mark.parametrize(
    "tensors",
    [
        {"a": bf16(8, 2048), "b": bf16(2048, 512), "c": bf16(8, 512)},
        {"a": bf16(8, 2048), "b": bf16(512, 2048), "c": bf16(8, 512)},
        {"c": bf16(8, 512), "a": bf16(8, 2048), "b": bf16(2048, 512)},
        {"c": bf16(8, 512), "a": bf16(8, 2048), "b": bf16(512, 2048)},
        {"a": bf16(8, 2048), "b": bf16(2048, 512, strides=(1, 2048)), "partials": fp32(4, 8, 512)},
    ],
)
def test_the_output_is_not_taken_for_the_input(tensors):
    model = only(launch("matmul_kernel", **tensors)).model
    assert (model.m, model.n, model.k, model.bytes) == (8, 512, 2048, 2 * (8 * 2048 + 2048 * 512 + 8 * 512))


@pytest.mark.parametrize("tokens", [8, 128])
@pytest.mark.parametrize(("rows_per_token", "n", "k"), [(1, 1536, 2048), (8, 2048, 768)])
def test_fp8_experts_also_with_as_many_tokens_as_experts(tokens, rows_per_token, n, k):
    rows = tokens * rows_per_token
    made = launch(
        "fused_moe_kernel",
        a=fp8(rows, k),
        b=fp8(128, n, k),
        c=bf16(tokens, 8, n),
        a_scale=fp32(rows, k // 128),
        b_scale=fp32(128, n // 128, k // 128),
        expert_ids=i32(tokens * 8),
    )
    model = only(made).model
    assert (model.tokens, model.top_k, model.flops) == (tokens, 8, 2 * tokens * 8 * n * k)
    assert model.scale_bytes == 4 * (n // 128) * (k // 128)


@pytest.mark.parametrize(
    ("mask", "keys"),
    [({"SLIDING_WINDOW": 128}, 128), ({"SLIDING_WINDOW": 0}, LENGTH), ({"window_left": 127}, 128)],
)
def test_a_window_that_an_argument_names(mask, keys):
    pool = bf16(30000, 16, 8, 64)
    tensors = {"out": bf16(4, 64, 64), "q": bf16(4, 64, 64), "k": pool, "v": pool, "table": i32(4, 2048)}
    estimate = only(launch("kernel_unified_attention_2d", **tensors, **mask), context_length=LENGTH)
    assert estimate.model.flops == 2 * 64 * 4 * keys * (64 + 64)
    assert "no sliding window assumed" not in estimate.assumptions


@pytest.mark.parametrize(("causal", "pairs"), [(True, 1024 * 1025 / 2), (False, 1024 * 1024)])
def test_a_mask_that_an_argument_names(causal, pairs):
    tensors = dict.fromkeys(("Q", "K", "V", "Out"), bf16(2, 16, 1024, 64))
    made = launch("_attn_fwd", **tensors, IS_CAUSAL=causal, EVEN=True)
    assert only(made).model.flops == 2 * 2 * 16 * pairs * (64 + 64)


def test_mla_over_a_graphs_buffers_for_a_larger_batch():
    made = launch(
        "_fwd_grouped_kernel_stage1",
        Q=bf16(8, 16, 576),
        K_Buffer=bf16(500000, 1, 576),
        V_Buffer=bf16(500000, 1, 512),
        kv_indptr=i32(9),
        kv_indices=i64(256 * 32768),
        Att_Out=fp32(256, 16, 8, 512),
        Att_Lse=fp32(256, 16, 8),
    )
    [(category, estimate)] = estimates(made, context_length=LENGTH)
    assert (category, estimate.model.flops) == ("MLA", 2 * 16 * 8 * LENGTH * (576 + 512))


@pytest.mark.parametrize(
    ("width", "query_width", "category"),
    [(512, None, "MLA"), (512, 576, "MLA"), (512, 512, "SDPA_fwd"), (128, None, "SDPA_fwd")],
)
def test_a_merge_stage_has_its_main_kernels_category_and_no_work_of_its_own(width, query_width, category):
    out = bf16(8, 16, width)
    around = [op("decode_attention_fwd", bf16(8, 16, query_width), out)] if query_width else []
    made = launch("_fwd_kernel_stage2", around, mid=fp32(8, 16, 4, width + 1), out=out)
    assert [(name, estimate.model) for name, estimate in estimates(made)] == [(category, None)]
