"""Kernels in pieces, in another order, or split between a step's requests."""

import pytest

from tests.architectures import servers as s
from tests.architectures.servers import DENSE, GEMM, LLAMA, MLA, NORM, ROUTED, Eager, decode, forward, gemms

MUL, MEAN, RSQRT = (
    f"void at::native::{name}>()"
    for name in (
        "vectorized_elementwise_kernel<4, at::native::MulFunctor<float>",
        "reduce_kernel<512, 1, at::native::MeanOps<float>",
        "vectorized_elementwise_kernel<4, at::native::rsqrt_kernel_cuda",
    )
)
FLASH = "flash_fwd_kernel"
DEEPSEEK_BLOCKS = [DENSE, *[DENSE + ROUTED] * 3]


def test_a_norm_in_pieces_is_one_call(tmp_path):
    report = decode(
        tmp_path, LLAMA, [k for name in forward() for k in ([MUL, MEAN, RSQRT, MUL] if name == s.ADD_NORM else [name])]
    )
    found = [s.total(report, "post_attention_norm", column) for column in ("calls", "launches", "bytes")]
    assert found == [4, 16, 4 * 2 * (4 * 8 * 512 + 512)]
    assert "by their place" in s.assumptions(report, "post_attention_norm")


def test_a_compilers_kernels_take_the_ops_that_have_no_kernel_of_their_own(tmp_path):
    attention = [GEMM, "triton_red_fused_1", "triton_poi_fused_2", s.CACHE, s.ATTENTION, GEMM]
    report = decode(tmp_path, s.QWEN3, forward(attention))
    assert s.total(report, "qk_norm+rope", "bytes") == 4 * 2 * (2 * 8 * 10 * 128 + 128)


@pytest.mark.parametrize("name", ["my_own_kernel", MUL])
def test_an_unknown_kernel_or_a_single_plain_op_gets_no_role_by_its_place(tmp_path, name):
    events = decode(tmp_path, LLAMA, s.renamed(forward(), s.ROPE, name)).events
    assert events.role[events.kernel == name].isna().all()


def test_the_sampler_reads_the_logits_of_the_real_requests(tmp_path):
    report = s.serve(tmp_path, LLAMA, ("step[DECODE bs=5]", forward(), Eager(s.ARGMAX)))
    assert s.total(report, "sample", "bytes") == 5 * (4 * 10000 + 8)


def test_the_cache_kernels_grid_gives_the_padded_batch(tmp_path):
    kernels = s.renamed(forward(), s.CACHE, (s.CACHE, 100, {"grid": [32, 1, 1]}))
    report = s.serve(tmp_path, LLAMA, ("execute_context_0(0)_generation_24(24)", kernels))
    assert gemms(report)["down_proj"] == (32, 512, 1408)
    assert "grids" in s.assumptions(report, "down_proj")


@pytest.mark.parametrize(("written", "padded"), [(32, 32), (20, 24)], ids=["padded", "not padded"])
def test_a_cache_write_between_a_graphs_pieces_shows_the_batch_only_if_it_is_padded(tmp_path, written, padded):
    launches = [[]]
    for name in forward():
        if name in (s.CACHE, s.ATTENTION):
            launches += [Eager((name, 100, {"grid": [written, 1, 1]})), []]
        else:
            launches[-1].append(name)
    report = s.serve(tmp_path, LLAMA, ("execute_context_0(0)_generation_20(20)", *filter(None, launches)))
    assert gemms(report)["down_proj"] == (padded, 512, 1408)


def test_a_router_on_a_tf32_kernel_has_fp32_operands(tmp_path):
    router = "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64_16x6_tn_align4>()"
    report = decode(tmp_path, s.MIXTRAL, forward(blocks=[[router, *ROUTED[1:]]] * 4))
    assert report.ops["dtypes"][report.ops.role == "router"].item() == '["float", "float"]'


