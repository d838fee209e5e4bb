"""Times `report` on a real server's long decode, on ever more cores, beside a bare parse of the same file.

    python scripts/servers/long_run.py FOLDER vllm:llama_8b

launch.py says what the server needs. The parse needs eight times the JSON's size in memory.
"""

import gzip
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from check import BATCH, BATCH_TOKENS
from launch import Server
from prompt_lengths import report_seconds, succeed

STEPS = 2500
RUNS = 3
PARSE = Path(__file__).parents[1] / "bare_parse.py"


def record(server):
    server.start()
    try:
        server.generate(BATCH_TOKENS, BATCH)  # the first requests compile kernels
        asking = server.tool("snapshot", "run", "--steps", STEPS, "--timed-steps", 0, "--timeout", 300)
        while asking.poll() is None:
            server.generate(BATCH_TOKENS, BATCH)
        succeed(asking)
    finally:
        server.stop()


def parse_seconds(server, trace):
    start = time.perf_counter()
    subprocess.run([sys.executable, PARSE, trace], env=server.environment, check=True)
    return time.perf_counter() - start


def main(folder, case):
    record(server := Server(folder, case))
    [trace] = server.folder.glob("run/snapshots/1/*.json.gz")
    parse = statistics.median(parse_seconds(server, trace) for _ in range(RUNS))
    print(f"{len(gzip.decompress(trace.read_bytes())) / 1e6:.0f} MB of JSON; the parse takes {parse:.1f} s", flush=True)
    available = sorted(os.sched_getaffinity(0))
    for cores in (count for count in (1, 2, 4, 8, 16) if count <= len(available)):
        os.sched_setaffinity(0, available[:cores])
        seconds = statistics.median(report_seconds(server, 1) for _ in range(RUNS))
        print(f"| {cores} | {seconds / parse:.2f} | {seconds:.1f} s |", flush=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
