"""Each name is written in its library's style, and its category follows from what such a kernel computes."""

import pytest

from tracelens_graph import classify_kernel
from tracelens_graph.classify import CATEGORIES, Classifier
from tracelens_graph.classify.rules import RULES

ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<2, at::native::{}, std::array<char*, 2ul> >(int)"
FOREACH = "void at::native::multi_tensor_apply_kernel<at::native::TensorListMetadata<2>, at::native::{} >()"
DEEPGEMM = "void deep_gemm::sm90_fp8_gemm_1d2d_impl<512u, 256u, (deep_gemm::GemmType){}>(float*)"
FLASH_3 = (
    "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<flash::Mainloop<"
    "cute::tuple<cute::C<128>, cute::C<64> >, {}, cutlass::half_t> > > >()"
)

MAIN_KERNELS = {
    "GEMM": [
        "Cijk_Alik_Bljk_BBS_BH",
        "nvjet_hsh_8x8_64x4_1x1_h_bz_splitK_relu_TNT",
        "turing_fp16_s1688gemm_fp16_64x64_ldg8_relu_tn",
        "void mul_mat_vec_q<(ggml_type)2, 1>(void const*)",
        "_gemm_a8w8_kernel_BLOCK_SIZE_M_16_cache_modifier_CG_activation_gelu",
        "triton_tem_fused_addmm_native_layer_norm_scaled_dot_product_flash_attention_3",
        "triton_tem_fused_convolution_mm_1",
        "fp32_router_gemm_kernel",
        "_fp8_blockscale_wgmma_kernel",
        "void cutlass::Kernel<Mystery<cutlass::gemm::Shape<8, 8> > >()",
        DEEPGEMM.format(0),
    ],
    "MoE_fused": [
        "aiter::fmoe_fp16_pertokenInt8_g1u1_vs_gelu_1tg_32x128",
        "void ck_tile::kentry<1, ck_tile::FusedMoeGemm>()",
    ],
    "MoE_unfused": [
        "void marlin_moe_wna16::Marlin<__half, 1125899906843648l, 256>()",
        "fused_moe_kernel_gptq_awq",
        "_fused_moe_kernel_mxfp4_silu",
        "aiter::fmoe_stage1_bf16_pertokenInt8_g1u1_64x64",
        "void marlin_moe::Marlin<256>(int4 const*)",
        "bmm_Fp16_Fp16Fp16_Fp32_t64x8x64_routeLdgsts_swiGlu_dynBatch_sm100a",
        "triton_tem_fused__grouped_mm_0",
        "_grouped_gemm_wgrad_kernel",
        "moe_wna16_gemm_sorted_kernel",
        DEEPGEMM.format(2),
    ],
    "MoE_aux": [
        "moe_align_block_size_stage1",
        "_unpermute_bwd_kernel",
        "void topk_moe_cuda<64>()",
        "void deep_ep::layout::get_dispatch_layout<64>()",
        "_prepare_megamoe_inputs_kernel",
        "__get_group_gemm_starts",
        "void moe::dev::runKernel<1>()",
    ],
    "SDPA_fwd": [
        "_decode_index_score_kernel",
        "_attn_fwd",
        "_fwd_kernel",
        "_paged_decode_split_kernel",
        "void flashinfer::BatchDecodeWithPagedKVCacheKernel<4>()",
        "triton_tem_fused_flex_decoding_1",
        "aiter::pa_fp16_noquant_gqa8_1tg_4w",
        "void flash::run<1>()",
        FLASH_3.format(64),
    ],
    "SDPA_bwd": [
        "_attn_bwd",
        "_bwd_kernel_one_col_block",
        "fmha_cutlassB_f16_aligned_64x64_k32_sm75",
        "triton_tem_fused_flex_attention_backward_2",
    ],
    "MLA": [
        "void deep_gemm::sm90_fp8_paged_mqa_logits<1u, 64u>()",
        "void flash_fwd_splitkv_mla_kernel<576>()",
        "void flashinfer::mla::decode<1>()",
        FLASH_3.format(512),
    ],
    "LinearAttention": ["_selective_scan_update_kernel", "_causal_conv1d_update_kernel", "chunk_abc_fwd_kernel_h"],
    "RMSNorm": [
        "_gemma_rmsnorm_kernel",
        "void vllm::rms_norm_static_fp8_quant_kernel<c10::Half>()",
        "_gdn_output_rms_norm_kernel",
        "void at::native::vectorized_layer_norm_kernel<c10::Half, float, true>(int)",
        "triton_red_fused_add_mean_mm_mul_pow_rsqrt_40",
        "triton_per_fused_rms_norm_7",
    ],
    "Norm": [
        "void at::native::vectorized_layer_norm_kernel<c10::Half, float, false>(int)",
        "cuApplyLayerNorm",
        "triton_poi_fused__native_batch_norm_legit_no_training_relu_0",
        "triton_red_fused_add_rsqrt_var_mean_3",
    ],
    "GroupQuant": [
        "triton_red_fused__to_copy_abs_clamp_cutlass_scaled_mm_div_max_mul_1",
        "quantize_mmq_q8_1",
        "cast_mxfp8_2D_kernel",
        "_quantize_expert_rows",
        "_per_tensor_quant_mla_fp8_stage2",
        "void fp8_gemm::scale_128x128_kernel<float>()",
        "void te::unary_kernel<8, float, __nv_fp8_e5m2>()",
    ],
    "RoPE": ["rope_neox", "fusedQKNormRoPEKernel", "_mla_rope_and_cache_kernel", "triton_poi_fused_add_mul_rope_2"],
    "KVCache": ["void AppendPagedKVCacheKernel<half>()", "_set_mla_kv_buffer_norope_kernel", "_gather_block_tables"],
    "Conv": [
        "sm75_xmma_fprop_implicit_gemm_f16f16_tilesize64x64",
        "miopenSp3AsmConv_v21_gfx9_fp32_stride1",
        "dgrad2d_c1_k1_nhwc",
        "triton_tem_fused_convolution_relu_4",
        "void cudnn::cnn::engine<1>()",
    ],
    "Communication": [
        "ncclDevKernel_ReduceScatter_Sum_f32_RING_LL",
        "allreduce_residual_rmsnorm_quant",
        "void deep_ep::internode_ll::clean_buffer<256>()",
        "EpCombineInterNodeKernel",
        "peer_barrier_kernel",
    ],
    "elementwise": [
        "_silu_mul_fp8_quant_deep_gemm",
        "void moe::activationKernel<1>()",
        "triton_poi_fused_add_addmm_all_reduce_scaled_dot_product_flash_attention_9",
        "triton_red_fused_gelu_sum_2",
        "void k_bin_bcast<float>()",
        ELEMENTWISE.format("max_kernel_cuda(at::TensorIteratorBase&)::{lambda()#1}"),
        ELEMENTWISE.format("masked_fill_kernel(at::TensorIterator&)::{lambda()#1}"),
    ],
    "reduce": [
        "void at::native::reduce_kernel<64, 2, at::native::ReduceOp<float, at::native::NormOps<float> > >()",
        "void at::native::sbtopk::gatherTopK<half>()",
        "void flashinfer::sampling::OnlineSoftmaxKernel<1>()",
        "void cub::DeviceSelectSweepKernel<int>()",
        "triton_per_fused__softmax_bmm_1",
        "triton_red_fused_embedding_sum_0",
        FOREACH.format("LpNormFunctor<half>"),
    ],
    "memory": [
        "Memcpy DtoD (Device -> Device)",
        "Memset (Device)",
        "CopyDeviceToDevice",
        "FillBuffer",
        "__amd_rocclr_fillBufferAligned",
        "memcpy32_post",
        "memset32",
        "SubTensorOpWithScalar2d",
        "awq_marlin_repack_kernel",
        "concat_mla_k_kernel",
        "_unpack_rows",
        "triton_poi_fused_clone_moe_forward_rocm_aiter_rmsnorm_view_0",
        ELEMENTWISE.format("bfloat16_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda()#1}"),
        FOREACH.format("UnaryOpFunctor<int>, at::native::Copy<int>"),
    ],
    "index": [
        "_prepare_pos_seq_lens_kernel",
        "k_get_rows",
        "split_embedding_backward_codegen_sgd_kernel",
        "void fbgemm_gpu::segment_kernel<int>()",
        "triton_poi_fused_embedding_5",
    ],
    "sampling": [
        "_compute_local_logits_stats_kernel",
        "apply_repetition_penalties_kernel",
        "void flashinfer::sampling::RadixTopKKernel<1>()",
        "triton_red_fused_argmax_div_exponential_0",
    ],
    "optimizer": ["kOptimizer32bit2State", "triton_for_fused_3", FOREACH.format("FusedSgdMathFunctor<float>")],
    "other": ["", "kernel", "main_kernel", "my_function", "void demo::step<float, demo::KVCacheLayout>(float*)"],
}