def deep_gemm(n, k):
    return f"void deep_gemm::sm90_fp8_gemm_1d2d_impl<(cute::UMMA::Major)0, 0u, {n}u, {k}u, 1u, 64u, 16u, 128u>()"


def test_shapes_in_the_kernels_names_show_another_order_and_another_model(tmp_path):
    attention = [deep_gemm(128, 512), deep_gemm(128, 512), deep_gemm(512, 512), s.ROPE, s.ATTENTION, GEMM]
    assert decode(tmp_path, LLAMA, forward(attention)).events.role.tolist()[2:5] == ["k_proj", "v_proj", "q_proj"]
    other = decode(tmp_path, {**LLAMA, "hidden_size": 1024}, forward(attention))
    assert "its kernel is for 512 x" in s.message(other, "config_mismatch")


def test_a_mixed_step_expands_its_prefill_and_absorbs_its_decode(tmp_path):
    attention = [GEMM, NORM, GEMM, GEMM, FLASH, GEMM, FLASH, GEMM, MLA, GEMM, GEMM]
    step = "execute_53_context_1(sq50sk80sqsq2500sqsk4000)_generation_3(sq3sk300sqsq3sqsk300)"
    report = s.serve(tmp_path, s.DEEPSEEK, (step, *map(Eager, forward(attention, DEEPSEEK_BLOCKS))))
    assert [s.rows_by_step(report, role) for role in ("o_proj", "kv_b_proj")] == [[53], [50, None]]
    assert s.total(report, "k_absorb", "flops") == 4 * 8 * 2 * 3 * 128 * 64
    flops = report.ops[report.ops.role == "attention"].groupby("category").flops.sum().to_dict()
    pairs = sum(range(31, 81))
    assert flops == {"MLA": 4 * 2 * 300 * 8 * (160 + 128), "SDPA_fwd": 4 * 2 * pairs * 8 * (96 + 48)}


@pytest.mark.parametrize("expansions", [1, 2], ids=["new", "with a cached prefix"])
def test_deepseek_r1s_prefill_on_aiter(tmp_path, expansions):
    gemm, quant = "kernel_gemm_xdl_cshuffle_v3_multi_d_blockscale_b_preshuffle", "dynamic_per_group_scaled_quant_kernel"
    attention = [gemm, "_fused_rms_fp8_group_quant_kernel", gemm, s.ROPE, "set_mla_kv_buffer_kernel"]
    attention += [*[quant, gemm] * expansions, "aiter::fmha_fwd_hd192_hd128_bf16_causal", quant, gemm]
    experts = [GEMM, "aiter::grouped_topk_kernel", "MoeSortingKernel", quant, *["ck::kernel_moe_gemm"] * 2]
    reduce = ["void aiter::reduce_scatter_cross_device_store<__hip_bfloat16, 8>(aiter::RankData*)"]
    kernels = forward(attention, [[gemm, s.ACT, quant, gemm], *[experts] * 3], reduce)
    config = {**s.DEEPSEEK, "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    report = s.serve(tmp_path, config, ("step[EXTEND bs=1 toks=50]", *map(Eager, kernels)), context_length=50)
    assert s.total(report, "kv_b_proj", "flops") == 4 * 2 * 50 * 128 * (64 + 48)
    assert s.total(report, "experts_down", "flops") == 3 * 2 * 50 * (4 + 2) * 160 / 8 * 512
    assert s.total(report, "attention", "flops") == 4 * 2 * (50 * 51 / 2) * (96 + 48)


def test_passes_that_differ_only_in_their_grids_each_get_their_own_batch(tmp_path):
    sizes = range(8, 200, 8)
    steps = [
        (f"execute_context_0(0)_generation_{n - 1}({n - 1})", s.renamed(forward(), s.CACHE, (s.CACHE, 100, grid)))
        for n in sizes
        for grid in [{"grid": [n, 1, 1]}]
    ]
    assert s.rows_by_step(s.serve(tmp_path, LLAMA, *steps), "down_proj") == list(sizes)
