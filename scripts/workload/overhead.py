"""Times synchronised replays of a graph of 500 small kernels, then eager launches, in microseconds."""

import json
import statistics
import time

import kernels
import torch


def median_us(action, calls, rounds):
    times = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            action()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times)


x, residual, weight = (torch.ones(shape, device="cuda") for shape in ((4, 256), (4, 256), (256,)))


def launch():
    kernels.add_rmsnorm(x, residual, weight, 1e-6)


def replay():
    graph.replay()
    torch.cuda.synchronize()


launch()
x.add_(1)
graph = torch.cuda.CUDAGraph()
start = time.perf_counter()
with torch.cuda.graph(graph):
    for _ in range(500):
        x.add_(1)
captured = time.perf_counter()
replay()
first = {"capture_us": (captured - start) * 1e6, "first_replay_us": (time.perf_counter() - captured) * 1e6}
print(json.dumps({**first, "replay_us": median_us(replay, 1, 2000), "launch_us": median_us(launch, 200, 100)}))
