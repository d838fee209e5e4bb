"""Reports of built traces on a GPU with round peaks, so that expected values can be worked out by hand."""

import json
import warnings
from functools import cache

from tests.builders import annotation, api, eager, kernel, op, write_trace
from tests.cases import case_folder
from tracelens_graph import analyze

# One byte takes 1e-6 us, and one bf16 FLOP 1e-8 us.
ROUND_GPU = {"version": 1, "name": "Round", "bandwidth_gb_per_s": 1000, "peak_tflops": {"bf16": 100, "fp32": 10}}
GEMM = "nvjet_tst_64x8_64x16_4x1_v_bz_TNT"
RELU = "void at::native::vectorized_elementwise_kernel<4, at::native::launch_clamp_scalar>(int)"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def quietly(trace, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return analyze(trace, **options)


@cache
def case_report(name):
    """A recorded case's report with the default options. Tests share it, so they must not edit its tables."""
    return quietly(case_folder(name))


def report_of(folder, events, **options):
    (folder / "gpu.txt").write_text(json.dumps(ROUND_GPU))
    return quietly(write_trace(folder / "trace.json", events), **{"device": folder / "gpu.txt", **options})


def mm(m, n, k, correlation, start, dur, **where):
    return eager("aten::mm", [[m, k], [k, n]], GEMM, correlation, start, dur, **where)


def relu(elements, correlation, start, dur, name=RELU, **where):
    return eager("aten::relu", [[elements]], name, correlation, start, dur, **where)


def decode(requests, start, dur):
    sums = f"sq{requests}sk{100 * requests}sqsq{requests}sqsk{100 * requests}"
    return annotation(f"execute_{requests}_context_0(sq0sk0sqsq0sqsk0)_generation_{requests}({sums})", start, dur)


def rocm_capture(tokens, launches, start=0):
    """A graph's capture as roctracer writes it. A launch is (op, dims, kernel); without an op it is a bare one."""
    end = start + 10 * len(launches) + 10
    events = [
        annotation(f"capture_{tokens}_FULL", start, end - start + 5),
        api(start + 1, start + 1, name="hipStreamBeginCapture"),
        api(start + 2, end, name="hipStreamEndCapture"),
    ]
    for at, (name, dims, kernel_name) in enumerate(launches):
        begin = start + 5 + 10 * at
        events += [op(name, begin, 5, dims)] if name else []
        events.append(api(begin, begin + 1, name="hipLaunchKernel", kernel=kernel_name, grid=[1, 1, 1]))
    return events


def rocm_replay(correlation, start, kernels, gap=0):
    """A graph launch at `start`, whose kernels, as (name, duration), begin 5 us later."""
    events, at = [api(correlation, start, name="hipGraphLaunch")], start + 5
    for name, dur in kernels:
        events.append(kernel(name, correlation, at, dur, stream=0))
        at += dur + gap
    return events
