"""Measures the best bandwidth and GEMM rates that PyTorch reaches on this GPU, as shares of the table's peaks.

    python scripts/measure_attainable.py "H100 SXM"

It needs torch and a GPU, and takes under a minute. The last line goes into perf_models/devices.toml or a device file.
"""

import statistics
import sys
from functools import partial

import torch

from perf_models import device

GEMM_SIZES = [(4096, 4096, 4096), (8192, 8192, 8192), (4224, 8192, 8192), (8448, 4096, 16384)]
STREAM_ELEMENTS = 1 << 30  # far beyond any cache
DTYPES = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp8": torch.float8_e4m3fnuz if torch.version.hip else torch.float8_e4m3fn,
}


def seconds(run, repeats=10):
    """The median time of one call, with the launches queued ahead of the GPU."""
    for _ in range(3):
        run()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    for mark in marks:
        run()
        mark.record()
    torch.cuda.synchronize()
    return statistics.median(marks[i].elapsed_time(marks[i + 1]) for i in range(repeats)) / 1e3


def best_gb_per_s():
    """The best of a copy, a sum of two tensors and a reduction, counting bytes read and written."""
    x, y, out = (torch.randn(STREAM_ELEMENTS, device="cuda") for _ in range(3))
    runs = [(2, lambda: out.copy_(x)), (3, lambda: torch.add(x, y, out=out)), (1, x.sum)]
    return max(passes * x.nbytes / seconds(run) / 1e9 for passes, run in runs)


def gemm_tflops(precision, m, n, k):
    """On random data: zeros draw less power and so run faster than any real model."""
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    a, b = (torch.randn(rows, k, device="cuda").to(DTYPES[precision]) for rows in (m, n))
    run = partial(torch.mm, a, b.T)
    if precision == "fp8":
        one = torch.ones((), device="cuda")
        run = partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    return 2 * m * n * k / seconds(run) / 1e12


def main(name):
    gpu = device(name)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, against the peaks of {gpu.name}")
    rates = {"bandwidth": best_gb_per_s()}
    for precision in DTYPES:
        if precision in gpu.peak_tflops:
            rates[precision] = max(gemm_tflops(precision, *size) for size in GEMM_SIZES)
    peaks = {"bandwidth": gpu.bandwidth_gb_per_s, **gpu.peak_tflops}
    for figure, rate in rates.items():
        print(f"{figure}: {rate:.0f} of {peaks[figure]}")
    print("attainable = { " + ", ".join(f"{key} = {rate / peaks[key]:.2f}" for key, rate in rates.items()) + " }")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
