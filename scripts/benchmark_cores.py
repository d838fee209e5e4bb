"""Times the whole `report` command on so many cores, and the floor: a process that only unpacks the file (Linux).

python scripts/benchmark_cores.py [--megabytes 1000] [--cores 16 8 4 2 1] [--runs 3]
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmark import Command, measure, report
from benchmark_trace import Load, write

UNPACK = "import sys, isal.igzip; file = isal.igzip.open(sys.argv[1])\nwhile file.read(1 << 20): pass"


def print_row(title: str, command: Command, runs: int) -> None:
    seconds, memory = map(statistics.median, zip(*(measure(command) for _ in range(runs)), strict=True))
    print(f"| {title} | {seconds:.2f} s | {memory:.0f} MiB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--cores", type=int, nargs="+", default=[16, 8, 4, 2, 1])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    available = sorted(os.sched_getaffinity(0))
    print("| Cores | Time | Memory |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        trace = write(Load(options.megabytes), Path(scratch, "in"))
        print_row("only unpacking", [sys.executable, "-c", UNPACK, trace], options.runs)
        for cores in options.cores:
            if cores <= len(available):
                os.sched_setaffinity(0, available[:cores])
                print_row(str(cores), report(trace, scratch), options.runs)


if __name__ == "__main__":
    main()
