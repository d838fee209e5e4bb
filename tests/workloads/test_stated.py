"""A config's ops, whose operands are stated, get the same work as traced ones."""

import pytest

from perf_models import DType
from tests.workloads.calls import bf16, call, decoding, fp32, group, only, op
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.workloads import Hints, Tensor, work_of

T, H, W = 32, 2048, 768


def tensor(*dims, dtype="bf16"):
    return Tensor(DType(dtype), dims)


def model(name, load=None, kernel="kernel", **operands):
    work = work_of(name, [kernel], Hints(sliding_window=0), **operands)
    estimate = work(load) if callable(work) else work
    assert estimate.model, estimate.missing
    return estimate.model


@pytest.mark.parametrize("kernel", ["cutlass_80_tensorop_s1688gemm_128x128", "nvjet_sss_128x128", "ampere_sgemm_32x32"])
def test_fp32_products_have_one_peak_on_both_paths(kernel):
    stated = model("gemm", kernel=kernel, x=tensor(T, H, dtype="fp32"), w=tensor(W, H, dtype="fp32"))
    assert stated == only(call(op("aten::mm", fp32(T, H), fp32(H, W)), kernel)).model
    assert stated.precision == ("fp32" if "sgemm" in kernel else "tf32")


@pytest.mark.parametrize(("dtype", "bits"), [("int4", 4), ("mxfp4", 4.25), ("int8", 8), ("fp8", 8)])
def test_stated_weights_keep_their_format(dtype, bits):
    found = model("gemm", x=tensor(T, H), w=tensor(W, H, dtype=dtype), out=tensor(T, W), bias=tensor(W), scale_bytes=96)
    assert (found.precision, found.bytes) == ("bf16", W * H * bits / 8 + 2 * (T * H + T * W + W) + 96)


@pytest.mark.parametrize(("stage", "matrices"), [("both", 3), ("up", 2), ("down", 1)])
def test_experts_of_one_rank_with_a_shared_one(stage, matrices):
    weights = {"w1": tensor(17, 2 * W, H), "w2": tensor(17, H, W)}
    found = model("experts", x=tensor(T, H), **weights, top_k=4, experts=64, shared=1, stage=stage, fused=False)
    assert found.flops == 2 * matrices * H * W * T * (4 * 16 / 64 + 1)


@pytest.mark.parametrize(("served", "keys"), [(None, 2500), ("decode", 2000), ("prefill", 500)])
def test_attention_serves_its_group_of_a_mixed_step(served, keys):
    load = StepLoad("mixed", 3, 30, prefill=group((28, 500)), decode=group((1, 1000), (1, 1000)))
    cache = tensor(T, 8, 128, dtype="fp8")
    found = model("attention", load, q=tensor(T, 32, 128), k=cache, v=cache, group=served)
    assert (found.lengths.keys, found.kv) == (keys, DType.FP8)


def test_mla():
    found = model("mla", decoding(8, 1000), q=tensor(8, 16, 576), k=tensor(8, 1, 576), latent=512)
    assert found.flops == 2 * 16 * 8000 * (576 + 512)


@pytest.mark.parametrize(
    ("name", "operands", "size"),
    [
        ("norm", {"x": tensor(T, H), "weight": tensor(H), "residual": tensor(T, H)}, 8 * T * H + 2 * H),
        ("norm", {"x": tensor(T, H), "weight": tensor(H), "out": tensor(T, H, dtype="fp8")}, 3 * T * H + 2 * H),
        ("quantize", {"x": tensor(T, H), "out": tensor(T, H, dtype="nvfp4")}, T * H * (2 + 4.5 / 8)),
        ("rope", {"q": tensor(T, 8, 64), "table": tensor(1, 32), "index": tensor(T, dtype="int64")}, T * 32 * 34),
        ("cache_write", {"k": tensor(T, H), "cache_dtype": DType.FP8}, 3 * T * H),
        ("gated_activation", {"x": tensor(T, 2 * W), "out": tensor(T, W)}, 6 * T * W),
        ("stream", {"x": tensor(T, W), "out": tensor(T, W, dtype="fp32")}, 6 * T * W),
        ("sum", {"x": tensor(T, 4, H), "dim": 1}, 10 * T * H),
        ("top_k", {"x": tensor(T, 64), "k": 4}, T * (2 * 64 + 10 * 4)),
        ("embedding", {"table": tensor(50000, H), "index": tensor(T, dtype="int64")}, 4 * T * H + 8 * T),
        ("sample", {"logits": tensor(T, 50000)}, T * (100000 + 8)),
    ],
)
def test_streaming_ops(name, operands, size):
    assert model(name, **operands).bytes == size


def test_sizes_that_do_not_fit_give_a_reason():
    assert work_of("gemm", [], Hints(), x=tensor(T, H), w=tensor(W, W)).missing


def test_a_stated_dtype_is_spelled_as_in_a_trace():
    assert [tensor(1, dtype=name).trace_type for name in ("bf16", "int64", "mxfp4")] == [
        bf16().type,
        "long int",
        "mxfp4",
    ]
