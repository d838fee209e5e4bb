"""Measures what the recorder costs a real server, beside the same server without it.

    python scripts/servers/benchmark.py FOLDER vllm:qwen3_small:sizes sglang:qwen3_small:sizes

Cases are written as for check.py, and run one after the other. Equal servers differ in speed, so each case has COPIES
servers with the recorder and as many without, all on one GPU. While one is measured, the others are frozen.
"""

import contextlib
import functools
import itertools
import os
import random
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from launch import RECORD_OPTIONS, Server
from scipy.stats import ttest_ind

COPIES = int(os.environ.get("COPIES", 6))
TIMED_CAPTURES = 3  # of each side; the other servers capture together, to save time
# Short prompts and a small batch: the host's share of a step, which the recorder adds to, is then at its largest.
# Short loads, so that the servers of a round meet the machine in the same state.
LOADS = {"decode": (32, [64] * 8), "prefill": (1, [48])}
ROUNDS = {"decode": 16, "prefill": 32}
CORES = sorted(os.sched_getaffinity(0))
# The last state of a progress bar, with its steps and its mean rate.
FINISHED_BAR = re.compile(r"Capturing [^\r\n]*\| (\d+)/\1 \[[^\r\n]*?([\d.]+)(it/s|s/it)\] *\n")

BEFORE_CAPTURE = re.compile("GPU KV cache size|Load weight end")  # in vLLM's log, and in SGLang's
AFTER_CAPTURE = re.compile("Graph capturing finished|max_total_num_tokens=")


def start(server):
    server.environment |= {"TRACELENS_DEBUG": "1", "PYTHONHASHSEED": "0"}
    server.start()
    for load in LOADS.values():
        server.generate(*load)


def compile_kernels(folder, case):
    """Fills the compilers' caches. The measured servers then run equal kernels, and compile none while they capture."""
    server = Server(folder, case)
    start(server)
    server.stop()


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
def processes(server):
    """Returns a started server's processes, and the one that runs the steps, which has used the most CPU time."""
    ticks = cpu_ticks(server)
    return list(ticks), max(ticks, key=ticks.get)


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


def capture_together(servers, starting):
    """Lets these held servers go on until they have captured, and then freezes them again."""
    for server in servers:
        send(server, signal.SIGCONT)
    while not all(starting[server].done() or AFTER_CAPTURE.search(server.log()) for server in servers):
        time.sleep(0.05)
    for server in servers:
        send(server, signal.SIGSTOP)


@contextlib.contextmanager
def alone(server, core):
    """Lets a frozen server run, with its engine's main thread on this core. Cores can differ in speed."""
    pids, engine = processes(server)
    os.sched_setaffinity(engine, [core])
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        os.sched_setaffinity(engine, CORES)


def time_load(server, load, core):
    with alone(server, core):
        server.generate(*LOADS["prefill"])  # wakes it
        return 1e3 * server.generate(*load)


def print_serving(title, plain, recorded):
    """Prints the ratio of the two sides, with a 95% interval that takes each server as one sample."""
    servers = plain + recorded
    for server in servers:
        send(server, signal.SIGSTOP)
    for name, load in LOADS.items():
        rounds = []
        for core in itertools.islice(itertools.cycle(CORES), ROUNDS[name]):
            ms = {server: time_load(server, load, core) for server in random.sample(servers, len(servers))}
            rounds.append([ms[server] for server in servers])
        without, with_it = np.split(np.median(np.log(rounds / np.median(rounds, axis=1, keepdims=True)), axis=0), 2)
        low, high = np.exp(ttest_ind(with_it, without).confidence_interval())
        ratio, usual = np.exp(with_it.mean() - without.mean()), np.median(rounds)
        print(f"  {name} load {title}: {ratio:.3f} [{low:.3f}, {high:.3f}] of {usual:.1f} ms")
        print(f"    each server: {np.exp(with_it).round(3)} against {np.exp(without).round(3)}")
    for server in servers:
        send(server, signal.SIGCONT)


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


def measure(folder, case):
    sides = (without_recorder(case), case)
    plain, recorded = ([Server(f"{folder}/{copy}", side) for copy in range(COPIES)] for side in sides)
    servers = list(itertools.chain(*zip(plain, recorded, strict=True)))
    timed, others = servers[: 2 * TIMED_CAPTURES], servers[2 * TIMED_CAPTURES :]
    print(f"{case}, with the recorder against without:")
    with ThreadPoolExecutor(2 * len(servers)) as pool:
        try:
            starting = {server: pool.submit(start, server) for server in servers}
            hold_before_capture(starting)
            for group in (*([server] for server in timed), others):
                capture_together(group, starting)
            for server in servers:
                send(server, signal.SIGCONT)
            for future in starting.values():
                future.result()
            print_capture(plain[:TIMED_CAPTURES], recorded[:TIMED_CAPTURES])
            print_serving_around_snapshots(plain, recorded)
        finally:
            for server in servers:
                send(server, signal.SIGCONT)
            list(pool.map(Server.stop, servers))


def main(folder, *cases):
    sys.stdout.reconfigure(line_buffering=True)
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(functools.partial(compile_kernels, f"{folder}/first"), dict.fromkeys(map(without_recorder, cases)))
        )
    for number, case in enumerate(cases):
        measure(f"{folder}/{number}", case)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[2:] else __doc__)
