import pytest

from tests.workloads.calls import bf16, boolean, call, estimates, fp32, i8, i32, i64, kernel, only, op, tensor_list

POINTWISE = "vectorized_elementwise_kernel"
CAT = "void at::native::CatArrayBatchedCopy<at::native::OpaqueType<2u>, unsigned int, 2, 64, 64>()"
ADAM = "void multi_tensor_apply_kernel<FusedOptimizerTensorListMetadata<4>, FusedAdamMathFunctor<float, 4>, double>()"
WEIGHTS = tensor_list((10, 20), (50,))


@pytest.mark.parametrize(
    ("own", "name", "size"),
    [
        (op("aten::add", bf16(8, 64), bf16(64), 1), POINTWISE, 2 * (512 + 64 + 512)),
        (op("aten::mul", bf16(8, 1), fp32(1, 64)), POINTWISE, 16 + 256 + 4 * 512),
        (op("aten::mul", bf16(8, 64), fp32()), POINTWISE, 2 * 1024 + 4),
        (op("aten::div", fp32(8, 64, strides=(0, 0)), i64()), POINTWISE, 4 + 8 + 2048),
        (op("aten::add_", bf16(8, 64), fp32(8, 64), 1), POINTWISE, 512 * (2 + 4 + 2)),
        (op("aten::ge", i64(100), 3), POINTWISE, 900),
        (op("aten::abs", fp32(100), fp32(0)), POINTWISE, 800),
        (op("aten::where", boolean(100), bf16(), bf16()), POINTWISE, 100 + 4 + 200),
        (op("aten::next_years_op", bf16(8, 64), bf16(8, 1)), POINTWISE, 2 * (512 + 8 + 512)),
        (op("aten::fill_", bf16(100), 0), POINTWISE, 200),
        (op("aten::copy_", bf16(4, 8, 16), fp32(4, 8, 16, strides=(16, 0, 1))), POINTWISE, 2 * 512 + 4 * 64),
        (op("aten::upsample_nearest2d", bf16(1, 3, 4, 4), [8, 8]), "upsample_kernel", 2 * 3 * (16 + 64)),
        (op("aten::sum", bf16(8, 6, 64), [1], False), "reduce_kernel", 2 * 512 * 7),
        (op("aten::argmax", bf16(8, 64), -1, False), "reduce_kernel", 1024 + 64),
        (op("aten::_softmax", bf16(8, 64), -1, True), "softmax_warp_forward", 512 * 6),
        (op("aten::topk", fp32(8, 64), 6, -1), "gatherTopK", 2048 + 48 * 12),
        (op("aten::sort", fp32(100), False, -1), "radixSort", 100 * 16),
        (op("aten::max_pool2d_with_indices", fp32(1, 2, 8, 8), [2, 2], [], [0, 0], [1, 1]), "max_pool", 512 + 32 * 12),
        (op("aten::index_select", bf16(150_000, 64), 0, i64(10)), "indexSelectSmallIndex", 2 * 1280 + 80),
        (op("aten::index_select", bf16(2, 64), 0, i64(10)), "indexSelectSmallIndex", 1280 + 256 + 80),
        (op("aten::gather", bf16(9000, 64), 0, i64(10, 64, strides=(1, 0))), "gather_kernel", 2 * 1280 + 80),
        (op("aten::index_copy_", bf16(2, 9000, 64), 1, i64(1), bf16(2, 1, 64)), "index_kernel", 2 * 256 + 8),
        (op("aten::index_add_", fp32(9000, 64), 0, i64(2), fp32(2, 64)), "indexFunc", 3 * 512 + 16),
        (op("aten::cat", tensor_list((4, 16), (0, 16), (9, 16)), 0), CAT, 2 * 2 * 13 * 16),
        (op("aten::_fused_adamw_", *[WEIGHTS] * 4, tensor_list(), tensor_list((), ())), ADAM, 7 * 4 * 250),
        (op("aten::_foreach_add_", WEIGHTS, WEIGHTS, 1), ADAM, 3 * 4 * 250),
        (op("aten::native_layer_norm", bf16(8, 4, 16), [4, 16], bf16(4, 16), bf16(4, 16)), "layer_norm", 2048 + 256),
        (op("aten::native_batch_norm", fp32(2, 8, 4, 4), *[fp32(8)] * 4), "batch_norm_kernel", 2048 + 128),
        (op("triton_poi_fused_embedding_0", i64(8), bf16(150_000, 64), bf16(8, 64), 512), "triton_poi_fused_0", 2112),
        (op("triton_poi_fused_mul_silu_1", bf16(8, 128), bf16(8, 64), 512), "triton_poi_fused_mul_silu_1", 3072),
        (op("triton_poi_fused_gelu_2", bf16(8, 64), bf16(64), 512), "triton_poi_fused_gelu_2", 2048 + 128),
        (op("triton_red_fused_sum_3", bf16(8, 64), fp32(8), 8, 64), "triton_red_fused_sum_3", 1024 + 32),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_bytes(own, name, size):
    assert only(call(own, name)).model.bytes == size


def test_indexing_takes_its_size_from_the_view_inside_it():
    view = op("aten::as_strided", bf16(9000, 64), [10, 64], [0, 1])
    assert only(call(op("aten::index", bf16(9000, 64), None), "gather_kernel", nested=[view])).model.bytes == 2560
    assert "size of the result" in only(call(op("aten::index", bf16(9000, 64), None), "gather_kernel")).missing


@pytest.mark.parametrize(
    ("name", "precision", "is_assumed"),
    [
        ("sm90_xmma_gemm_f32f32_tf32f32_f32", "tf32", False),
        ("ampere_sgemm_128x64_nn", "fp32", False),
        ("x", "fp32", True),
    ],
)
def test_the_kernel_says_whether_fp32_runs_as_tf32(name, precision, is_assumed):
    estimate = only(call(op("aten::mm", fp32(10, 20), fp32(20, 30)), name))
    assert (estimate.model.precision, bool(estimate.assumptions)) == (precision, is_assumed)


def test_a_weight_that_a_batch_shares_is_read_once():
    shared = only(call(op("aten::bmm", bf16(4, 8, 16), bf16(4, 16, 32, strides=(0, 32, 1))), "gemm")).model
    assert (shared.flops, shared.bytes) == (2 * 4 * 8 * 16 * 32, 2 * (512 + 512 + 1024))


def test_an_integer_product_writes_int32():
    model = only(call(op("aten::_int_mm", i8(32, 64), i8(64, 16)), "gemm")).model
    assert (model.bytes, model.precision) == (2048 + 1024 + 4 * 512, "int8")


def test_a_grouped_product_has_no_factor_for_the_experts():
    own = op("aten::_grouped_mm", bf16(256, 2048), bf16(128, 2048, 1536), i32(128))
    [(category, product)] = estimates(call(own, "prepare_grouped_gemm_data", "cutlass_gemm"))
    assert (category, product.model.flops) == ("MoE_unfused", 2 * 256 * 2048 * 1536)
    assert product.model.active_experts == pytest.approx(128 * (1 - (127 / 128) ** 256))


def test_a_convolution_owns_its_transposes_and_its_gemm():
    own = op("aten::miopen_convolution", bf16(2, 8, 9, 9), bf16(16, 8, 3, 3), None, [1, 1], [2, 2], [1, 1], 1)
    [(category, estimate)] = estimates(call(own, "batched_transpose", "Cijk_Ailk_Bljk_BBS", "batched_transpose"))
    assert (category, estimate.model.flops) == ("Conv", 2 * 2 * 16 * 25 * 8 * 9)


def test_a_list_without_a_dtype_falls_back_on_the_bytes_of_its_copy():
    assert only(call(op("aten::cat", tensor_list((1024,))), kernel("Memcpy DtoD", 4096))).model.bytes == 8192


def test_copying_a_list_of_tensors_computes_nothing():
    model = only(call(op("aten::_foreach_copy_", WEIGHTS, WEIGHTS), ADAM)).model
    assert (model.flops, model.bytes) == (0, 2 * 4 * 250)
