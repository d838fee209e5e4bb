"""Projections of the step in steps.py. Its layer has 12 + 4 + 100 + 50 = 166 million weights, and its head 100."""

import pytest
from pytest import approx

from tests.builders import annotation, write_trace
from tests.projection.steps import ATTENTION_US, LATENCY_US, PRODUCTS, decode_report, gpu_file, product_us
from tests.reports import GEMM, report_of, rocm_capture, rocm_replay
from tracelens_graph import TraceError, project

GIB = 2**30


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return decode_report(tmp_path_factory.mktemp("step"))


def after(projection, category, part=None):
    ops = projection.ops
    return ops.after_us[(ops.category == category) & ((ops.part == part) | (part is None))].sum()


def test_no_change_gives_the_measured_step(report):
    measured = sum(product_us(name, 10) for name in PRODUCTS) + ATTENTION_US + 3 * LATENCY_US + 5 + 4
    found = project(report)
    assert (found.gpu_us, found.gpu_us_min, found.gpu_us_max) == approx((measured,) * 3, abs=0.01)
    assert found.tokens_per_s == approx(10e6 / measured, rel=1e-4)
    assert (found.requests, found.context_length, found.weights, found.kv_dtype) == (10, 100, "bf16", "bf16")
    assert set(found.ops.scaled) == {"kept"}


def test_naming_the_measured_settings_changes_nothing(report, tmp_path):
    same = {"requests": 10, "context_length": 100, "weights": "bf16", "kv_dtype": "bfloat16", "tensor_parallel": 1}
    assert project(report, device=gpu_file(tmp_path), **same).gpu_us == approx(project(report).gpu_us)


def test_a_larger_batch_reads_the_same_weights(report):
    found = project(report, requests=100)
    assert after(found, "GEMM") == approx(sum(product_us(name, 100) for name in PRODUCTS), abs=0.01)
    assert found.gpu_us_min < found.gpu_us < found.gpu_us_max
    assert found.ops.after_us.sum() == approx(found.gpu_us)
    assert found.ops.change_us.abs().is_monotonic_decreasing


def test_a_large_batch_is_bound_by_compute(report, tmp_path):
    slow = gpu_file(tmp_path, name="Slow", peak_tflops={"bf16": 10})
    found = project(report, requests=10_000, device=slow)
    assert after(found, "GEMM", "lm_head") == approx(2 * 10_000 * 100e6 / 10e6, rel=1e-3)


def test_a_longer_context_changes_only_attention(report):
    """10 requests x 10,000 keys x 4,000 values x 2 bytes are 800 us. The tail is 10 us, and the latency 7."""
    found = project(report, context_length=10_000)
    assert found.ops.category[found.ops.change_us != 0].tolist() == ["SDPA_fwd"]
    # The measured 20 us were 8.08 of bytes, 4.47 of tail, 7 of latency and 0.45 of excess, which grows 100 times.
    assert 800 + 10 + 7 <= after(found, "SDPA_fwd") <= 800 + 10 + 7 + 45.1
    assert found.cache_gib == approx(800e6 / GIB)


def test_twice_the_bandwidth_halves_all_but_the_latency(report, tmp_path):
    found = project(report, device=gpu_file(tmp_path, name="Fast", bandwidth_gb_per_s=2000))
    assert after(found, "GEMM", "lm_head") == approx((product_us("head", 10) - 3) / 2 + 3, abs=0.01)
    assert any("never on Fast or Round" in text for text in found.assumptions)


def test_a_gpu_without_attainable_shares_gets_the_measured_ones(report, tmp_path):
    found = project(report, device=gpu_file(tmp_path, name="Twin", attainable=None))
    assert found.gpu_us == approx(project(report).gpu_us)


def test_fp8_halves_the_layers_weights_and_adds_quantising(report):
    found = project(report, weights="fp8")
    assert after(found, "GEMM", "mlp") == approx(150 + 2 * 3 + 10 * (27_000 + 2 * 52_000) / 1e6, abs=0.01)
    assert after(found, "GEMM", "lm_head") == approx(product_us("head", 10), abs=0.01)
    assert after(found, "GroupQuant") == approx(4 * 2 + 3 * 10 * 31_000 / 1e6)
    assert found.weights_gib == approx((166e6 + 2 * 200e6) / GIB, rel=1e-4)


@pytest.mark.parametrize(("weights", "bytes_each"), [("int4", 0.5 + 2.5 / 128), ("AWQ", 0.5 + 2.5 / 128), ("int8", 1)])
def test_a_format_that_the_gpu_cannot_multiply_is_widened(report, weights, bytes_each):
    """150 million weights cost 4 FLOPs each at 100 TFLOP/s, and each of the two kernels 5 us more."""
    found = project(report, weights=weights)
    assert after(found, "GEMM", "mlp") == approx(150 * bytes_each + 1.58 + 2 * 3 + 6 + 2 * 5, abs=0.01)
    assert after(found, "GroupQuant") == 0


