"""Operands that are turned, split, passed apart or not listed."""

import pytest

from tests.reports import GEMM
from tests.workloads.calls import bf16, call, fp8, fp32, i32, i64, only, op, u8

GROUPED = "cutlass::device_kernel<GemmUniversal<GroupProblemShape>>"


def work(made):
    model = only(made).model
    return model.flops, model.bytes


def test_groups_that_split_k_each_write_a_matrix():
    made = call(op("aten::_grouped_mm", bf16(100, 803), bf16(803, 200), i32(8)), GROUPED)
    assert work(made) == (2 * 100 * 803 * 200, 2 * (803 * 300 + 8 * 100 * 200))


def test_an_fp8_weight_gradient_runs_in_fp8():
    made = call(op("aten::_scaled_grouped_mm", fp8(96, 800), fp8(800, 208), fp32(768), fp32(1664), i32(8)), GROUPED)
    assert (only(made).model.precision, work(made)[1]) == ("fp8", 800 * 304 + 2 * 8 * 96 * 208)


def test_groups_that_split_n():
    made = call(op("aten::_grouped_mm", bf16(4, 100, 300), bf16(300, 5000), i32(4)), GROUPED)
    assert work(made) == pytest.approx((2 * 100 * 300 * 5000, 2 * (4 * 100 * 300 + 5000 * 400)))


@pytest.mark.parametrize(
    ("name", "result", "out_bytes"), [("lib::product", (), 2), ("lib::wgrad_gemm_accum", (fp32(200, 100),), 4)]
)
def test_a_weight_gradient_shares_its_operands_rows(name, result, out_bytes):
    model = only(call(op(name, bf16(4096, 100), bf16(4096, 200), *result), GEMM)).model
    assert (model.k, model.m * model.n, model.precision) == (4096, 20_000, "bf16")
    assert model.bytes == 2 * 4096 * 300 + out_bytes * 20_000


@pytest.mark.parametrize(
    ("a", "turn_a", "b", "turn_b"),
    [(u8(200, 64), 1, u8(100, 64), 0), (u8(64, 200), 0, u8(100, 64), 0), (u8(64, 200), 0, u8(64, 100), 1)],
)
def test_transformer_engines_three_layouts(a, turn_a, b, turn_b):
    made = call(op("tex_ts::te_gemm_ts", a, fp32(1), 0, 0, turn_a, b, fp32(1), 0, 0, turn_b, bf16(100, 200)), GEMM)
    model = only(made).model
    assert (model.m, model.n, model.k, model.precision) == (100, 200, 64, "fp8")


@pytest.mark.parametrize(
    ("name", "kernel", "inputs", "passes"),
    [
        ("LigerSiLUMulFunction", "_swiglu_forward_kernel", 2, 3),
        ("lib::geglu", "geglu_kernel", 2, 3),
        ("LigerSiLUMulFunctionBackward", "_swiglu_backward_kernel", 1, 5),
        ("BiasAddFunction", "vectorized_elementwise_kernel", 2, 3),
    ],
)
def test_an_output_that_is_not_among_the_inputs(name, kernel, inputs, passes):
    assert work(call(op(name, *[bf16(64, 1000)] * inputs), kernel))[1] == passes * 128_000


def test_a_dispatch_sends_each_token_to_each_of_its_experts():
    made = call(op("FusedDispatch", bf16(128, 7168), i64(128, 8), fp32(128, 8)), "deep_ep::intranode::dispatch<8, 768>")
    assert work(made) == (0, 128 * 8 * 7168 * 2)
