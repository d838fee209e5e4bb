"""A decode step of one layer, on a GPU with round peaks, so that projections can be worked out by hand.

A megabyte takes 1 us, and arithmetic next to nothing. Each kernel takes its bytes' time and 3 us of latency.
"""

import json

from tests.builders import eager, write_trace
from tests.reports import ALL_REDUCE, GEMM, decode
from tests.reports import quietly as analyze_quietly

GPU = {
    "version": 1,
    "name": "Round",
    "bandwidth_gb_per_s": 1000,
    "peak_tflops": {"bf16": 1e6, "fp8": 1e6, "fp32": 100},
    "attainable": {"bandwidth": 1, "bf16": 1, "fp8": 1},
    "memory_gib": 1,
    "link_gb_per_s": 100,
}
HIDDEN, WIDE, VOCABULARY = 2000, 25_000, 50_000
LATENCY_US = 3
ATTENTION_US = 20
PRODUCTS = {  # outputs and inputs
    "qkv": (3 * HIDDEN, HIDDEN),
    "out": (HIDDEN, HIDDEN),
    "up": (2 * WIDE, HIDDEN),
    "down": (HIDDEN, WIDE),
    "head": (VOCABULARY - 1, HIDDEN),
}


def gpu_file(folder, **changes):
    figures = {key: value for key, value in (GPU | changes).items() if value is not None}
    (path := folder / f"{figures['name']}.json").write_text(json.dumps(figures))
    return path


def product_us(name, rows):
    n, k = PRODUCTS[name]
    return 2 * (n * k + rows * (n + k)) / 1e6 + LATENCY_US


def _calls(rows, all_reduce_us):
    def product(name):
        n, k = PRODUCTS[name]
        return "aten::mm", [[rows, k], [k, n]], GEMM, product_us(name, rows)

    norm = ("_C::rms_norm", [[rows, HIDDEN], [rows, HIDDEN], [HIDDEN]], "vllm::rms_norm_kernel", LATENCY_US)
    heads = [rows, 20, 100]
    attention = ("vllm::unified_attention_with_output", [heads] * 4, "flash_fwd_splitkv_kernel", ATTENTION_US)
    activation = ("_C::silu_and_mul", [[rows, WIDE], [rows, 2 * WIDE]], "vllm::act_and_mul_kernel", 5)
    summed = [("vllm::all_reduce", [[rows, HIDDEN]], ALL_REDUCE, all_reduce_us)] if all_reduce_us else []
    sample = ("aten::argmax", [[rows, VOCABULARY - 1]], "at::native::reduce_kernel<ArgMaxOps<float>>", 4)
    return [
        *(norm, product("qkv"), attention, product("out"), *summed),
        *(norm, product("up"), activation, product("down"), *summed),
        *(norm, product("head"), sample),
    ]


def decode_report(folder, requests=10, all_reduce_us=0, **metadata):
    """Three steps of requests with 100 cached tokens each."""
    events = []
    for step in range(3):
        at = 10_000 * step + 10
        events.append(decode(requests, at - 8, 9000))
        for name, dims, kernel, duration in _calls(requests, all_reduce_us):
            events += eager(name, dims, kernel, len(events), at, duration)
            at += round(duration) + 10
    return analyze_quietly(write_trace(folder / "trace.json", events, **metadata), device=gpu_file(folder))