HELPER_KERNELS = {
    "GEMM": [
        "void splitKreduce_kernel<half>()",
        "Cijk_SH_BiasS_PostGSU4",
        "_gemm_a8w8_reduce_kernel",
        "void globalKernel<half>(cublasLtEpilogue_t)",
    ],
    "SDPA_fwd": ["paged_attention_v2_reduce_kernel", "_fwd_kernel_stage2", "_sparse_decode_combine_kernel"],
    "SDPA_bwd": ["void flash_bwd_convert_dkv_postprocess<64>()", "_bwd_preprocess_do_o_dot"],
    "sampling": ["_combine_sampled_and_draft_tokens_kernel", "_insert_resampled_kernel"],
    "MLA": [
        "smxx_paged_mqa_logits_metadata",
        "void vllm::topKPerRowPrefill<512, false>()",
        "mla_combine_kernel",
        "get_mla_metadata_kernel",
    ],
    "Conv": [
        "im2col_kernel",
        "void cask_cudnn::computeOffsetsKernel<true>()",
        "sm90_xmma_dgrad_init_device_workspace_kernel",
    ],
}


def cases(table):
    return [(name, category) for category, names in table.items() for name in names]


@pytest.mark.parametrize(("name", "category"), cases(MAIN_KERNELS))
def test_main_kernel(name, category):
    found = Classifier().classify(name)
    assert (found.category, found.helper) == (category, False)
    assert (found.rule == "") == (category == "other")


