"""The recorder's ops for Triton launches. They list a kernel's own arguments: outputs, workspaces and strides too."""

import pytest

from tests.workloads.calls import bf16, call, estimates, fp8, fp32, i32, i64, launch, only, op, u8

LENGTH = 4096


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
def test_a_merge_stage_has_its_main_kernels_category_and_reads_one_split(width, query_width, category):
    out = bf16(8, 16, width)
    around = [op("decode_attention_fwd", bf16(8, 16, query_width), out)] if query_width else []
    made = launch("_fwd_kernel_stage2", around, mid=fp32(8, 16, 4, width + 1), out=out)
    assert [(name, estimate.model.bytes) for name, estimate in estimates(made)] == [(category, 4 * 8 * 16 * width)]


@pytest.mark.parametrize("top_k", [{"N_EXPTS_ACT": 4}, {}])
def test_matmul_ogs_with_swizzled_weights(top_k):
    """gpt-oss-20b on Hopper. Newer releases do not pass the top-k."""
    around, active = [op("vllm::moe_forward", bf16(8, 2880), bf16(8, 32))], 32 * (1 - (7 / 8) ** 8)
    shared = {"YPtr": bf16(1, 32, 2880), "K": 2880, **top_k}
    first = {"XPtr": bf16(1, 8, 2880), "WPtr": u8(32, 5760, 1440), "B": fp32(32, 5760), "GatherIndx": i32(32)}
    up = only(launch("_matmul_ogs", around, **shared, **first, N=5760, ACTIVATION_REDUCTION_N=2)).model
    down = only(launch("_matmul_ogs", around, **shared, XPtr=bf16(1, 32, 2880), WPtr=u8(32, 5760, 720), N=2880)).model
    assert (up.flops, down.flops, up.precision) == (2 * 32 * 5760 * 2880, 2 * 32 * 2880 * 2880, "bf16")
    assert up.bytes == pytest.approx(active * 5760 * (2880 * 17 / 32 + 4) + 2 * (8 + 32) * 2880)
    assert down.bytes == pytest.approx(active * 2880 * 2880 * 17 / 32 + 2 * 2 * 32 * 2880)


VOCABULARY = 128256
LOGITS, TEMPERATURES = bf16(24, VOCABULARY), fp32(256)


@pytest.mark.parametrize(
    ("name", "arguments", "size"),
    [
        ("_gumbel_sample_kernel", {"local_max_ptr": fp32(24, 126), "logits_ptr": LOGITS}, 24 * (2 * VOCABULARY + 8)),
        ("_new_sampling_kernel", {"cache": bf16(256, VOCABULARY), "probs": LOGITS}, 24 * (2 * VOCABULARY + 8)),
        ("_resample_kernel", {"target_logits_ptr": LOGITS, "rejected_step_ptr": i32(6)}, 6 * (2 * VOCABULARY + 8)),
        ("_temperature_kernel", {"logits_ptr": LOGITS}, 24 * 4 * VOCABULARY),
        ("_penalties_kernel", {"x": LOGITS, "output_bin_counts_ptr": i32(256, VOCABULARY)}, 24 * 8 * VOCABULARY),
        ("_rejection_kernel", {"target_logits_ptr": LOGITS, "steps": i32(6), "seeds": i64(256)}, 6 * (4 + 8)),
    ],
)
def test_a_sampler_reads_the_logits_that_it_needs(name, arguments, size):
    [(category, estimate)] = estimates(launch(name, **arguments, temp_ptr=TEMPERATURES))
    assert (category, estimate.model.bytes) == ("sampling", size)


def test_index_tables_count_one_entry_per_request():
    made = launch("_new_slot_mapping_kernel", lengths=i32(24), table=i32(256, 4096), slots=i64(8192))
    assert only(made).model.bytes == 24 * (4 + 4 + 8)


def test_a_table_of_addresses_gives_no_model():
    assert only(launch("_zero_kv_blocks_kernel", seg_addrs_ptr=i64(64), block_ids_ptr=i64(8))).missing


def test_a_cache_write_with_as_many_tokens_as_pages():
    new, pool = bf16(8192, 8, 128), bf16(8192, 16, 8, 128)
    write = op("_C_cache_ops::reshape_and_cache_flash", new, new, pool, pool, i64(8192))
    assert only(call(write, "reshape_and_cache_flash_kernel")).model.bytes == 8192 * 2048 * 4


@pytest.mark.parametrize(
    ("widths", "pool", "kv_heads", "category", "per_pair"),
    [
        ((128, 128), (2, 128, 128), 2, "SDPA_fwd", 256),
        ((192, 128), (1, 576, 512), 16, "SDPA_fwd", 320),
        ((576, 512), (1, 576, 512), 1, "MLA", 1088),
    ],
)
def test_sglangs_extend_kernel(widths, pool, kv_heads, category, per_pair):
    made = launch(
        "_fwd_kernel",
        Q_Extend=bf16(100, 16, widths[0]),
        K_Extend=bf16(100, kv_heads, widths[0]),
        V_Extend=bf16(100, kv_heads, widths[1]),
        O_Extend=bf16(100, 16, widths[1]),
        K_Buffer=bf16(50000, pool[0], pool[1]),
        V_Buffer=bf16(50000, pool[0], pool[2]),
        qo_indptr=i32(2),
        IS_CAUSAL=True,
    )
    [(found, estimate)] = estimates(made, context_length=100)
    assert (found, estimate.model.flops) == (category, 2 * 16 * 5050 * per_pair)
