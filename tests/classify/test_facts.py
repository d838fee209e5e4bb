import pytest

from tracelens_graph.classify import Classifier, Role, name_facts


@pytest.mark.parametrize(
    ("name", "tile"),
    [
        ("_gemm_kernel_BLOCK_SIZE_M_64_BLOCK_SIZE_N_128_BLOCK_SIZE_K_32_GROUP_SIZE_M_1", "M=64 N=128 K=32"),
        ("Cijk_Alik_Bljk_BBS_BH_MT128x64x32_MI16x16x1_SN", "128x64x32"),
        ("sm90_xmma_gemm_f16f16_f16f32_f32_tn_n_tilesize64x128x64_warpgroupsize1x1x1", "64x128x64"),
        ("nvjet_tst_192x16_64x8_4x1_v_bz_TNT", "192x16x64"),
        ("cutlass_80_tensorop_f16_s16816gemm_f16_256x128_32x3_tn_align8", "256x128x32"),
        ("ampere_sgemm_128x64_nn", "128x64"),
        ("triton_poi_fused_add_12", None),
        ("conv3x3_kernel", None),
    ],
)
def test_tiles_in_names(name, tile):
    assert name_facts(name).tile == tile


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)", 8),
        ("void sglang::cross_device_reduce_2stage<__half, (int)4>(int)", 4),
        ("_ZN4vllm26cross_device_reduce_1stageI6__halfLi2EEEvPNS_8RankDataE", 2),
        ("_ZN5aiter26cross_device_reduce_2stageIDF16bLi8ELb0EEEvPNS_8RankDataE.kd", 8),
        ("_ZN5aiter26cross_device_reduce_2stageIDF16bLi8EL", 8),  # cut short
        ("void aiter::allreduce_fusion_kernel_1stage<__half, __half, 4, 64>()", 4),
        ("void comm::allreduce_fusion_kernel_oneshot_lamport<(comm::Pattern)1, __half, 2, false>()", 2),
        ("void comm::twoshotAllreduceKernel<(unsigned char)16, __half>()", 16),
        ("void multimem_all_reduce_kernel<c10::BFloat16, 16>()", None),  # an alignment
        ("ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)", None),
    ],
)
def test_an_all_reduces_ranks(name, ranks):
    assert (name_facts(name).collective, name_facts(name).ranks) == ("all_reduce", ranks)


BF16_ID, FP8_ID, FP4_ID, E8M0_ID = 1125899906909960, 2814749767172868, 562949953487106, 2814749767106568


@pytest.mark.parametrize(
    ("name", "narrow", "activation_bits"),
    [
        ("_matmul_ogs_NNT_bf16xbf16xmxfp4_16x256x128x1", "mxfp4", 16),
        ("_gemm_afp4wfp4_kernel", "fp4", 4),
        ("void deep_gemm::sm90_fp8_gemm_1d2d_impl<512u>()", "fp8", 8),
        ("Cijk_Alik_Bljk_BBS_BH_MT64x64x32_SFP8_F8", None, None),
        (f"void marlin::Marlin<{BF16_ID}l, {FP4_ID}l, {BF16_ID}l, {E8M0_ID}l, 256>()", "mxfp4", 16),
        (f"void marlin::Marlin<{BF16_ID}l, {FP4_ID}l, {BF16_ID}l, {FP8_ID}l, 256>()", "nvfp4", 16),
        (f"void marlin::Marlin<{FP8_ID}l, 1125899907892224l, {BF16_ID}l, {BF16_ID}l, 256>()", "int4", 8),
        (f"void marlin::Marlin<__half, {FP8_ID}l, 256>()", "fp8", 16),
    ],
)
def test_narrow_formats(name, narrow, activation_bits):
    precision = name_facts(name).precision
    assert (precision.narrow, precision.activation_bits) == (narrow, activation_bits)


@pytest.mark.parametrize(
    ("name", "floats", "fp32_arithmetic"),
    [("cutlass_80_tensorop_s1688gemm_tf32_64x64", "fp32", "tf32"), ("ampere_sgemm_128x64_nn", "fp32", "fp32")],
)
def test_fp32_products(name, floats, fp32_arithmetic):
    assert name_facts(name).precision[:2] == (floats, fp32_arithmetic)


@pytest.mark.parametrize(
    ("name", "grid", "rows", "fits"),
    [
        # 1,000 columns are 16 tiles of 64, and 20 rows are 3 tiles of 8.
        ("nvjet_tst_64x8_64x16_4x1_v_bz_TNT", (4, 12, 1), 20, True),
        ("nvjet_tst_64x8_64x16_4x1_v_bz_TNT", (4, 8, 1), 20, False),
        ("nvjet_tst_64x8_64x16_4x1_v_bz_TNT", (4, 8, 1), None, True),
        ("nvjet_tst_64x8_64x16_4x1_v_bz_splitK_TNT", (4, 12, 2), 20, True),
        ("nvjet_tst_64x8_64x16_4x1_v_bz_TNT", (4, 33, 1), 4096, None),  # a block for each SM
        ("ampere_bf16_s16816gemm_bf16_128x64_ldg8_f2f_tn", (8, 1, 5), 20, True),
        ("ampere_bf16_s16816gemm_bf16_128x64_ldg8_f2f_tn", (9, 20, 1), 20, False),
    ],
)
def test_the_grid_of_a_cublas_product(name, grid, rows, fits):
    assert name_facts(name).grid_law.fits(grid, rows, 1000, sms=132) is fits


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("nvjet_tst_64x8_64x16_4x1_v_bz_TNT", Role.GEMM),
        ("splitKreduce_kernel", Role.GEMM_HELPER),
        ("sm90_fp8_paged_mqa_logits", Role.INDEXER),
        ("cooperative_topk_cs8", Role.ATTENTION_HELPER),
        ("_causal_conv1d_update_kernel", Role.CAUSAL_CONV),
        ("_selective_scan_update_kernel", Role.RECURRENT),
        ("moe_sum_vec_kernel", Role.EXPERTS_SUM),
        ("_sum_bitmatrix_rows", Role.ROUTING),
        ("triton_red_fused_fused_add_rms_norm_2", Role.COMPILED_NORM),
        ("triton_poi_fused_3", Role.UNKNOWN),
        ("assign_extend_cache_locs", Role.OTHER),
    ],
)
def test_roles(name, role):
    assert name_facts(name).role is role


def test_a_users_rule_changes_the_role_for_its_classifier_alone():
    assert Classifier({"GEMM": "mystery"}).classify("mystery").role is Role.GEMM
    assert Classifier().classify("mystery").role is Role.UNKNOWN
