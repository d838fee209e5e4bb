"""Checks the recorder on a real GPU. It needs torch with CUDA, and Triton.

    python scripts/check_recorder_gpu.py FOLDER [answers] [compiled] [features] [overhead]

FOLDER/bare is the recording that tests/cases/recorded_bare keeps.
"""

import json
import math
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path

from tracelens_graph import analyze
from tracelens_graph.record.recording import read_recording

WORKLOAD = Path(__file__).with_name("workload")
CONTEXT_LENGTH = 4096  # the decoder's
FAMILIES = {"GEMM": ["GEMM"], "MoE": ["MoE_fused", "MoE_unfused"], "MLA": ["MLA"]}
REPLAYS = ("--skip-replays", 2, "--profile-replays", 4)


def run(program, *arguments, record=None):
    """What the program prints. `record` holds the options of `record`, or None to run without it."""
    command = [sys.executable, WORKLOAD / program, *arguments]
    if record is not None:
        command = [sys.executable, "-m", "tracelens_graph", "record", *record, "--", *command]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    if done.returncode or "error while" in done.stderr:
        raise RuntimeError(f"{program} ended with status {done.returncode}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def ops_of(recording):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return analyze(recording, context_length=CONTEXT_LENGTH).ops


def modelled(name, ops):
    share = ops.time_us[ops.roofline_time_us.notna()].sum() / ops.time_us.sum()
    return share >= 0.95, f"{name}: {share:.1%} of replay time has a roofline"


def answers(folder):
    """`record`, then `report`: plain Triton calls must give what custom ops give."""
    recordings = {
        "known": (["known"], ["--kernels", "none"]),  # no Triton launch gets an op, so the shapes are the custom ops'
        "bare": (["bare"], []),
        "nested": (["known"], []),
        "streams": (["bare", "streams"], ["--sample-rate", 0]),
        "discovered": (["bare"], ["--trace-all"]),
    }
    plain = run("serve.py", "bare")
    print(f"      {plain['machine']}")
    digests = {
        run("serve.py", *arguments, record=["-o", folder / name, *REPLAYS, *options])["digest"]
        for name, (arguments, options) in recordings.items()
    }
    yield digests == {plain["digest"]}, "equal outputs with and without the recorder"

    known = ops_of(folder / "known")
    for name in list(recordings)[1:]:
        own = ops_of(folder / name)
        yield modelled(name, own)
        for family, categories in FAMILIES.items():
            ours, theirs = (ops.flops[ops.category.isin(categories)].sum() for ops in (own, known))
            yield theirs > 0 and math.isclose(ours, theirs), f"{name}: {ours:.6g} {family} FLOPs, against {theirs:.6g}"


def compiled(folder):
    plain, recorded = run("compiled.py"), run("compiled.py", record=["-o", folder / "compiled", *REPLAYS])
    yield plain == recorded, "reduce-overhead: equal outputs with and without the recorder"
    ops = ops_of(folder / "compiled")
    yield modelled("reduce-overhead", ops)
    flops, expected = ops.flops[ops.category == "GEMM"].sum(), 4 * 2 * (2 * 64 * 512 * 2048)  # replays x products
    yield flops == expected, f"reduce-overhead: {flops:.6g} GEMM FLOPs, against {expected:.6g}"


def features(folder):
    trace = folder / "own_profile.json"
    plain = run("features.py", folder / "own_profile_plain.json")
    times = run("features.py", trace, record=["-o", folder / "features", "--target", "__main__:double"])
    events, unrecorded = (
        json.loads(path.read_text())["traceEvents"] for path in (trace, folder / "own_profile_plain.json")
    )
    kernels, expected = (Counter(e["name"] for e in side if e.get("cat") == "kernel") for side in (events, unrecorded))
    yield kernels == expected, f"the program's later profile has {kernels.total()} of {expected.total()} kernels"

    ops, before = (Counter(e["name"] for e in side if e.get("cat") == "cpu_op") for side in (events, unrecorded))
    added = {name: count for name, count in (ops - before).items() if not name.startswith("aten::")}
    yield added == {"double": 2, "tuned_double": 2, "kept_copy": 1}, f"the ops that the recorder added: {added}"
    marks = Counter(e["name"] for e in events if e.get("cat") == "user_annotation" and "tracelens_graph#" in e["name"])
    yield sorted(marks.values()) == [1, 2], f"marks of two replays and one capture: {sorted(marks.values())}"
    captures = sum(bool(event.file) for event in read_recording(folder / "features").of("capture"))
    made = 20 + 20 + 2  # reduce-overhead captures its graph, and an empty one that holds its memory pool
    yield captures == made, f"{captures} of {made} captures saved; {times}, and without the recorder {plain}"
    shapes = json.loads((folder / "features/target_kernel_tensor_shapes.json").read_text())["targets"]
    inductor = [entry["shapes"][0] for entry in shapes.values() if entry["kind"] == "inductor"]
    yield bool(inductor) and all(entry["grids"] for entry in inductor), f"{len(inductor)} Inductor kernels have records"


def overhead(folder):
    """The best of three runs each, taken in turn. The eager launch passes a Python target and a Triton kernel."""
    target = ["-o", folder / "overhead", "--target", "kernels:add_rmsnorm"]
    modes = {
        "plain": None,
        "records off": [*target, "--sample-rate", 0],
        "cap reached": [*target, "--max-records", 1],
        "recording": target,
    }
    rounds = [{mode: run("overhead.py", record=options) for mode, options in modes.items()} for _ in range(3)]
    best = {mode: {key: min(r[mode][key] for r in rounds) for key in rounds[0][mode]} for mode in modes}
    print(f"      each run: {json.dumps(rounds)}")
    plain = best.pop("plain")
    for mode, times in best.items():
        ratio, extra = times["replay_us"] / plain["replay_us"], times["launch_us"] - plain["launch_us"]
        yield ratio <= 1.02, f"{mode}: a replay takes {times['replay_us']:.1f} us, against {plain['replay_us']:.1f}"
        yield extra <= 5 or mode == "recording", f"{mode}: a launch of {plain['launch_us']:.1f} us takes {extra:+.1f}"
    for key in ("capture_us", "first_replay_us"):
        print(f"      {key}: {best['recording'][key]:.0f}, against {plain[key]:.0f}")


def main(folder, *chosen):
    failures = 0
    Path(folder).mkdir(parents=True, exist_ok=True)
    for check in (answers, compiled, features, overhead):
        try:
            for holds, figure in check(Path(folder)) if check.__name__ in chosen or not chosen else ():
                print(f"{'ok   ' if holds else 'SHORT'} {figure}", flush=True)
                failures += not holds
        except Exception as error:
            print(f"SHORT {check.__name__}: {error}", flush=True)
            failures += 1
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
