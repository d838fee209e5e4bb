"""Runs the README's three commands against real servers on a GPU, and checks the reports.

    python scripts/servers/check.py FOLDER vllm:llama sglang:qwen3_moe:experts ...

A case is SERVER:MODEL[:VARIANT...]. models.json has the models, and launch.py the variants and what the servers need.
The servers start side by side, and are then loaded one at a time. FOLDER keeps their logs, recordings and reports.
"""

import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from launch import Server

STEPS = 20
BATCH, BATCH_TOKENS = [400 + 20 * i for i in range(24)], 400
SINGLE, SINGLE_TOKENS = [777], 6
DRAFT_TOKENS = 3
GPU = threading.Lock()  # held by the one server that is under load


def finish(process):
    """The exit status and output of a command."""
    output = process.communicate(timeout=180)[0]
    return process.returncode, output.strip()


def snapshot_under_load(server):
    with GPU:
        asking = server.tool("snapshot", "run", "--steps", STEPS, "--timeout", 15)
        while asking.poll() is None:
            server.generate(BATCH_TOKENS, BATCH)
    status, said = finish(asking)
    return status == 0 and ".json.gz" in said, f"snapshot under load: {said}"


def snapshot_of_short_load(server):
    """Asks an idle server for more steps than its load will bring."""
    asking = server.tool("snapshot", "run", "--steps", 500, "--timed-steps", 0, "--timeout", 30)
    time.sleep(2)
    with GPU:
        for _ in range(2):
            server.generate(SINGLE_TOKENS, SINGLE)
    status, said = finish(asking)
    return status == 0 and "the load stopped" in said, f"snapshot of a short load: {said}"


def reported_steps(server, name):
    """Runs `report` into the folder `name`, and returns its steps with their mean KV length."""
    status, said = finish(server.tool("report", "run", "-o", name))
    if status:
        raise RuntimeError(f"report failed: {said}")
    (server.folder / name / "summary.txt").write_text(said)
    steps = pd.read_csv(server.folder / name / "steps.csv")
    keys = [sum(map(int, re.findall(r"[pd]_sk=(\d+)", annotation))) for annotation in steps.annotation]
    return steps.assign(kv_length=keys / steps.requests)


def decoding(steps):
    return steps[steps.phase.isin(["decode", "verify"])]


def check_batch(server, steps):
    own = steps[steps.phase != "draft"]
    yield len(own) == STEPS, f"batch: {steps.phase.value_counts().to_dict()}"
    yield server.drafts == (len(own) < len(steps)), "batch: draft steps only with a draft model"
    decodes = decoding(steps)
    if len(decodes):
        lengths = decodes.kv_length
        fit = lengths.between(min(BATCH), max(BATCH) + BATCH_TOKENS + DRAFT_TOKENS).all()
        yield fit, f"batch: mean KV lengths of {lengths.min():.0f} to {lengths.max():.0f}"
        share = decodes.modelled_percent.median()
        yield share >= 97, f"batch: {share:.1f}% of a decode step has a roofline"
        yield decodes.padded_tokens.notna().all(), f"batch: padded to {set(decodes.padded_tokens)}"


def check_single(server, steps):
    """With one request at a time, every length is known."""
    prompts, lengths = set(steps.tokens[steps.phase == "prefill"]), sorted(set(decoding(steps).kv_length))
    yield prompts == set(SINGLE), f"single: prompts of {prompts} tokens"
    first, last = SINGLE[0] + 1, SINGLE[0] + SINGLE_TOKENS + server.drafts * 2 * DRAFT_TOKENS
    starts_right = lengths[:1] == [first + server.drafts * DRAFT_TOKENS]
    yield starts_right and lengths[-1] <= last, f"single: KV lengths {lengths}"


def check_serving(server):
    if "auto" in server.variants:  # --profile-replays has profiled the first load
        phases = reported_steps(server, "auto").phase.value_counts().to_dict()
        yield bool(phases) and "unknown" not in phases, f"--profile-replays: {phases}"
    yield snapshot_under_load(server)
    yield from check_batch(server, reported_steps(server, "batch"))
    yield snapshot_of_short_load(server)
    yield from check_single(server, reported_steps(server, "single"))
    yield snapshot_under_load(server)  # the server and the profiler still work


def check_ending(server):
    status, said = finish(server.tool("snapshot", "run", "--timeout", 2))
    yield status != 0 and "request" in said, f"without a request: {said}"
    server.stop()
    status, said = finish(server.tool("snapshot", "run"))
    yield status != 0 and "has ended" in said, f"after the end: {said}"
    errors = re.findall(r"tracelens-graph: error.*", server.log())
    yield not errors, f"the recorder's errors: {errors}"


def start(server):
    server.start()
    server.generate(SINGLE_TOKENS, SINGLE)  # the first requests compile kernels
    server.generate(300, BATCH)
    yield True, f"started; its capture took {server.capture_seconds():.1f} s"


def holds(check, server):
    """Prints each result of the check, and returns whether all of them hold."""
    results = []
    try:
        results.extend(check(server))
    except Exception as error:
        results.append((False, f"{check.__name__}: {type(error).__name__}: {error}"))
    print("\n".join(f"{'ok   ' if good else 'SHORT'} {server.name}: {text}" for good, text in results), flush=True)
    return all(good for good, _ in results)


def main(folder, *cases):
    servers = [Server(folder, case) for case in cases]
    with ThreadPoolExecutor(len(servers)) as pool:
        started = list(pool.map(lambda server: holds(start, server), servers))
        running = [server for server, is_up in zip(servers, started, strict=True) if is_up]
        served = list(pool.map(lambda server: holds(check_serving, server), running))
        ended = list(pool.map(lambda server: holds(check_ending, server), running))
    return not all(started + served + ended)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[2:] else __doc__)
