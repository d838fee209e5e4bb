"""Small programs, run under the real `record` command."""

import gzip
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

# The CPU build has CUDAGraph's Python half. This gives it a base that does nothing.
CPU_GRAPHS = """
import torch
base = torch.cuda.CUDAGraph.__mro__[1]
base.__new__ = lambda cls, *args, **kwargs: object.__new__(cls)
base.__init__ = base.capture_begin = base.capture_end = lambda *args, **kwargs: None
base.replay = lambda self: torch.zeros(1).neg()

def capture(function):
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    function()
    graph.capture_end()
    return graph
"""


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def clean_environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TRACELENS_", "RANK"))}
    return inherited | {name: str(value) for name, value in variables.items()}


def command_line(*arguments):
    return [sys.executable, "-m", "tracelens_graph", *map(str, arguments)]


def command(folder, *arguments, **variables):
    environment = clean_environment(**variables)
    return subprocess.run(
        command_line(*arguments), cwd=folder, env=environment, capture_output=True, text=True, timeout=240
    )


def read_events(folder, event):
    lines = [line for path in sorted(folder.glob("workloads/*.jsonl")) for line in path.read_text().splitlines()]
    return [fields for fields in map(json.loads, lines) if fields["event"] == event]


@dataclass
class Run:
    folder: Path
    stdout: str
    stderr: str

    def events(self, event):
        return read_events(self.folder / "out", event)

    def called(self):
        return [call["name"] for call in self.events("call")]

    def document(self, name):
        return json.loads((self.folder / "out" / name).read_text())

    def files(self, pattern):
        return sorted(self.folder.glob(pattern))

    def trace(self, pattern, category):
        """The events of one category in one trace, in time order."""
        (path,) = self.files(pattern)
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return sorted((e for e in json.loads(text)["traceEvents"] if e.get("cat") == category), key=lambda e: e["ts"])

    def ops(self, pattern="trace.json"):
        """Those that are not torch's own."""
        events = self.trace(pattern, "cpu_op")
        return [e for e in events if not e["name"].startswith(("aten::", "Torch", "Pregraph", "AOTDispatcher", "##"))]

    def op_dims(self, pattern="trace.json"):
        return [(op["name"], op["args"].get("Input Dims")) for op in self.ops(pattern)]


def record(folder, program, *options, files=None, status=0, errors=0, **variables):
    write_files(folder, {"program.py": program, **(files or {})})
    done = command(folder, "record", "-o", "out", *options, "--", sys.executable, "program.py", **variables)
    assert done.returncode == status, done.stderr
    assert done.stderr.count("error while") == errors, done.stderr
    return Run(folder, done.stdout, done.stderr)
