"""Times the whole `report` command beside a process that only parses the same file (Linux).

python scripts/benchmark.py [--megabytes 100 1000] [--runs 3] [--peer PYTHON]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmark_trace import Load, write

DEMO = Path(__file__).parents[1] / "tracelens_graph/demo"
PARSE = "import gc, gzip, orjson, os, sys; gc.disable(); d = orjson.loads(gzip.open(sys.argv[1]).read()); os._exit(0)"
PEER = (
    "import sys; from hta.trace_analysis import TraceAnalysis; a = TraceAnalysis(trace_dir=sys.argv[1]); "
    "a.get_temporal_breakdown(visualize=False); a.get_gpu_kernel_breakdown(visualize=False)"
)
Command = list[str | Path]


def measure(command: Command) -> tuple[float, float]:
    """Seconds, and the peak memory in MiB."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-2000:]}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def print_row(title: str, command: Command, baseline: Command, runs: int) -> None:
    pairs = [(*measure(command), *measure(baseline)) for _ in range(runs)]
    seconds, memory, base_seconds, base_memory = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(pair[0] / pair[2] for pair in pairs)
    cells = (f"{ratio:.2f}", f"{seconds:.2f} s", f"{memory:.0f} MiB", f"{base_seconds:.2f} s", f"{base_memory:.0f} MiB")
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def report(trace: Path, scratch: str) -> Command:
    return [sys.executable, "-m", "tracelens_graph", "report", trace, "-o", Path(scratch, "out")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has HolisticTraceAnalysis")
    options = parser.parse_args()
    small, large = Load(min(options.megabytes)), Load(max(options.megabytes))
    loads = {f"{size} MB": Load(size) for size in options.megabytes}
    for name, words in (("names", "kernel names"), ("graphs", "graphs"), ("depth", "stack depth")):
        loads[f"{large.megabytes} MB, 10 x {words}"] = replace(large, **{name: 10 * getattr(large, name)})

    print("| Load | Ratio | Time | Memory | Baseline time | Baseline memory |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        print_row("demo, beside `import pandas`", report(DEMO, scratch), [sys.executable, "-c", "import pandas"], 9)
    for title, load in loads.items():
        with tempfile.TemporaryDirectory() as scratch:
            trace = write(load, Path(scratch, "in"))
            parse: Command = [sys.executable, "-c", PARSE, trace]
            print_row(title, report(trace, scratch), parse, options.runs)
            if options.peer and load == small:
                print_row(
                    f"{title}, HolisticTraceAnalysis", [options.peer, "-c", PEER, trace.parent], parse, options.runs
                )


if __name__ == "__main__":
    main()
