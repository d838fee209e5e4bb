"""The command in a process of its own, and faults to put into the processes that read traces."""

import csv
import os
import subprocess
import sys
import time

from tests.builders import write_trace
from tests.reports import mm

# Opening fatal.json kills the process, as the kernel does when memory runs out. Opening slow.json takes for ever.
_FAULTS = """
import os, sys, time

def on_event(event, arguments):
    path = str(arguments[0]) if event == "open" else ""
    if path.endswith("fatal.json"):
        os.kill(os.getpid(), 9)
    if path.endswith("slow.json"):
        with open(path + ".pid", "w") as file:
            file.write(str(os.getpid()))
        while not os.path.exists(path + ".go"):
            time.sleep(0.05)

sys.addaudithook(on_event)
"""


def with_faults(folder):
    """An environment for processes that have them."""
    (folder / "sitecustomize.py").write_text(_FAULTS)
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def start(*arguments, **options):
    line = [sys.executable, "-m", "tracelens_graph", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    """The exit status and the error output."""
    try:
        _, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    return process.returncode, errors


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def text_of(path):
    return path.read_text() if path.exists() else ""


def gemm_traces(folder, *names):
    """The n-th has one GEMM of 10 n us."""
    return [write_trace(folder / f"{name}.json", mm(8, 8, 8, 1, 10, 10 * n)) for n, name in enumerate(names, 1)]


def column(path, name):
    with path.open(encoding="utf-8") as file:
        return [row[name] for row in csv.DictReader(file)]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
