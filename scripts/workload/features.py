"""features.py TRACE: autotuned, precompiled and Inductor kernels, many captures, and the program's own profiler."""

import json
import sys
import time

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 512)], key=["n"])
@triton.jit
def tuned_double(X, Y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + i, 2 * tl.load(X + i, i < n), i < n)


@triton.jit
def kept_copy(X, Y, BLOCK: tl.constexpr):
    tl.store(Y + tl.arange(0, BLOCK), tl.load(X + tl.arange(0, BLOCK)))


def double(x):
    y = torch.empty_like(x)
    tuned_double[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
    return y


def mixed(x):
    return double(x.sin()) + 1


def capture(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph


x = torch.rand(64, 64, device="cuda")
scratch = torch.empty_like(x)
compiled = torch.compile(mixed, fullgraph=True)
with_graphs = torch.compile(lambda x: x.cos() * 3, mode="reduce-overhead")
kept = kept_copy.warmup(x, scratch, 64, grid=(1,))
torch.testing.assert_close(compiled(x), mixed(x))
for _ in range(4):
    torch.testing.assert_close(with_graphs(x), x.cos() * 3)

start = time.perf_counter()
graphs = [capture(lambda: compiled(x)) for _ in range(20)]
in_a_row = time.perf_counter()
for _ in range(20):
    capture(lambda: double(x)).replay()
times = {
    "capture_us": (in_a_row - start) / 20 * 1e6,
    "capture_and_replay_us": (time.perf_counter() - in_a_row) / 20 * 1e6,
}

with torch.profiler.profile(record_shapes=True) as profile:
    double(x)
    compiled(x)
    kept[(1, 1, 1)](x, scratch, 64)
    graphs[0].replay()
    capture(lambda: double(x)).replay()
    torch.cuda.synchronize()
profile.export_chrome_trace(sys.argv[1])
print(json.dumps(times))
