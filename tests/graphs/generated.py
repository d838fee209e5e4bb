"""Random decoders, the profiles of their capture, and their replays on a simulated GPU."""

import random
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, islice
from typing import NamedTuple

from tests.builders import H200, MI300X, annotation, api, document, kernel, op, write_trace
from tests.graphs.scoring import Profile
from tests.reports import decode

ADD = "void at::native::vectorized_elementwise_kernel<8, at::native::CUDAFunctor_add<c10::BFloat16>>(int)"
_CALLS = {"kernel": "LaunchKernel", "gpu_memcpy": "MemcpyAsync", "gpu_memset": "MemsetAsync"}
SIZES = (8, 16, 24)  # near enough to share their kernels
BATCHES = SIZES * 3


class Node(NamedTuple):
    kernel: str
    grid: int = 1
    duration: float = 2
    cat: str = "kernel"


class Call(NamedTuple):
    op: str | None
    dims: list
    nodes: list


def gemm(rows, k, n):
    """Like a library, it takes one kernel for many shapes, and splits a long K."""
    name = f"sm90_xmma_gemm_bf16_tilesize{16 if rows <= 16 else 64}x{128 if n > 2048 else 64}x64"
    nodes = [Node(name, -(-n // 128), 3 + k * n / 1e6), *[Node("splitKreduce_kernel", n // 64)] * (k > 4096)]
    return Call("aten::mm", [[rows, k], [k, n]], nodes)


def norm(rows, k, n):
    return Call("_C::rms_norm", [[rows, k], [k]], [Node("rms_norm_kernel", rows)])


def activation(rows, k, n):
    return Call("_C::silu_and_mul", [[rows, n], [rows, 2 * n]], [Node("act_and_mul_kernel", rows)])


def add(rows, k, n):
    return Call("aten::add", [[rows, k], [rows, k]], [Node(ADD, -(-rows * k // 1024))])


def attention(rows, k, n):
    nodes = [Node("Memset (Device)", cat="gpu_memset"), Node("flash_fwd_splitkv_kernel", 132, 15)]
    return Call("vllm::attention", [[rows, k // 128, 128]], [*nodes, Node("flash_fwd_combine_kernel", rows)])


def copy(rows, k, n):
    return Call("aten::copy_", [[rows, k], [rows, k]], [Node("Memcpy DtoD (Device -> Device)", cat="gpu_memcpy")])


def opaque(rows, k, n):
    """Neither name says what it does, and the grid is fixed."""
    return Call(f"acme::stage{n // 512}", [[rows, n]], [Node(f"k{k // 512}x{n // 512}", 132, 6)])


def bare(rows, k, n):
    return Call(None, [], [Node("_count_kernel", rows)])


@dataclass(frozen=True)
class Model:
    """A list of sections. Each has one branch, or several that fork and join; a branch lists (function, k, n)."""

    sections: list

    @classmethod
    def random(cls, seed, *, forks=False, layers=None):
        rng = random.Random(seed)

        def branch(longest):
            makers = rng.choices([gemm] * 4 + [norm, activation, add, attention, copy, opaque, bare], k=longest)
            return [(make, 512 * rng.randint(1, 12), 512 * rng.randint(1, 12)) for make in makers]

        layer = [[[(norm, 4096, 0), *branch(rng.randint(4, 8))]]]
        if forks:
            layer += [[branch(rng.randint(1, 4)) for _ in range(rng.choice([2, 2, 3]))], [branch(rng.randint(1, 3))]]
        return cls([[branch(2)], *layer * (layers or rng.randint(3, 6)), [[(norm, 4096, 0), (gemm, 4096, 32000)]]])

    def at(self, rows):
        return [[[make(rows, k, n) for make, k, n in branch] for branch in section] for section in self.sections]


@dataclass(frozen=True)
class Platform:
    """CUDA names no kernel at capture; ROCm gives no grid at replay."""

    rocm: bool = False
    warm_up: bool = False
    node_ids: bool = False
    crowding: float = 0.2  # how often a kernel finds the GPU full, and waits for those of the other branches

    @property
    def device(self):
        return MI300X if self.rocm else H200

    def call(self, name):
        return ("hip" if self.rocm else "cuda") + name

    def capture(self, graph, *, around=(), start=0):
        """The host's events. `around` are the names of annotations."""
        clock, events = count(start + 10, 10), []
        if self.warm_up:
            self._launch_all(graph, clock, events, run=True)
        begin = next(clock)
        events.append(api(begin, begin, name=self.call("StreamBeginCapture")))
        self._launch_all(graph, clock, events, run=False)
        end = next(clock)
        events.append(api(end, end, name=self.call("StreamEndCapture")))
        return events + [annotation(name, begin - 1, end - begin + 3) for name in around]

    def _launch_all(self, graph, clock, events, *, run):
        def wait():
            at = next(clock)
            events.append(api(at, at, name=self.call("StreamWaitEvent")))

        for section in graph:
            for number, branch in enumerate(section):
                if number < len(section) - 1:  # the last branch stays on the capturing stream
                    wait()
                for call in branch:
                    times = [next(clock) for _ in call.nodes]
                    events += [op(call.op, times[0] - 1, times[-1] - times[0] + 4, call.dims)] if call.op else []
                    for node, at in zip(call.nodes, times, strict=True):
                        named = {"kernel": node.kernel, "grid": [node.grid, 1, 1]}
                        known = named if self.rocm and node.cat == "kernel" else {}
                        events.append(api(at, at, name=self.call(_CALLS[node.cat]), **known))
                        events += [self._event(node, at, at + 2, 2, 7, True)] * run
            for _ in section[1:]:
                wait()

    def _event(self, node, correlation, start, duration, stream, with_grid, **args):
        args |= {"grid": [node.grid, 1, 1], "block": [128, 1, 1]} if with_grid and node.cat == "kernel" else {}
        return kernel(node.kernel, correlation, start, round(duration, 3), stream=stream, cat=node.cat, **args)

    def replay(self, graph, start, rng, *, graph_id=1):
        """One branch keeps the stream, the same in every replay of a graph, and each of the others gets a new one."""
        layout, ids, new_streams = random.Random(graph_id), count(graph_id << 32), count(100)
        correlation, ready = 10**9 + int(start), start + 5
        events = [api(correlation, start, name=self.call("GraphLaunch"))]
        for section in graph:
            streams = layout.sample([7, *islice(new_streams, len(section) - 1)], len(section))
            queues = [[(call, node, next(ids)) for call in branch for node in call.nodes] for branch in section]
            free = [ready] * len(section)
            while waiting := [number for number, queue in enumerate(queues) if queue]:
                branch = min(waiting, key=lambda number: free[number] + rng.random())
                call, node, node_id = queues[branch].pop(0)
                at = (max(free) if rng.random() < self.crowding else free[branch]) + rng.uniform(0.2, 1.5)
                duration = node.duration * rng.uniform(0.7, 1.4)
                known = {"graph id": graph_id, "graph node id": node_id} if self.node_ids else {}
                event = self._event(node, correlation, at, duration, streams[branch], not self.rocm, **known)
                events.append({**event, "truth": [[call.op, call.dims]] if call.op else []})
                free[branch] = at + duration
            ready = max(free)
        return events

    def write_captures(self, folder, model, sizes):
        for size in sizes:
            events = self.capture(model.at(size), around=[f"capture_{size}_FULL"])
            write_trace(folder / f"graph_{size}.json", events, self.device)
        return folder

    def serve(self, model, batches, seed=0):
        """A profile with one annotated step for each batch."""
        rng, events = random.Random(seed), []
        for step, size in enumerate(batches):
            start = 100_000 * (step + 1)
            events += [decode(size, start - 5, 20), *self.replay(model.at(size), start, rng, graph_id=size)]
        return Profile(document(events, self.device))


CUDA, ROCM = Platform(), Platform(rocm=True)
PLATFORMS = {"cuda": CUDA, "warm_up": Platform(warm_up=True), "node_ids": Platform(node_ids=True), "rocm": ROCM}


def served(folder, platform, seed, forks, sizes=SIZES):
    """Writes a random model's captures, and returns a profile of its replays."""
    platform.write_captures(folder / "capture", Model.random(seed, forks=forks), sizes)
    return replayed(platform, seed, forks)


@lru_cache(maxsize=64)
def replayed(platform, seed, forks):
    """The profile of a random model's replays. Tests share it, so damage makes a copy."""
    return platform.serve(Model.random(seed, forks=forks), BATCHES, seed)
