"""Which kernels share a row, under which category, and what gets no model."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.calls import (
    bf16,
    call,
    decoding,
    estimates,
    fp8,
    fp32,
    i32,
    i64,
    kernel,
    only,
    op,
    tensor_list,
    u8,
)
from tests.workloads.test_serving_ops import CASES
from tracelens_graph.trace.ops import Arg, Op
from tracelens_graph.workloads import Hints, plan
from tracelens_graph.workloads.known_ops import ATEN, SERVING

MM = op("aten::mm", bf16(48, 96), bf16(96, 80))
EXPERTS = (bf16(32, 2048), bf16(64, 1536, 2048), bf16(64, 2048, 768), fp32(32, 4), i32(32, 4))
MEMSET = kernel("Memset (Device)", 64)


def rows(made):
    return [(part.positions, part.category) for part in plan(made, Hints())]


def test_helpers_and_memsets_go_with_the_main_kernel():
    made = call(MM, MEMSET, "nvjet_tst_64x8", "splitKreduce_kernel")
    assert rows(made) == [((1, 0, 2), "GEMM")]
    assert only(made).model.flops == 2 * 48 * 96 * 80


@pytest.mark.parametrize(
    ("own", "name", "category"),
    [
        (MM, "product", "GEMM"),
        (op("aten::mm"), "product", "GEMM"),
        (op("aten::_fused_rms_norm", bf16(8, 64), [64]), "vectorized_layer_norm_kernel", "RMSNorm"),
        (op("new::experts", *EXPERTS), "nvjet_tst_64x8", "MoE_fused"),
        (op("new::decode", bf16(4, 16, 576), bf16(900, 1, 576), bf16(4, 16, 512)), "_fwd_grouped_kernel_stage1", "MLA"),
        (op("new::rms_norm_v9", bf16(8, 64), bf16(64)), "product", "RMSNorm"),
        (op("new::thing", bf16(8, 64)), "product", "other"),
    ],
)
def test_the_op_refines_a_name_that_says_less(own, name, category):
    assert rows(call(own, name)) == [((0,), category)]


def test_an_expert_op_gives_each_job_its_row_and_counts_the_products_once():
    names = (
        "moe_align_block_size_kernel",
        "fused_moe_kernel",
        "silu_and_mul_kernel",
        "fused_moe_kernel",
        "moe_sum_kernel",
    )
    made = call(op("vllm::fused_experts", *EXPERTS), *names)
    assert rows(made) == [((0,), "MoE_aux"), ((1, 3), "MoE_unfused"), ((2,), "elementwise"), ((4,), "MoE_aux")]
    _, products, activation, total = (estimate.model for _, estimate in estimates(made))
    assert products.flops == 6 * 128 * 2048 * 768
    assert (activation.bytes, total.bytes) == (2 * 128 * 3 * 768, 2 * 2048 * (128 + 32))


def test_weights_and_top_k_can_come_from_nested_ops():
    nested = [
        op("Sort", bf16(32, 4), i32(32, 4)),
        op("aten::view", u8(32, 1536, 5888)),
        op("aten::view", u8(32, 1472, 3072)),
    ]
    own = op("vllm::moe_forward", bf16(32, 3072), bf16(32, 32))
    made = call(own, "_matmul_ogs_bf16xmxfp4_swiglu", "_matmul_ogs_bf16xmxfp4", nested=nested)
    up, down = (estimate.model for _, estimate in estimates(made))
    assert (up.flops, down.flops) == (4 * 128 * 3072 * 2944, 2 * 128 * 3072 * 2944)
    assert (up.weights, up.precision) == ("mxfp4", "bf16")
    assert "--model-config" in only(call(own, "_matmul_ogs")).missing


def test_with_no_weights_in_sight_a_nested_activation_gives_their_size():
    nested = [op("_moe_C::moe_align_block_size", i32(32, 4)), op("_C::silu_and_mul", bf16(128, 768), bf16(128, 1536))]
    own, names = op("vllm::moe_forward", bf16(32, 2048), bf16(32, 64)), ["fused_moe_kernel"] * 2
    assert only(call(own, *names, nested=nested)).model == only(call(op("fused_experts", *EXPERTS), *names)).model
    quantised = [*nested, op("_C::per_token_group_fp8_quant", bf16(32, 2048), fp8(32, 2048))]
    assert only(call(own, *names, nested=quantised)).model.weights == "fp8"
    assert only(call(own, *["fused_moe_kernel_gptq_awq"] * 2, nested=nested)).model is None
    assert only(call(own, *names, nested=[*nested, op("aten::index", i32(64))])).model is None


def test_a_stage_learns_of_expert_parallelism_from_the_op_around_it():
    weights = (bf16(16, 1536, 2048), bf16(16, 2048, 768))
    stage = op("aiter::ck_moe_stage1", bf16(32, 2048), *weights, i32(636), i32(20), i32(2), bf16(32, 4, 768), 4)
    layer = op("vllm::moe_forward", bf16(32, 2048), bf16(32, 64))
    assert only(call(stage, "moe_gemm", ancestors=[layer])).model.flops == 4 * 128 * 2048 * 768 / 4


@pytest.mark.parametrize("tokens", [1, 8, 16, 64])
def test_a_triton_launch_as_an_op_of_its_own(tokens):
    routing = (fp32(tokens, 4), i32(64, tokens), i32(64), 4)
    up = op("fused_moe_kernel", bf16(tokens, 2048), EXPERTS[1], bf16(tokens * 4, 1536), *routing)
    down = op("fused_moe_kernel", bf16(tokens * 4, 768), EXPERTS[2], bf16(tokens, 4, 2048), *routing)
    flops = [only(call(own, "fused_moe_kernel")).model.flops for own in (up, down)]
    assert flops == [16 * tokens * 2048 * 768, 8 * tokens * 2048 * 768]
    tensors = (bf16(tokens, 16, 576), bf16(9000, 1, 576), i32(tokens + 1), i32(9000), fp32(tokens, 16, 8, 512))
    stage = call(op("_fwd_grouped_kernel_stage1", *tensors, 513), "_fwd_grouped_kernel_stage1")
    assert only(stage, decoding(tokens, 100)).model.flops == 2 * 16 * tokens * 100 * 1088


def test_an_odd_expert_is_a_shared_one():
    own = op("sglang::inplace_fused_experts", bf16(1, 64), bf16(257, 32, 64), bf16(257, 64, 16), i32(1, 9))
    model = only(call(own, "fused_moe_kernel", "fused_moe_kernel")).model
    assert (model.experts, model.top_k, model.shared_experts, model.flops) == (256, 8, 1, 6 * 9 * 64 * 16)


def test_an_op_that_quantises_runs_at_the_narrow_peak():
    own = op("new::linear", bf16(48, 2048), fp8(3072, 2048), fp32(24, 16))
    (_, quantise), (_, product) = estimates(call(own, "per_token_group_quant_kernel", "fp8_gemm_kernel"))
    assert (quantise.model.bytes, product.model.precision) == (3 * 48 * 2048, "fp8")
    assert only(call(own, "w8a16_gemm_kernel")).model.precision == "bf16"


def test_a_wrapper_does_not_repeat_the_work_of_the_op_inside_it():
    wrapper = op("vllm::rocm_unquantized_gemm", bf16(48, 96), bf16(80, 96))
    assert only(call(wrapper, "prepare", nested=[MM])).model is None
    assert only(call(wrapper, "direct_copy_kernel", nested=[MM])).model is None


@pytest.mark.parametrize(
    ("own", "names", "reason"),
    [
        (op("new::linear", bf16(32, 2048), bf16(2048, 32)), ["gemm"], "several layouts"),
        (op("new::mlp", bf16(8, 64), bf16(256, 64), bf16(64, 256)), ["gemm", "gemm"], "several products"),
        (op("new::masked", fp8(8, 512, 64), fp8(8, 4096, 64), i32(8)), ["m_grouped_gemm_masked"], "capacity"),
        (op("new::lookup", bf16(150_000, 64), i64(8)), ["elementwise_kernel"], "table"),
        (op("new::split_k_reduce", fp32(4, 8, 512), bf16(8, 512)), ["splitKreduce_kernel"], "helper"),
        (op("aten::mm"), ["gemm"], "record_shapes"),
        (op("aten::bmm", bf16(2, 8, 0), bf16(2, 0, 16)), ["gemm"], "empty"),
        (op("aten::add", Arg("c10::Float6", (4,)), Arg("c10::Float6", (4,))), ["elementwise_kernel"], "c10::Float6"),
        (op("aten::_foreach_add_", tensor_list(), 1), ["multi_tensor_apply_kernel"], "over 30 tensors"),
        (op("new::thing", bf16(8, 64)), ["product"], "--rules"),
    ],
)
def test_no_model_says_why(own, names, reason):
    estimate = only(call(own, *names))
    assert estimate.model is None
    assert reason in estimate.missing


def test_kernels_without_a_model_keep_a_row_for_each_name():
    made = call(op("Region"), "gemm_a", "splitKreduce_kernel", MEMSET, "gemm_b", "gemm_a", "rms_norm_kernel")
    assert rows(made) == [((0, 4, 1), "GEMM"), ((3, 2), "GEMM"), ((5,), "RMSNorm")]


def test_a_copy_to_the_host_has_bytes_and_no_roofline():
    model = only(call(op("aten::copy_", fp32(100), fp32(100)), kernel("Memcpy DtoH (Device -> Pinned)", 400))).model
    assert (model.bytes, model.has_roofline) == (400, False)


def test_a_collective_gets_its_size_and_its_ranks():
    sizes = {"Collective_name": "_allgather_base", "In_msg_nelems": 100, "Out_msg_nelems": 400, "Group_size": 4}
    model = only(call(op("record_param_comms", bf16(100), dtype="BFloat16", **sizes), "ncclDevKernel_Generic")).model
    assert (model.kind, model.message_bytes, model.bus_factor) == ("all_gather", 800, 0.75)


def test_a_custom_all_reduce_keeps_its_staging_copy_apart():
    own = op("sgl_kernel::all_reduce", 1, bf16(32, 64), bf16(32, 64))
    made = call(own, kernel("Memcpy DtoD", 4096), "void sglang::cross_device_reduce_1stage<__nv_bfloat16, 8>(int)")
    (_, copy), (_, reduction) = estimates(made)
    assert (copy.model.bytes, reduction.model.message_bytes, reduction.model.bus_factor) == (8192, 4096, 1.75)


_SIZES = st.sampled_from([-1, 0, 1, 1, 2, 4, 8, 16, 32, 64, 128, 512, 576, 2048, 10**19])
_DIMS = st.lists(_SIZES, max_size=5).map(tuple)
_TYPES = ["c10::BFloat16", "float", "int", "long int", "unsigned char", "c10::Float8_e4m3fn", "c10::Float6", ""]
_ARGS = st.one_of(
    st.builds(Arg, st.sampled_from(_TYPES), _DIMS, st.none() | _DIMS),
    st.builds(
        Arg, st.just("Scalar"), text=st.sampled_from(["0", "1", "-1", "4", "True", "[]", "[0, 9]", "NaN", "{}", "x"])
    ),
    st.builds(Arg, st.just("TensorList"), items=st.lists(_DIMS, max_size=2).map(tuple)),
)
_NAMES = [
    prefix + name.replace("*", "x")
    for table, prefix in ((ATEN, "aten::"), (SERVING, ""))
    for entries in table.values()
    for _, names, _ in entries
    for name in names.split()[:2]
]
_KERNELS = sorted(
    {name for case in CASES for name in case.kernels} | {"x", "splitKreduce_kernel", "Memset", "Memcpy HtoD"}
)


@st.composite
def odd_calls(draw):
    """A real op with a few arguments replaced, or any name with any arguments."""
    case = draw(st.sampled_from(CASES))
    args = list(case.op.args)
    for _ in range(draw(st.integers(0, 2))):
        args[draw(st.integers(0, len(args) - 1))] = draw(_ARGS)
    args = draw(st.just(args) | st.lists(_ARGS, max_size=7))
    name = draw(st.sampled_from([case.op.name, "new::thing"]) | st.sampled_from(_NAMES))
    kernels = draw(st.just(case.kernels) | st.lists(st.sampled_from(_KERNELS), min_size=1, max_size=4))
    return call(Op(name, tuple(args)), *kernels)


@settings(max_examples=400)
@given(odd_calls())
def test_any_call_gets_finite_work_or_a_reason(made):
    for _, estimate in estimates(made, decoding(2, 100), context_length=50, eager=True):
        model = estimate.model
        assert (model.flops >= 0 and 0 <= model.bytes < math.inf) if model else estimate.missing
