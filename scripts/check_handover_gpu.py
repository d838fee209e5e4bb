"""Checks the formats `tuning` and `bench` on a GPU: python scripts/check_handover_gpu.py RECORDING... [-o FOLDER]

A recording is a recorder's folder, a trace, or a folder with a trace and its config.json, taken on this kind of GPU.
The checks:

- Products of many layouts run under TunableOp and the profiler. The lines made from that trace must be torch's own.
- TunableOp tunes each recording's file, and must give a result for each line.
- Each benchmark script runs. A GEMM should come within 15% of its traced time.

It needs torch, the servers' packages and the GPU to itself. Each case fails alone, and FOLDER keeps every output.
"""

import argparse
import csv
import json
import os
import re
import runpy
import subprocess
import sys
import time
import traceback
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

UNTUNED = "tuning/tunableop_untuned.csv"
LINES_PER_FILE = 25


def start(log, *arguments):
    with log.open("a") as file:
        return subprocess.Popen([sys.executable, *map(str, arguments)], stdout=file, stderr=file)


def finish(process, deadline):
    try:
        process.wait(max(deadline - time.monotonic(), 0.1))
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def start_report(recording, out):
    """Write both formats, of a recording's first snapshot if it has any."""
    trace = next(iter(sorted(recording.glob("snapshots/*/*.json.gz"))), recording)
    arguments = ["-m", "tracelens_graph", "report", trace, "-o", out, "--format", "tuning,bench"]
    if trace.is_dir() and (trace / "config.json").exists():
        arguments += ["--model-config", trace]
    return start(out.with_name(f"{out.name}.log"), *arguments)


def start_tunableop(folder, name):
    import torch

    torch.cuda.tunable.enable(True)
    torch.cuda.tunable.set_filename(str(folder / f"{name}_results.csv"))
    torch.cuda.tunable.set_max_tuning_duration(2)
    torch.cuda.tunable.set_max_tuning_iterations(2)
    torch.cuda.tunable.set_rotating_buffer_size(0)
    return lambda: sorted(",".join(result[:2]) for result in torch.cuda.tunable.get_results())


def trace_layouts(folder):
    """Run products of many layouts, and keep their trace and the signatures that TunableOp gives them."""
    import torch

    def new(*shape, dtype=torch.bfloat16):
        return torch.randn(shape, device="cuda").to(dtype)

    x, w, fp8 = new(48, 256), new(384, 256), torch.float8_e4m3fn
    one = torch.ones((), device="cuda")
    products = [
        lambda: x @ w.T,
        lambda: x @ new(256, 320),
        lambda: new(256, 40).T @ new(256, 320),
        lambda: new(256, 56).T @ w.T,
        lambda: new(24, 1024)[:, :256] @ w.T,
        lambda: new(16, 512)[:, ::2] @ w.T,
        lambda: new(1, 256) @ new(256, 320),
        lambda: x @ new(1, 256).T,
        lambda: torch.addmm(new(384), x, w.T),
        lambda: torch.addmm(new(1, 384), new(64, 256), w.T),
        lambda: torch.addmm(new(72, 384), new(72, 256), w.T),
        lambda: torch.addmm(new(384), new(1, 256), w.T),
        lambda: new(80, 256, dtype=torch.float32) @ new(384, 256, dtype=torch.float32).T,
        lambda: torch.bmm(new(4, 48, 256), new(4, 384, 256).mT),
        lambda: torch.bmm(new(48, 4, 192).transpose(0, 1), new(4, 192, 512)),
        lambda: torch._scaled_mm(x.to(fp8), w.to(fp8).T, one, one, out_dtype=torch.bfloat16),
    ]
    signatures = start_tunableop(folder, "layouts")
    for product in products:
        product()
    (folder / "layouts.json").write_text(json.dumps(signatures()))
    torch.cuda.tunable.enable(False)
    with torch.profiler.profile(record_shapes=True) as profile:
        for product in products:
            product()
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(folder / "layouts_trace.json"))


def tune_files(folder):
    import torch

    signatures = start_tunableop(folder, "tuned")
    for path in sorted(folder.glob(f"*/{UNTUNED}")):
        head = path.with_name("head.txt")
        head.write_text("".join(path.read_text().splitlines(keepends=True)[:LINES_PER_FILE]))
        try:
            torch.cuda.tunable.tune_gemm_in_file(str(head))
        except Exception:
            traceback.print_exc()
        (folder / "tuned.json").write_text(json.dumps(signatures()))


