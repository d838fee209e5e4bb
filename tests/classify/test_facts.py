import pytest

from tracelens_graph.classify import name_facts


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
