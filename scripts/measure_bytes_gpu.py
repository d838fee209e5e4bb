"""measure_bytes_gpu.py FOLDER [CASE...]: compare modelled bytes with the DRAM counters, for vLLM 0.26's own kernels.

Each case of `byte_cases.py` runs once under the recorder, which gives the modelled bytes, and once under Nsight
Compute. Needs a Hopper GPU, vLLM and `ncu`. FOLDER keeps the raw results, which `--compare` reads again.
"""

import csv
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from byte_cases import CASES

READ, WRITTEN = "dram__bytes_read.sum", "dram__bytes_write.sum"
SEPARATOR = "spin_kernel"  # of `torch.cuda._sleep`, between two cases
TRACE_LIMIT_S, COUNT_LIMIT_S = 150, 80
THIS = [sys.executable, str(Path(__file__).resolve())]


def trace_case(name):
    import torch

    mark, run = CASES[name]()
    run()  # compiles and tunes
    torch.cuda.synchronize()
    with torch.profiler.profile(record_shapes=True) as profile:
        with torch.profiler.record_function(mark):
            run()
        torch.cuda.synchronize()
    profile.export_chrome_trace(f"{name}.json")


def count_cases(names):
    """Run the cases in one process, so that no other adds to the counters."""
    import torch

    for name in names:
        _, run = CASES[name]()
        run()
        torch.cuda.synchronize()
        torch.cuda.profiler.start()
        run()
        torch.cuda._sleep(1)
        torch.cuda.synchronize()
        torch.cuda.profiler.stop()


def logged(folder, name, command, limit_s):
    with (folder / f"{name}.log").open("w") as log:
        subprocess.run(["timeout", "-k", "5", str(limit_s), *command], cwd=folder, stdout=log, stderr=log, check=False)


def measure(folder, names):
    def trace(name):
        record = [sys.executable, "-m", "tracelens_graph", "record", "-o", f"{name}_run", "--"]
        logged(folder, name, [*record, *THIS, "--trace", name], TRACE_LIMIT_S)

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(trace, names))
    ncu = [
        shutil.which("ncu") or "/usr/local/cuda/bin/ncu",
        "--metrics",
        f"{READ},{WRITTEN}",
        "--clock-control",
        "none",
    ]
    ncu += ["--profile-from-start", "off", "--csv", "--print-units", "base", "--log-file", "counters.csv"]
    logged(folder, "counters", [*ncu, *THIS, "--count", *traced(folder, names)], COUNT_LIMIT_S)


def traced(folder, names):
    return [name for name in names if (folder / f"{name}.json").exists()]


def read_counters(path):
    """Return, for each case, its kernels' bytes by metric."""
    lines = [line for line in path.read_text().splitlines() if line.startswith('"')] if path.exists() else []
    kernels = {}
    for row in csv.DictReader(lines):
        kernel = kernels.setdefault(row["ID"], {"name": row["Kernel Name"]})
        kernel[row["Metric Name"]] = float(row["Metric Value"].replace(",", ""))
    cases = [[]]
    for kernel in kernels.values():
        if SEPARATOR in kernel["name"]:
            cases.append([])
        else:
            cases[-1].append(kernel)
    return cases[:-1]


def compare(folder, names):
    from tracelens_graph import analyze

    warnings.simplefilter("ignore", UserWarning)
    counters = dict(zip(traced(folder, names), read_counters(folder / "counters.csv"), strict=False))
    print(f"{'case':18}{'op':52}{'modelled MB':>12}{'read':>9}{'written':>9}{'error':>8}")
    for name in names:
        if name not in counters:
            print(f"{name:18}failed: see {'counters' if traced(folder, [name]) else name}.log")
            continue
        report = analyze(folder / f"{name}.json")
        events = report.events[~report.events.kernel.str.startswith(("Memcpy", "Memset"))].sort_values("start_us")
        if len(events) != len(counters[name]):
            print(f"{name:18}{len(events)} kernels were traced, and {len(counters[name])} counted")
            continue
        events = events.assign(
            **{metric: [each[metric] / 1e6 for each in counters[name]] for metric in (READ, WRITTEN)}
        )
        for row, own in events.groupby("op_row"):
            op, read, written = report.ops.iloc[row], own[READ].sum(), own[WRITTEN].sum()
            if read + written > 1:
                figures = (
                    f"{op.bytes / 1e6:12.1f}{read:9.1f}{written:9.1f}{op.bytes / 1e6 / (read + written) - 1:+8.1%}"
                )
                print(f"{name:18}{op.op[:50]:52}{figures} {op.why_no_roofline}")


if __name__ == "__main__":
    first, *rest = sys.argv[1:]
    if first == "--trace":
        trace_case(*rest)
    elif first == "--count":
        count_cases(rest)
    else:
        chosen = [name for name in rest if name != "--compare"] or list(CASES)
        if "--compare" not in rest:
            measure(Path(first).resolve(), chosen)
        compare(Path(first), chosen)