@pytest.mark.parametrize(("name", "category"), cases(HELPER_KERNELS))
def test_helper_has_its_main_kernels_category(name, category):
    found = Classifier().classify(name)
    assert (found.category, found.helper) == (category, True)


def test_every_rule_decides_some_example():
    classifier = Classifier()
    used = {classifier.classify(name).rule for name, _ in cases(MAIN_KERNELS) + cases(HELPER_KERNELS)}
    assert set(RULES) - used == set()


def test_examples_cover_the_categories():
    assert set(MAIN_KERNELS) == set(CATEGORIES)


@pytest.mark.parametrize(
    "name", ["rms_norm", "rmsnorm2d", "RMSNormKernel", "RmsNorm", "fusedRMSNORM", "_ZN1a7RMSNormEv"]
)
def test_words_match_however_they_are_joined(name):
    assert classify_kernel(name) == "RMSNorm"


@pytest.mark.parametrize("name", ["gemma_kernel", "property_kernel", "terms_kernel", "ElemLayoutKernel", "catalog"])
def test_letters_inside_a_word_do_not_match(name):
    assert classify_kernel(name) == "other"


@pytest.mark.parametrize(
    ("symbol", "category"),
    [
        ("_ZN9deep_gemm11gemm_kernelILNS_8GemmTypeE1EEEvv", "MoE_unfused"),
        ("_ZN9deep_gemm11gemm_kernelILNS_8GemmTypeE0EEEvv", "GEMM"),
        ("_ZN7ck_tile6kentryILi2ENS_13FmhaFwdKernelINS_4TileEEEEEvv", "SDPA_fwd"),
    ],
)
def test_a_symbol_cut_short_keeps_its_category(symbol, category):
    assert [classify_kernel(name) for name in (symbol, symbol[:-4], symbol + ".kd")] == [category] * 3