def run_scripts(folder):
    """Run the scripts that have no output yet. They share a process, since importing a server takes long."""
    import torch

    for script, _ in scripts_in(folder):
        if not script.with_suffix(".txt").exists():
            with script.with_suffix(".txt").open("w", buffering=1) as log, redirect_stdout(log), redirect_stderr(log):
                try:
                    runpy.run_path(str(script), run_name="__main__")
                except (Exception, SystemExit):
                    traceback.print_exc()
            torch.cuda.synchronize()  # after a kernel's fault this ends the process, and a new one goes on
            torch.cuda.empty_cache()


def scripts_in(folder):
    """Return each script with its row of the index: torch's own ops first, then by rank."""
    found = []
    for index in sorted(folder.glob("*/bench/index.csv")):
        rows = csv.DictReader(index.read_text().splitlines())
        found += [(index.with_name(row["script"]), row) for row in rows if row["script"]]
    found = [(script, row) for script, row in found if script.parents[1].name != "layouts"]
    return sorted(found, key=lambda each: ("load(" in each[0].read_text(), each[0].name))


def print_tuning(folder):
    """Print the lines without a result, and return their number."""
    wrong = 0
    for path in sorted(folder.glob(f"*/{UNTUNED}")):
        name, lines = path.parents[1].name, path.read_text().splitlines()[:LINES_PER_FILE]
        for results in ["tuned.json", *["layouts.json"] * (name == "layouts")]:
            known = json.loads((folder / results).read_text()) if (folder / results).exists() else []
            # On CUDA, scaled products do not go through TunableOp.
            missing = [line for line in lines if line not in known and not line.startswith("Scaled")]
            print(f"{name}: {len(lines)} lines, {len(missing)} not in {results}", *missing, sep="\n    ")
            wrong += len(missing)
    return wrong


def print_times(folder):
    """Print each script's time against the traced one, and return how many failed or are GEMMs over 15% off."""
    wrong = 0
    for script, row in sorted(scripts_in(folder), key=lambda each: each[0]):
        log = script.with_suffix(".txt")
        text = log.read_text() if log.exists() else "not run"
        times = {name: float(us) for name, us in re.findall(r"^(cold|warm|traced) +([\d.]+) us", text, re.MULTILINE)}
        if len(times) == 3:
            ratio = times["cold"] / times["traced"]
            is_off = row["category"] == "GEMM" and abs(ratio - 1) > 0.15
            kernel = "same kernel" if "(the traced kernel)" in text else "OTHER KERNEL"
            outcome = f"{times} ratio {ratio:.2f} {kernel} {'OFF' * is_off}"
        else:
            is_off, outcome = True, f"FAILED: {(text.strip().splitlines() or ['no output'])[-1][:200]}"
        wrong += is_off
        print(f"{script.parents[1].name}/{script.name} {row['phase']} {row['input_dims'][:44]} {outcome}")
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="*", type=Path)
    parser.add_argument("-o", dest="folder", type=Path, default=Path(os.environ.get("OUT", "."), "handover"))
    parser.add_argument("--seconds", type=float, default=95, help="the limit of the whole run")
    parser.add_argument("--stage", choices=["trace_layouts", "tune_files", "run_scripts"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder, began = options.folder.resolve(), time.monotonic()
    if options.stage:
        return globals()[options.stage](folder)
    folder.mkdir(parents=True, exist_ok=True)

    def stage(name):
        return start(folder / f"{name}.log", __file__, "--stage", name, "-o", folder)

    names = [f"{at}_{path.resolve().parent.name}_{path.name}" for at, path in enumerate(options.recordings)]
    reports = [start_report(path, folder / name) for path, name in zip(options.recordings, names, strict=True)]
    finish(stage("trace_layouts"), began + 25)
    for process in (*reports, start_report(folder / "layouts_trace.json", folder / "layouts")):
        finish(process, began + 35)
    finish(stage("tune_files"), time.monotonic() + 20)
    for _ in range(6):
        finish(process := stage("run_scripts"), began + options.seconds)
        if process.returncode == 0 or time.monotonic() > began + options.seconds:
            break
    unreported = [name for name in (*names, "layouts") if not (folder / name / "bench/index.csv").exists()]
    for name in unreported:
        print(f"{name}: FAILED, see {name}.log")
    wrong = len(unreported) + print_tuning(folder) + print_times(folder)
    print(f"{wrong} wrong, in {time.monotonic() - began:.0f} s")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
