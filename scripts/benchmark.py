"""Times whole commands, each beside a baseline: a bare parse for long runs, and a narrower run for wide ones (Linux).

python scripts/benchmark.py [--only long|cores|wide] [--megabytes 100 1000] [--runs 3] [--peer PYTHON]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmark_trace import Load, write
from benchmark_wide import decoder, write_batch_sizes, write_prompt_lengths, write_recording

DEMO = Path(__file__).parents[1] / "tracelens_graph/demo"
PARSE = Path(__file__).with_name("bare_parse.py")
PARSED_MEGABYTES = 200  # a parse needs up to eight times the file's size in memory, so a longer one's time is scaled
UNPACK = "import sys, isal.igzip; file = isal.igzip.open(sys.argv[1])\nwhile file.read(1 << 20): pass"
PEER = (
    "import sys; from hta.trace_analysis import TraceAnalysis; a = TraceAnalysis(trace_dir=sys.argv[1]); "
    "a.get_temporal_breakdown(visualize=False); a.get_gpu_kernel_breakdown(visualize=False)"
)
# Each writer is called with the run's width, and with its baseline's.
WIDE = {
    "1,500 captures, beside 17": (partial(write_recording, version=2), 1500, 17),
    "The same, as version 1 recordings": (partial(write_recording, version=1), 1500, 17),
    "200 batch sizes, beside 25": (write_batch_sizes, 200, 25),
    "1,000 graphs of 3,000 launches, beside 100": (partial(write_batch_sizes, launches=3000), 1000, 100),
    "100 graphs of 30,000 launches, beside 3,000": (lambda folder, n: write_batch_sizes(folder, 100, n), 30_000, 3000),
    "3,000 prompt lengths, beside 10": (write_prompt_lengths, 3000, 10),
    "The same, with attention and experts": (partial(write_prompt_lengths, model=decoder), 3000, 10),
}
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


def print_row(title: str, command: Command, baseline: Command, runs: int, scale: float = 1) -> None:
    pairs = [(*measure(command), scale * measure(baseline)[0]) for _ in range(runs)]
    seconds, memory, base_seconds = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(pair[0] / pair[2] for pair in pairs)
    print(f"| {title} | {ratio:.2f} | {seconds:.1f} s | {memory:.0f} MiB | {base_seconds:.1f} s |", flush=True)


def report(trace: Path, scratch: str) -> Command:
    return [sys.executable, "-m", "tracelens_graph", "report", trace, "-o", Path(scratch, "out")]


def wide_runs(runs: int) -> None:
    for title, (write_run, *widths) in WIDE.items():
        with tempfile.TemporaryDirectory() as scratch:
            wide, narrow = (report(write_run(Path(scratch, str(width)), width), scratch) for width in widths)
            print_row(title, wide, narrow, runs)
    with tempfile.TemporaryDirectory() as scratch:
        before, after = (write_prompt_lengths(Path(scratch, str(lengths)), lengths) for lengths in (3000, 2990))
        both: Command = [sys.executable, "-m", "tracelens_graph"]
        compare: Command = [*both, "compare", before, after, "-o", Path(scratch, "compared")]
        reports: Command = [*both, "report", before, after, "-o", Path(scratch, "reports")]
        print_row("`compare` on 3,000 prompt lengths, beside `report` on both runs", compare, reports, runs)


def long_runs(options: argparse.Namespace) -> None:
    small, large = Load(min(options.megabytes)), Load(max(options.megabytes))
    loads = {f"{size} MB": Load(size) for size in options.megabytes}
    loads[f"{small.megabytes} MB, and 60 MB of keys after the events"] = replace(small, key_megabytes=60)
    loads[f"{large.megabytes} MB of eager steps"] = replace(large, graphs=0)
    for name, words in (("names", "kernel names"), ("graphs", "graphs"), ("depth", "stack depth")):
        loads[f"{large.megabytes} MB, 10 x {words}"] = replace(large, **{name: 10 * getattr(large, name)})

    with tempfile.TemporaryDirectory() as scratch:
        print_row("demo, beside `import pandas`", report(DEMO, scratch), [sys.executable, "-c", "import pandas"], 9)
    for title, load in loads.items():
        with tempfile.TemporaryDirectory() as scratch:
            trace = write(load, Path(scratch, "in"))
            sample = replace(load, megabytes=min(load.megabytes, PARSED_MEGABYTES))
            parse: Command = [sys.executable, PARSE, write(sample, Path(scratch, "sample"))]
            beside = parse, options.runs, load.megabytes / sample.megabytes
            print_row(title, report(trace, scratch), *beside)
            if options.peer and load == small:
                print_row(f"{title}, HolisticTraceAnalysis", [options.peer, "-c", PEER, trace.parent], *beside)


def runs_by_cores(megabytes: int, runs: int) -> None:
    """Beside the floor: a process that only unpacks the file."""
    available = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        trace = write(Load(megabytes), Path(scratch, "in"))
        for cores in (count for count in (1, 2, 4, 8, 16) if count <= len(available)):
            os.sched_setaffinity(0, available[:cores])
            title = f"{megabytes} MB on {cores} of the cores, beside only unpacking it"
            print_row(title, report(trace, scratch), [sys.executable, "-c", UNPACK, trace], runs)
    os.sched_setaffinity(0, available)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["long", "cores", "wide"])
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has HolisticTraceAnalysis")
    options = parser.parse_args()
    print("| Load | Ratio | Time | Memory | Baseline time |\n" + "| --- " * 5 + "|")
    if options.only in (None, "long"):
        long_runs(options)
    if options.only in (None, "cores"):
        runs_by_cores(max(options.megabytes), options.runs)
    if options.only in (None, "wide"):
        wide_runs(options.runs)


if __name__ == "__main__":
    main()
