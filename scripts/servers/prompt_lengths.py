"""Times `report` on real servers' eager prefills: steps of as many prompt lengths, beside as many steps of ten.

    python scripts/servers/prompt_lengths.py FOLDER vllm:llama ...

launch.py says what the servers need. They record side by side, and have ended when the reports are timed.
STEPS sets the number of steps. The prompts must fit 4,096 tokens, so vLLM takes 3,900 at most and SGLang 1,900.
"""

import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from check import finish
from launch import Server

STEPS = int(os.environ.get("STEPS", 300))
FEW = 10
SHORTEST = {"vllm": 100, "sglang": 2100}  # tokens; above their graphs, without a draft model or `sizes`
RUNS = 5


def record(server):
    """Takes two snapshots: one with few lengths, then one with many."""
    shortest = SHORTEST[server.kind]
    server.start()
    try:
        for length in range(shortest, shortest + FEW):  # the first requests compile kernels
            server.generate(1, [length])
        for lengths in (FEW, STEPS):
            asking = server.tool("snapshot", "run", "--steps", STEPS, "--timed-steps", 0)
            requests = count()
            while asking.poll() is None:
                server.generate(1, [shortest + next(requests) % lengths])
            succeed(asking)
    finally:
        server.stop()


def succeed(process):
    status, said = finish(process)
    if status:
        raise RuntimeError(said)


def report_seconds(server, snapshot):
    start = time.perf_counter()
    succeed(server.tool("report", f"run/snapshots/{snapshot}", "-o", f"report{snapshot}"))
    return time.perf_counter() - start


def main(folder, *cases):
    servers = [Server(folder, case) for case in cases]
    with ThreadPoolExecutor(len(servers)) as pool:
        list(pool.map(record, servers))
    for server in servers:
        pairs = [(report_seconds(server, 1), report_seconds(server, 2)) for _ in range(RUNS)]
        few, many = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {server.name} | {many / few:.2f} | {many:.1f} s | {few:.1f} s |", flush=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[2:] else __doc__)
