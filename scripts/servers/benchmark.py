"""Measures what the recorder costs a real server, beside the same server without it.

    python scripts/servers/benchmark.py FOLDER vllm:qwen3_small:sizes sglang:qwen3_small:sizes

Cases are written as for check.py. Each runs twice with the recorder and twice without, all on one GPU. They start side
by side, but capture and serve in turn. Cases that differ only in the recorder's options share their plain servers.
"""

import contextlib
import functools
import itertools
import os
import random
import re
import signal
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launch import RECORD_OPTIONS, Server

# Short prompts and a small batch: the host's share of a step, which the recorder adds to, is then at its largest.
# Short loads, so that the four servers of a round meet the machine in the same state.
LOADS = {"decode": (24, [64] * 8), "prefill": (1, [48])}
SECONDS = {"decode": 9, "prefill": 3}
MIN_ROUNDS = 6
CORES = sorted(os.sched_getaffinity(0))
# The last state of a progress bar, with its steps and its mean rate.
FINISHED_BAR = re.compile(r"Capturing [^\r\n]*\| (\d+)/\1 \[[^\r\n]*?([\d.]+)(it/s|s/it)\] *\n")

BEFORE_CAPTURE = re.compile("GPU KV cache size|Load weight end")  # in vLLM's log, and in SGLang's


def start(server):
    """Returns whether the server has started and answered."""
    server.environment["TRACELENS_DEBUG"] = "1"
    try:
        server.start()
        for load in LOADS.values():
            server.generate(*load)
    except (RuntimeError, OSError) as error:
        print(f"{server.name} failed: {error}", flush=True)
        return False
    return True


def capture_loop_seconds(server):
    """Returns the time under the capture's progress bars. vLLM's own figure is in whole seconds, and adds set-up."""
    bars = FINISHED_BAR.findall((server.folder / "log").read_bytes().decode(errors="replace"))
    return sum(int(steps) * float(rate) ** (-1 if unit == "it/s" else 1) for steps, rate, unit in bars)


def cpu_ticks(server):
    """Returns the CPU time of each process that runs in the server's folder."""
    ticks = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == server.folder:
                ticks[int(process.name)] = int((process / "stat").read_text().rpartition(")")[2].split()[11])
    return ticks


@functools.cache
def engine_pid(server):
    """Returns the process that runs the steps, which has used the most CPU time."""
    ticks = cpu_ticks(server)
    return max(ticks, key=ticks.get)


def send(server, number):
    for pid in cpu_ticks(server):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def hold_before_capture(starting):
    """Freezes each server as it is about to capture. `starting` has each server's future of `start`."""
    waiting = set(starting)
    while waiting:
        time.sleep(0.01)
        for server in [server for server in waiting if starting[server].done() or BEFORE_CAPTURE.search(server.log())]:
            send(server, signal.SIGSTOP)
            waiting.remove(server)


def capture_in_turn(starting):
    """Lets the held servers go on, one at a time, since servers that capture together slow each other."""
    for server, future in starting.items():
        send(server, signal.SIGCONT)
        while not (future.done() or re.search("Graph capturing finished|max_total_num_tokens=", server.log())):
            time.sleep(0.1)


def time_load(server, load, core):
    """Returns the load's milliseconds with the engine's main thread on this core. Cores can differ in speed."""
    os.sched_setaffinity(engine_pid(server), [core])
    try:
        return 1e3 * server.generate(*load)
    finally:
        os.sched_setaffinity(engine_pid(server), CORES)


def median_with_interval(values):
    """Returns the median and its 95% confidence interval, by the sign test, as text."""
    ordered = sorted(values)
    outside = max(0, round(len(ordered) / 2 - 0.98 * len(ordered) ** 0.5) - 1)
    return f"{statistics.median(ordered):.3f} [{ordered[outside]:.3f}, {ordered[-1 - outside]:.3f}]"


def print_serving(title, plain, recorded):
    servers = plain + recorded
    for name, load in LOADS.items():
        rounds, deadline = [], time.monotonic() + SECONDS[name]
        for core in itertools.cycle(CORES):
            rounds.append({server: time_load(server, load, core) for server in random.sample(servers, len(servers))})
            if len(rounds) >= MIN_ROUNDS and time.monotonic() > deadline:
                break
        ratio = median_with_interval(sum(map(ms.get, recorded)) / sum(map(ms.get, plain)) for ms in rounds)
        noise = median_with_interval(ms[plain[1]] / ms[plain[0]] for ms in rounds)
        usual = statistics.median(ms[server] for ms in rounds for server in plain)
        print(f"  {name} load {title}: {ratio}; plain against plain {noise}; {len(rounds)} rounds of {usual:.0f} ms")


def print_capture(plain, recorded):
    for what, seconds in [("by the server", Server.capture_seconds), ("by its progress bars", capture_loop_seconds)]:
        sides = [list(map(seconds, side)) for side in (plain, recorded)]
        without, with_it = (", ".join(f"{value:.2f}" for value in side) for side in sides)
        if all(sides[0]):
            print(f"  capture {what}, s: {sum(sides[1]) / sum(sides[0]):.3f} ({with_it} against {without})")
    for server in recorded:
        for line in re.findall("time spent: .*", server.log())[-1:]:
            print(f"  the recorder's {line}")
    files = [path for path in (recorded[0].folder / "run").rglob("*") if path.is_file()]
    print(f"  recording: {sum(path.stat().st_size for path in files) / 1e6:.1f} MB in {len(files)} files")


def snapshot(server, *, load_stops):
    asking = server.tool("snapshot", "run", "--steps", 500 if load_stops else 20, "--timeout", 30)
    time.sleep(1)
    server.generate(80, [64] * 8)
    if asking.wait(60):
        raise RuntimeError(asking.stdout.read())


def print_serving_around_snapshots(plain, recorded):
    print_serving("before a snapshot", plain, recorded)
    for title, load_stops in [("after a snapshot", False), ("after a snapshot whose load stopped", True)]:
        with ThreadPoolExecutor() as pool:
            list(pool.map(functools.partial(snapshot, load_stops=load_stops), recorded))
        time.sleep(1)
        print_serving(title, plain, recorded)


def without_recorder(case):
    return ":".join([*(part for part in case.split(":") if part not in RECORD_OPTIONS), "plain"])


def main(folder, *cases):
    sys.stdout.reconfigure(line_buffering=True)
    names = dict.fromkeys([*map(without_recorder, cases), *cases])
    servers = {name: [Server(f"{folder}/{copy}", name) for copy in "ab"] for name in names}
    every = list(itertools.chain(*servers.values()))
    with ThreadPoolExecutor(2 * len(every)) as pool:
        try:
            starting = {server: pool.submit(start, server) for server in every}
            hold_before_capture(starting)
            capture_in_turn(starting)
            started = {server: future.result() for server, future in starting.items()}
            for measure, case in itertools.product((print_capture, print_serving_around_snapshots), cases):
                plain, recorded = servers[without_recorder(case)], servers[case]
                if all(map(started.get, plain + recorded)):
                    print(f"{case}, with the recorder against without:")
                    measure(plain, recorded)
        finally:
            for server in every:
                send(server, signal.SIGCONT)
            list(pool.map(Server.stop, every))
    return int(not all(started.values()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[2:] else __doc__)