def test_an_fp8_cache_is_half_as_large(report):
    wide, narrow = (project(report, context_length=10_000, kv_dtype=dtype) for dtype in ("bf16", "fp8"))
    assert narrow.cache_gib == approx(wide.cache_gib / 2)
    assert wide.gpu_us - narrow.gpu_us == approx(400 - 400e6 * 4 / 100e6, abs=1)


def test_tensor_parallelism_splits_the_weights_and_adds_collectives(report):
    found = project(report, tensor_parallel=4)
    assert found.weights_gib == approx(2 * (166e6 + 200e6) / 4 / GIB, rel=1e-3)
    assert found.cache_gib == approx(8e6 / 4 / GIB)
    # Two blocks and the embedding each sum 40 kB, which crosses the link 1.5 times at 70% of 100 GB/s.
    ops = found.ops.set_index("op")
    assert ops.after_us["all_reduce"] == approx(3 * (8 + 1.5 * 0.4 / 0.7))
    assert ops.after_us["all_gather"] == approx(8 + 0.75 * 10 / 0.7, rel=1e-4)
    assert "never checked" in found.assumptions[0] and "70% of 100 GB/s" in found.assumptions[1]


@pytest.mark.parametrize(
    ("links", "ranks", "said"),
    [
        ({"link_gb_per_s": None}, 2, "31 GB/s over PCIe"),
        ({"peer_gb_per_s": 20}, 4, "60 GB/s"),
        ({}, 10, "50 GB/s over a network"),
    ],
)
def test_the_link_depends_on_the_gpu_and_the_ranks(report, tmp_path, links, ranks, said):
    assert said in project(report, tensor_parallel=ranks, device=gpu_file(tmp_path, **links)).assumptions[1]


def test_one_gpu_takes_the_whole_model_and_no_collectives(tmp_path):
    halved = decode_report(tmp_path, all_reduce_us=12, distributedInfo={"rank": 0, "world_size": 2})
    assert (project(halved).tensor_parallel, after(project(halved), "Communication")) == (2, approx(24))
    found = project(halved, tensor_parallel=1)
    assert after(found, "Communication") == 0
    assert found.weights_gib == approx(2 * project(halved).weights_gib)


def test_all_reduces_over_unknown_ranks_allow_no_other_size(tmp_path):
    report = decode_report(tmp_path, all_reduce_us=12)
    assert after(project(report, requests=20), "Communication") > 24
    with pytest.raises(TraceError, match="does not say over how many ranks"):
        project(report, tensor_parallel=4)


def test_a_graph_that_attends_within_its_own_tokens_is_no_decode_step(tmp_path):
    attention = ("aten::_scaled_dot_product_flash_attention", [[1, 8, 256, 64]] * 3, "flash_fwd_kernel")
    launches = [("aten::mm", [[256, 512], [512, 1536]], GEMM), attention]
    write_trace(tmp_path / "capture/graph.json", rocm_capture(256, launches))
    replays = [event for n in (1, 2, 3) for event in rocm_replay(n, 500 * n, [(name, 50) for *_, name in launches])]
    replays += [annotation(f"ProfilerStep#{n}", 500 * n - 10, 400) for n in (1, 2, 3)]
    with pytest.raises(TraceError, match="several new tokens of each sequence"):
        project(report_of(tmp_path, replays), requests=64)


def test_memory_fits_up_to_a_number_of_requests(report, tmp_path):
    """90% of 1 GiB is 966.4 MB. The weights take 732 of them, and a request 0.8."""
    assert project(report).max_requests == 292
    assert (project(report, requests=292).fits, project(report, requests=293).fits) == (True, False)
    unknown = project(report, device=gpu_file(tmp_path, memory_gib=None))
    assert (unknown.fits, unknown.max_requests) == (None, None)
    assert "add memory_gib" in unknown.assumptions[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"requests": 0}, "requests: 0 is not a number from 1"),
        ({"requests": 2.5}, "not a whole number"),
        ({"requests": [8, 16]}, "requests: "),
        ({"context_length": float("nan")}, "context_length: nan"),
        ({"weights": "fp64"}, "weights: 'fp64' is not one of bf16"),
        ({"kv_dtype": "half-ish"}, "kv_dtype: 'half-ish'"),
        ({"device": "H9000"}, "unknown device"),
        ({"tensor_parallel": 3}, "20 heads do not split over 3 ranks"),
        ({"graph_sizes": 8}, "expected a list"),
    ],
)
def test_a_bad_change_is_named(report, change, message):
    with pytest.raises(TraceError, match=message):
        project(report, **change)


def test_a_device_file_inherits_its_bases_memory_and_link(report, tmp_path):
    (path := tmp_path / "capped.toml").write_text('version = 1\nbase = "H200"\nattainable = { bf16 = 0.6 }')
    found = project(report, device=path, tensor_parallel=2)
    assert found.memory_gib == 141
    assert "450 GB/s" in found.assumptions[1]
