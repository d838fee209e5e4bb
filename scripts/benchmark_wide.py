"""Writes runs that are wide like a real server's, for scripts/benchmark.py: many captures, sizes or prompt lengths."""

from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import orjson
from benchmark_trace import Event, event
from isal import igzip

GPU = {"id": 0, "name": "NVIDIA H200", "totalGlobalMem": 150_000_000_000, "computeMajor": 9, "numSms": 132}
HIDDEN, INNER, HEADS, KV_HEADS, HEAD, EXPERTS, TOP_K, VOCABULARY = 2048, 1024, 16, 4, 128, 32, 4, 32000
KERNEL_US, CALL_US = 400, 1000  # long enough for the longest prompt to stay under its roofline
GELU = "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl>"


class Call(NamedTuple):
    op: str
    dims: list[list[int]]  # a tensor with TOP_K columns holds the ids of experts
    kernels: list[str]
    blocks: int = 132


def _norm(tokens: int) -> Call:
    return Call("_C::rms_norm", [[tokens, HIDDEN], [tokens, HIDDEN], [HIDDEN]], ["void vllm::rms_norm_kernel"], tokens)


def _product(tokens: int, k: int, n: int) -> Call:
    return Call("aten::mm", [[tokens, k], [k, n]], [f"nvjet_tst_{128 if n > k else 64}x16_64x11_TNT"])


def mlp_layers(tokens: int, launches: int = 16) -> list[Call]:
    activation = Call("aten::gelu", [[tokens, INNER]], [GELU], tokens * INNER // 1024)
    layer = [_norm(tokens), _product(tokens, HIDDEN, INNER), activation, _product(tokens, INNER, HIDDEN)]
    return list(islice(cycle(layer), launches))


def decoder(tokens: int) -> list[Call]:
    """One pass of a model with attention and experts."""
    q, kv = [tokens, HEADS, HEAD], [tokens, KV_HEADS, HEAD]
    experts = [[tokens, HIDDEN], [EXPERTS, 2 * INNER, HIDDEN], [EXPERTS, HIDDEN, INNER], [tokens, TOP_K]]
    layer = [
        _norm(tokens),
        _product(tokens, HIDDEN, (HEADS + 2 * KV_HEADS) * HEAD),
        Call("vllm::unified_attention_with_output", [q, kv, kv, q], ["void flash::flash_fwd_splitkv_kernel"]),
        _product(tokens, HEADS * HEAD, HIDDEN),
        _norm(tokens),
        _product(tokens, HIDDEN, EXPERTS),
        Call("vllm::inplace_fused_experts", experts, ["fused_moe_kernel"] * 2, 8 * tokens),
    ]
    return [*layer * 2, _norm(tokens), _product(1, HIDDEN, VOCABULARY)]


def _timed(calls: list[Call], start: int) -> Iterator[tuple[int, Call]]:
    return ((start + CALL_US * number + 10, call) for number, call in enumerate(calls))


def _launches(calls: list[Call], start: int) -> Iterator[Event]:
    for at, call in _timed(calls, start):
        types = ["int" if dims[-1] == TOP_K else "c10::BFloat16" for dims in call.dims]
        inputs = {"Input Dims": call.dims, "Input type": types}
        yield event("cpu_op", call.op, at, 9, **inputs, **{"External id": at})
        for launch in range(at, at + len(call.kernels)):
            yield event("cuda_runtime", "cudaLaunchKernel", launch + 1, 0.5, correlation=launch, **{"External id": at})


def _kernels(calls: list[Call], start: int, replay: int | None = None) -> Iterator[Event]:
    for at, call in _timed(calls, start):
        where = {"device": 0, "stream": 7, "grid": [call.blocks, 1, 1], "block": [128, 1, 1]}
        for n, name in enumerate(call.kernels):
            yield event("kernel", name, at + 4 + n * KERNEL_US, KERNEL_US, correlation=replay or at + n, **where)


def _capture(annotation: str, tokens: int, launches: int) -> Iterator[Event]:
    end = CALL_US * launches + 20
    yield event("user_annotation", annotation, 1, end + 5)
    yield event("cuda_runtime", "cudaStreamBeginCapture", 2, 1, correlation=1)
    yield from _launches(mlp_layers(tokens, launches), 0)
    yield event("cuda_runtime", "cudaStreamEndCapture", end, 1, correlation=2)


def _replays(sizes: int, launches: int, marks: list[str]) -> Iterator[Event]:
    for tokens in range(1, sizes + 1):
        start = tokens * CALL_US * (launches + 1)
        step = f"execute_context_0(0)_generation_{tokens}({tokens})"
        yield from (event("user_annotation", name, start, 8) for name in (step, *marks[tokens - 1 : tokens]))
        yield event("cuda_runtime", "cudaGraphLaunch", start + 1, 5, correlation=start)
        yield from _kernels(mlp_layers(tokens, launches), start, replay=start)


def _prefills(lengths: int, model: Callable[[int], list[Call]]) -> Iterator[Event]:
    for step in range(3000):
        tokens = 64 + step % lengths
        calls = model(tokens)
        start = (step + 1) * CALL_US * (len(calls) + 1)
        yield event("user_annotation", f"execute_context_1({tokens})_generation_0(0)", start, CALL_US * len(calls))
        yield from _launches(calls, start)
        yield from _kernels(calls, start)


def _save(path: Path, events: Iterator[Event]) -> Path:
    """Write event by event: a child process's peak memory starts at its parent's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with igzip.open(path, "wb", compresslevel=1) as file:
        file.write(b'{"deviceProperties": [%b], "traceEvents": [%b' % (orjson.dumps(GPU), orjson.dumps(next(events))))
        file.writelines(b",\n" + orjson.dumps(each) for each in events)
        file.write(b"]}")
    return path


def write_recording(folder: Path, captures: int, *, version: int, launches: int = 400, replayed: int = 5) -> Path:
    """A recording in which only the first few graphs are replayed."""
    marks = []
    for number in range(captures):
        token = f"{number:012x}"
        ending, piece = ("", "") if version == 1 else (f"_{token}", "-0")
        marks.append(f"tracelens_graph#100-{token}{piece}")
        _save(folder / f"capture/graph_{number}_pid100{ending}.json.gz", _capture(marks[-1], number + 1, launches))
    return _save(folder / "replay.json.gz", _replays(replayed, launches, marks))


def write_batch_sizes(folder: Path, sizes: int, launches: int = 400) -> Path:
    """A server's own captures, which have no marks, and one replay of each."""
    for tokens in range(1, sizes + 1):
        _save(folder / f"capture/size_{tokens}.json.gz", _capture(f"capture_{tokens}_FULL", tokens, launches))
    return _save(folder / "replay.json.gz", _replays(sizes, launches, []))


def write_prompt_lengths(folder: Path, lengths: int, model: Callable[[int], list[Call]] = mlp_layers) -> Path:
    """3,000 eager prefill steps."""
    return _save(folder / "prefills.json.gz", _prefills(lengths, model))
