"""Measures what the recorder costs a real server, beside the same server without it.

    python scripts/servers/benchmark.py FOLDER vllm:qwen3_small:sizes sglang:qwen3_small:sizes

Cases are written as for check.py. Each runs twice with the recorder and twice without, all on one GPU and loaded in
turn, so the two plain servers show the noise.
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from launch import Server

ROUNDS = 9
# Short prompts and a small batch: the host's share of a step, which the recorder adds to, is then at its largest.
LOADS = {"decode": (80, [64] * 8), "prefill": (1, [48])}
REPEATS = {"decode": 1, "prefill": 5}


def start(server):
    server.start()
    for load in LOADS.values():
        server.generate(*load)


def print_serving(title, plain, recorded):
    for name, load in LOADS.items():
        times = {server: [] for server in plain + recorded}
        for _ in range(ROUNDS * REPEATS[name]):
            for server, seconds in times.items():
                seconds.append(server.generate(*load))
        medians = [[1e3 * statistics.median(times[server]) for server in side] for side in (plain, recorded)]
        print_ratio(f"{name} load {title}, ms", *medians)


def print_ratio(what, plain, recorded):
    without, with_it = (", ".join(f"{value:.2f}" for value in side) for side in (plain, recorded))
    print(f"  {what}: {sum(recorded) / sum(plain):.3f} ({with_it} against {without})", flush=True)


def snapshot(server, *, load_stops):
    asking = server.tool("snapshot", "run", "--steps", 500 if load_stops else 20, "--timeout", 30)
    time.sleep(1)
    server.generate(*LOADS["decode"])
    if asking.wait(60):
        raise RuntimeError(asking.stdout.read())


def measure(plain, recorded):
    print_ratio("capture, s", *([server.capture_seconds() for server in side] for side in (plain, recorded)))
    print_serving("before a snapshot", plain, recorded)
    files = [path for path in (recorded[0].folder / "run").rglob("*") if path.is_file()]
    print(f"  recording: {sum(path.stat().st_size for path in files) / 1e6:.1f} MB in {len(files)} files")
    for title, load_stops in [("after a snapshot", False), ("after a snapshot whose load stopped", True)]:
        for server in recorded:
            snapshot(server, load_stops=load_stops)
        time.sleep(1)
        print_serving(title, plain, recorded)


def main(folder, *cases):
    servers = {
        case: [[Server(f"{folder}/{copy}", case + variant) for copy in "ab"] for variant in (":plain", "")]
        for case in cases
    }
    every = [server for sides in servers.values() for side in sides for server in side]
    with ThreadPoolExecutor(len(every)) as pool:
        try:
            list(pool.map(start, every))
            for case, sides in servers.items():
                print(f"{case}, with the recorder against without:")
                measure(*sides)
        finally:
            list(pool.map(Server.stop, every))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[2:] else __doc__)
