"""Writes runs that are wide like a real server's, for scripts/benchmark.py: many captures, sizes or prompt lengths."""

from collections.abc import Iterator
from pathlib import Path

import orjson
from benchmark_trace import Event, event
from isal import igzip

GPU = {"id": 0, "name": "NVIDIA H200", "totalGlobalMem": 150_000_000_000, "computeMajor": 9, "numSms": 132}
HIDDEN, INNER = 4096, 14336
GELU = "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl>"


def _calls(tokens: int, count: int) -> Iterator[tuple[int, str, list[list[int]], str, int]]:
    """Yield each call's number, op, shapes, kernel and blocks. Four make a layer."""
    layer = [
        ("_C::rms_norm", [[tokens, HIDDEN], [tokens, HIDDEN], [HIDDEN]], "void vllm::rms_norm_kernel", tokens),
        ("aten::mm", [[tokens, HIDDEN], [HIDDEN, INNER]], "nvjet_tst_128x16_64x11_TNT", 132),
        ("aten::gelu", [[tokens, INNER]], GELU, tokens * INNER // 1024),
        ("aten::mm", [[tokens, INNER], [INNER, HIDDEN]], "nvjet_tst_64x16_64x16_TNT", 132),
    ]
    return ((number, *layer[number % len(layer)]) for number in range(count))


def _launches(tokens: int, count: int, start: int) -> Iterator[Event]:
    for number, op, dims, _, _ in _calls(tokens, count):
        at = start + 10 * number + 10
        inputs = {"Input Dims": dims, "Input type": ["c10::BFloat16"] * len(dims), "External id": at}
        yield event("cpu_op", op, at, 5, **inputs)
        yield event("cuda_runtime", "cudaLaunchKernel", at + 1, 2, correlation=at, **{"External id": at})


def _kernels(tokens: int, count: int, start: int, replay: int | None = None) -> Iterator[Event]:
    for number, _, _, name, blocks in _calls(tokens, count):
        at, geometry = start + 10 * number + 10, {"grid": [blocks, 1, 1], "block": [128, 1, 1]}
        yield event("kernel", name, at + 4, 9, correlation=replay or at, device=0, stream=7, **geometry)


def _capture(annotation: str, tokens: int, launches: int) -> Iterator[Event]:
    end = 10 * launches + 20
    yield event("user_annotation", annotation, 1, end + 5)
    yield event("cuda_runtime", "cudaStreamBeginCapture", 2, 1, correlation=1)
    yield from _launches(tokens, launches, 0)
    yield event("cuda_runtime", "cudaStreamEndCapture", end, 1, correlation=2)


def _replays(sizes: int, launches: int, marks: list[str]) -> Iterator[Event]:
    for tokens in range(1, sizes + 1):
        start = tokens * (10 * launches + 100)
        step = f"execute_context_0(0)_generation_{tokens}({tokens})"
        yield from (event("user_annotation", name, start, 8) for name in (step, *marks[tokens - 1 : tokens]))
        yield event("cuda_runtime", "cudaGraphLaunch", start + 1, 5, correlation=start)
        yield from _kernels(tokens, launches, start, replay=start)


def _prefills(lengths: int, steps: int, calls: int) -> Iterator[Event]:
    for step in range(steps):
        tokens, start = 64 + step % lengths, (step + 1) * (10 * calls + 100)
        yield event("user_annotation", f"execute_context_1({tokens})_generation_0(0)", start, 10 * calls + 20)
        yield from _launches(tokens, calls, start)
        yield from _kernels(tokens, calls, start)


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


def write_prompt_lengths(folder: Path, lengths: int) -> Path:
    """3,000 eager prefill steps of four layers."""
    return _save(folder / "prefills.json.gz", _prefills(lengths, 3000, 16))
