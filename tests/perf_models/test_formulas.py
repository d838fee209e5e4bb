import itertools
import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perf_models import (
    Attention,
    AttentionLengths,
    Collective,
    Conv,
    Copy,
    Device,
    DType,
    Gemm,
    Moe,
    Transfer,
    device,
    devices,
    roofline,
)

GPU = Device(
    name="Round",
    bandwidth_gb_per_s=1000,
    peak_tflops={"bf16": 100},
    attainable={"bandwidth": 0.8, "bf16": 0.5},
    estimated=("bf16",),
)


def gemm(**changes):
    return Gemm(**{"m": 10, "n": 20, "k": 64, "a": "bf16", "b": "bf16", "out": "bf16", **changes})


def moe(**changes):
    sizes = {"tokens": 3, "experts": 4, "top_k": 2, "hidden": 100, "intermediate": 10}
    return Moe(**{**sizes, "x": "bf16", "weights": "fp8", "out": "bf16", **changes})


@pytest.mark.parametrize(
    ("a", "b", "size", "precision"),
    [
        ("bf16", "bf16", 1280 + 2560, "bf16"),
        ("fp8", "fp8", 640 + 1280, "fp8"),
        ("fp16", "int4", 1280 + 640, "fp16"),
        ("bf16", "mxfp4", 1280 + 640 + 40, "bf16"),
        ("mxfp8", "mxfp4", 660 + 680, "fp8"),
        ("nvfp4", "nvfp4", 320 + 40 + 640 + 80, "fp4"),
    ],
)
def test_a_product_runs_in_its_wider_operand_and_block_formats_carry_their_scales(a, b, size, precision):
    model = gemm(a=a, b=b)
    assert (model.flops, model.bytes, model.precision) == (25_600, size + 400, precision)


def test_dtypes_go_by_any_common_name():
    assert gemm(a="torch.bfloat16", b=DType.BF16, out="BF16") == gemm()
    assert DType("float8_e4m3fn") is DType.FP8
    assert pickle.loads(pickle.dumps(gemm())) == gemm()
    assert type(gemm().parameters()["a"]) is str


@pytest.mark.parametrize("changes", [{"a": "fp9"}, {"m": -1}, {"k": math.nan}, {"scale_bytes": math.inf}])
def test_bad_sizes_and_dtypes_are_refused(changes):
    with pytest.raises(ValueError, match=r"fp9|at least 0"):
        gemm(**changes)


@pytest.mark.parametrize("local", [4, 2])
def test_active_experts_are_the_mean_over_all_routings(local):
    routings = itertools.product(itertools.combinations(range(4), 2), repeat=3)
    counts = [len({expert for chosen in routing for expert in chosen if expert < local}) for routing in routings]
    model = moe(local_experts=local)
    assert model.active_experts == pytest.approx(sum(counts) / len(counts))
    assert model.active_experts_range == (min(counts), max(counts))


def test_expert_bytes_have_a_range_and_the_stages_add_up():
    activations = 2 * (300 + 6 * 20 + 6 * 10 + 600)
    assert moe().bytes_range == (2 * 3000 + activations, 4 * 3000 + activations)
    assert moe(stage="up").bytes + moe(stage="down").bytes == pytest.approx(moe().bytes)
    assert moe(fused=True).bytes_range[0] == 2 * 3000 + 2 * 600


def test_flops_follow_gating_shared_experts_and_the_ranks_share():
    assert moe().flops == 6 * 6 * 1000
    assert moe(gated=False).flops == 4 * 6 * 1000
    assert moe(shared_experts=1).flops == 6 * 9 * 1000
    assert moe(local_experts=1).flops == 6 * 6 * 1000 / 4


@given(st.integers(1, 12), st.integers(1, 12), st.none() | st.integers(1, 14))
def test_causal_lengths_match_a_count_of_the_mask(queries, keys, window):
    seen = [(q, k) for q in range(keys - queries, keys) for k in range(keys) if 0 <= q - k < (window or keys)]
    lengths = AttentionLengths.uniform(batch=2, query_length=queries, kv_length=keys, causal=True, window=window)
    assert (lengths.pairs, lengths.keys) == (2 * len(seen), 2 * len({k for _, k in seen}))


def test_grouped_heads_and_an_fp8_cache_save_bytes_but_no_flops():
    lengths = AttentionLengths.uniform(batch=2, query_length=1, kv_length=100)
    model = Attention(lengths=lengths, heads=8, kv_heads=2, head_dim=64, q="bf16", kv="fp8", out="bf16")
    assert (model.flops, model.bytes, model.precision) == (4 * 8 * 200 * 64, 4096 + 200 * 2 * 128, "bf16")
    assert model.parameters()["keys"] == 200


def test_a_strided_pointwise_convolution_skips_inputs():
    sizes = {"input_size": (8, 8), "output_size": (4, 4), "kernel_size": (1, 1)}
    model = Conv(batch=1, in_channels=2, out_channels=3, x="fp32", **sizes)
    assert model.bytes == 4 * (32 + 6 + 48)
    assert model.parameters()["input_size"] == "8x8"


@pytest.mark.parametrize(
    ("kind", "ranks", "factor"),
    [("all_reduce", 8, 1.75), ("all_gather", 4, 0.75), ("broadcast", None, 1), ("all_reduce", None, None)],
)
def test_bus_factors(kind, ranks, factor):
    assert Collective(kind=kind, message_bytes=100, ranks=ranks).bus_factor == factor


def test_the_roofline_is_the_slower_of_compute_and_memory():
    square = roofline(gemm(m=1000, n=1000, k=1000), GPU)
    assert (square.compute_us, square.memory_us, square.time_us, square.bound) == (20, 6, 20, "compute")
    assert square.attainable_time_us == 40
    assert "estimate" in square.assumptions[0]
    thin = roofline(gemm(m=1, n=1000, k=1000), GPU)
    assert (thin.time_us, thin.bound, thin.assumptions) == (2.004, "memory", ())
    assert thin.attainable_time_us == pytest.approx(2.505)


def test_no_roofline_without_a_peak_or_across_a_link():
    assert roofline(gemm(a="fp8", b="fp8"), GPU) is None
    assert roofline(Transfer(message_bytes=100), GPU) is None
    assert roofline(Copy(elements=1000, x="fp32", out="fp32"), GPU).time_us == 0.008


@pytest.mark.parametrize("name", ["H100 SXM", "h100-sxm", "H100", "NVIDIA H100 80GB HBM3"])
def test_a_device_goes_by_several_spellings(name):
    assert device(name).bandwidth_gb_per_s == 3350


def test_every_entry_of_the_table_is_whole():
    for name, entry in devices().items():
        assert device(name) is entry
        assert entry.sources
        assert {"fp32", "fp16"} <= entry.peak_tflops.keys() <= {dtype.precision for dtype in DType}
        assert {*entry.attainable, *entry.estimated} <= {"bandwidth", "cache", *entry.peak_tflops}
        assert all(0 < share <= 1 for share in entry.attainable.values())
