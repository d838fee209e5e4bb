"""Writes a serving trace of any size, with its capture, for scripts/benchmark.py."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isal import igzip

LAYERS = 40
KERNELS_PER_LAYER = 10
EAGER_OPS = 20
STEP_US = 5000
START_US = 6_000_000_000_000
GPU = {"id": 0, "name": "AMD Instinct MI300X", "totalGlobalMem": 206141652992, "numSms": 304}
HEAD = json.dumps({"deviceProperties": [GPU], "distributedInfo": {"rank": 0}})[:-1] + ', "traceEvents": [\n'
Event = dict[str, Any]


@dataclass(frozen=True)
class Load:
    megabytes: int
    names: int = 40  # distinct replayed kernels
    graphs: int = 5  # with none, all steps are eager
    depth: int = 30  # Python frames around each eager op
    key_megabytes: int = 0  # of an unused key after the events


def event(cat: str, name: str, start: float, dur: float, **args: object) -> Event:
    row = 0 if cat == "kernel" else 100
    return {"ph": "X", "cat": cat, "name": name, "pid": row, "tid": row, "ts": start, "dur": dur, "args": args}


def _op(tokens: int, start: float, serial: int) -> Event:
    inputs = {"Input Dims": [[tokens, 4096], [4096, 4096]], "Input type": ["c10::BFloat16"] * 2, "External id": serial}
    return event("cpu_op", "aten::mm", start, 4, **inputs)


def _kernel_name(load: Load, node: int) -> str:
    return f"Cijk_Alik_Bljk_BBS_BH_MT64x{16 + node % load.names}x256_MI16x16x1_SN_" + "LDSB1_AFC1_GRVW8_" * 20


def _capture(load: Load, tokens: int) -> list[Event]:
    nodes = LAYERS * KERNELS_PER_LAYER
    events = [
        event("user_annotation", f"capture_{tokens}_FULL", 1, 10 * nodes + 30),
        event("cuda_runtime", "hipStreamBeginCapture", 2, 1, correlation=1),
        event("cuda_runtime", "hipStreamEndCapture", 10 * nodes + 20, 1, correlation=2),
    ]
    for node in range(nodes):
        launch = {"correlation": node + 3, "kernel": _kernel_name(load, node)}
        events += [
            _op(tokens, 10 * node + 10, node),
            event("cuda_runtime", "hipLaunchKernel", 10 * node + 11, 1, **launch),
        ]
    return events


def _step(load: Load, number: int) -> list[Event]:
    start, serial = START_US + number * STEP_US + 0.125, number * (EAGER_OPS + 1) + 1
    tokens = 8 * (1 + number % (load.graphs or 5))
    keys = tokens * (1000 + number)
    name = f"execute_{tokens}_context_0(sq0sk0sqsq0sqsk0)_generation_{tokens}(sq{tokens}sk{keys}sqsq{tokens}sqsk{keys})"
    events = [
        event("user_annotation", f"ProfilerStep#{number}", start, STEP_US - 1),
        event("user_annotation", name, start, 2500),
    ]
    for call in range(EAGER_OPS):
        at, ids = start + 100 * call + 1, {"correlation": serial + call, "External id": serial + call}
        for level in range(load.depth):
            frame = f"server/module_{call}.py({level}): forward"
            events.append(event("python_function", frame, at + level / 8, 90 - level / 4, **{"Python id": level}))
        events += [_op(tokens, at + 45, serial + call), event("cuda_runtime", "hipLaunchKernel", at + 46, 1, **ids)]
        events.append(event("kernel", _kernel_name(load, call), at + 50, 9.5, device=0, stream=1, **ids))
    if not load.graphs:
        return events
    replay = {"correlation": serial + EAGER_OPS}
    events.append(event("cuda_runtime", "hipGraphLaunch", start + 2100, 50, **replay))
    for node in range(LAYERS * KERNELS_PER_LAYER):
        events.append(
            event("kernel", _kernel_name(load, node), start + 2200 + 7 * node, 6.75, device=0, stream=1, **replay)
        )
    return events


def _text(events: list[Event]) -> bytes:
    return ",\n".join(map(json.dumps, events)).encode()


def write(load: Load, folder: Path) -> Path:
    (folder / "capture" if load.graphs else folder).mkdir(parents=True)
    for tokens in range(8, 8 * load.graphs + 1, 8):
        (folder / f"capture/graph_{tokens}.json").write_bytes(HEAD.encode() + _text(_capture(load, tokens)) + b"]}")
    with igzip.open(folder / "trace.json.gz", "wb", compresslevel=1) as file:
        size, step = file.write(HEAD.encode()), 0
        while size < load.megabytes * 1e6:
            size += file.write(b",\n" * (step > 0) + _text(_step(load, step)))
            step += 1
        file.write(b'\n], "unused": [')
        file.writelines(b'{"a": [1, 2, 3]},   ' * 50_000 for _ in range(load.key_megabytes))
        file.write(b"{}]}")
    return folder / "trace.json.gz"
