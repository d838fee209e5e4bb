"""Fuzzes the reader's chunking and repair: pip install atheris, then python scripts/fuzz_reader.py -max_total_time=300

Any input must give a trace or a TraceError, and valid JSON must give the events that json.loads finds.
"""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tracelens_graph.trace"]):
    from tracelens_graph.base.diagnostics import Diagnostics
    from tracelens_graph.base.errors import TraceError
    from tracelens_graph.trace.formats.kineto import scanner
    from tracelens_graph.trace.reader import read_trace

ARGS = {"correlation": 1, "grid": [1, 2, 3], "Input Dims": [[2, 3], []], "Input type": ["float", "Scalar"]}
EVENTS = [
    {"ph": "X", "cat": cat, "name": 'a}, {"b', "pid": 0, "tid": 7, "ts": 1.5, "dur": 2, "args": ARGS}
    for cat in ("cpu_op", "cuda_runtime", "kernel", "kernel")
]


def kernels_by_json(data: bytes) -> int | None:
    """None where the input is no plainly valid trace."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        if data.count(b"traceEvents") == 1:
            events = json.loads(data.decode())["traceEvents"]
            return sum(event.get("ph") == "X" and event.get("cat", "").lower() == "kernel" for event in events)
    return None


def check(data: bytes, path: Path) -> None:
    path.write_bytes(data)
    wanted = kernels_by_json(data)
    for chunk_bytes in (1 + sum(data) % 300, 1 << 18):
        scanner.CHUNK_BYTES = chunk_bytes
        try:
            trace = read_trace(path, Diagnostics())
        except TraceError:
            assert not wanted
            return
        assert wanted is None or (trace.gpu.kind == 0).sum() == wanted
        assert all(trace.op_pool[number].input_dims for number in range(len(trace.op_pool)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        for indent in (None, 1):
            (corpus / f"seed_{indent}").write_text(
                json.dumps({"a": [{}], "traceEvents": EVENTS, "z": 1}, indent=indent)
            )
        atheris.Setup([*sys.argv, str(corpus)], lambda data: check(data, Path(scratch, "trace.json")))
        atheris.Fuzz()
