"""Profiles real servers with Nsight Systems, and compares their reports with the recorder's own.

    python scripts/servers/check_nsys.py FOLDER vllm:llama ...

Each case runs twice, side by side: under the recorder, for a capture and a snapshot, and under `nsys`, which must be on
PATH. launch.py says what the servers need. FOLDER keeps the logs, exports and reports.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pandas as pd
from check import BATCH, GPU, decoding, finish, holds, snapshot_under_load, start
from launch import Server

NSYS = """nsys profile --trace=cuda,nvtx --cuda-graph-trace=node --trace-fork-before-exec=true --sample=none
    --cpuctxsw=none --capture-range=cudaProfilerApi --export=sqlite --output=profile"""
VLLM_FLAGS = "--profiler-config.profiler cuda --profiler-config.detailed_trace_annotation true"
TOKENS = 20


def under_nsys(folder, case):
    server = Server(folder, f"{case}:plain")
    server.command = [*NSYS.split(), *server.command, *(VLLM_FLAGS.split() if server.kind == "vllm" else [])]
    server.environment["SGLANG_ENABLE_NVTX_FORWARD"] = "1"
    return server


def profile(server):
    yield from start(server)
    with GPU:
        server._request("start_profile", {"activities": ["CUDA_PROFILER"]})
        server.generate(TOKENS, BATCH)
        with suppress(OSError):  # nsys ends the server
            server._request("stop_profile", {}, timeout=30)
    server.process.wait(90)
    yield (server.folder / "profile.sqlite").is_file(), "nsys wrote profile.sqlite"


def record(server):
    yield from start(server)
    yield snapshot_under_load(server)
    server.stop()


def reported(server, name, *arguments):
    status, said = finish(server.tool("report", *arguments, "-o", name))
    if status:
        raise RuntimeError(f"report failed: {said}")
    return [pd.read_csv(server.folder / name / f"{table}.csv") for table in ("steps", "ops")]


def gemm_flops(server, name, *arguments):
    """Return the middle decode step's GEMM FLOPs and share with a roofline. The last steps have fewer requests."""
    steps = decoding(reported(server, name, *arguments)[0])
    middle = steps.iloc[len(steps) // 2]
    _, ops = reported(server, f"{name}_step", *arguments, "--steps", str(middle.step))
    return ops.flops[ops.category == "GEMM"].sum(), middle.modelled_percent


def compare(recorded, profiled):
    wanted, _ = gemm_flops(recorded, "report", "run")
    for name, option in {"capture": recorded.folder / "run", "model-config": "model/config.json"}.items():
        flops, share = gemm_flops(profiled, name, "profile.sqlite", f"--{name}", option)
        yield abs(flops / wanted - 1) < 0.01, f"--{name}: {flops:.4g} of {wanted:.4g} GEMM FLOPs, {share:.1f}% modelled"


def main(folder, *cases):
    pairs = [(Server(folder, case), under_nsys(folder, case)) for case in cases]
    with ThreadPoolExecutor(2 * len(pairs)) as pool:
        runs = [pool.submit(holds, *run) for pair in pairs for run in zip((record, profile), pair, strict=True)]
    results = [run.result() for run in runs]
    return not all(
        results + [holds(lambda server, own=recorded: compare(own, server), profiled) for recorded, profiled in pairs]
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[2:] else __doc__)
