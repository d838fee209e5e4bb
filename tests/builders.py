"""Traces of a few events. Times are microseconds after T0."""

from tests.cases import write_json

T0 = 5_000_000_000_000  # as large as a real ts, so that a float only just keeps nanoseconds
HOST = 900
BF16 = "c10::BFloat16"
H200 = {"name": "NVIDIA H200", "totalGlobalMem": 150109880320, "computeMajor": 9, "computeMinor": 0, "numSms": 132}
MI300X = {
    "name": "AMD Instinct MI300X",
    "totalGlobalMem": 206141652992,
    "computeMajor": 9,
    "computeMinor": 4,
    "numSms": 304,
}


def span(cat, name, start, dur, *, pid=HOST, tid=HOST, args=None):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": round(T0 + start, 3),
        "dur": dur,
        "args": args or {},
    }


def annotation(name, start, dur):
    return span("user_annotation", name, start, dur)


def frame(name, start, dur):
    return span("python_function", name, start, dur)


def op(name, start, dur, dims=None, types=None, *, tid=HOST, args=None):
    """Without dims the op has no recorded inputs. Types default to bf16 tensors."""
    inputs = {} if dims is None else {"Input Dims": dims, "Input type": types or [BF16] * len(dims)}
    return span("cpu_op", name, start, dur, tid=tid, args={**inputs, **(args or {})})


def api(correlation, start, dur=1, name="cudaLaunchKernel", *, tid=HOST, **args):
    return span("cuda_runtime", name, start, dur, tid=tid, args={"correlation": correlation, **args})


def kernel(name, correlation, start, dur, *, device=0, stream=7, cat="kernel", **args):
    args = {"device": device, "stream": stream, "correlation": correlation, **args}
    return span(cat, name, start, dur, pid=device, tid=stream, args=args)


def eager(op_name, dims, kernel_name, correlation, start, dur, types=None, **where):
    """An op that launches one kernel, which runs from `start`. The host part takes the 3 us before."""
    return [
        op(op_name, start - 3, 2.5, dims, types),
        api(correlation, start - 2),
        kernel(kernel_name, correlation, start, dur, **where),
    ]


def document(events, device=H200, **keys):
    return {"schemaVersion": 1, "deviceProperties": [{"id": 0, **device}], **keys, "traceEvents": events}


def write_trace(path, events, device=H200, **keys):
    return write_json(path, document(events, device, **keys))
