"""The inputs of the golden files, and how a fresh report is compared with them."""

import csv
import math
from itertools import zip_longest
from pathlib import Path

from tests.builders import MI300X, annotation, api, kernel, op, write_trace
from tests.cases import case_folder
from tests.reports import decode, quietly, rocm_capture, rocm_replay

GOLDEN = Path(__file__).parent
_EVERY_CASE = ("categories", "ops", "coverage", "graphs")
_TENSILE = "Cijk_Alik_Bljk_BBS_BH_MT{}x16x128_MI16x16x1"


def _recorded(name, **options):
    return lambda _: quietly(case_folder(name) / "replay.json.gz", **options)


def _rocm_layer(tokens):
    row, wide = [tokens, 2048], [tokens, 11264]
    return [
        ("aiter::add_rmsnorm", [row, row, row, row, [2048]], "aiter::add_rmsnorm_quant_kernel", 4),
        ("aten::mm", [row, [2048, 11264]], _TENSILE.format(64), 19),
        ("sgl_kernel::silu_and_mul", [[tokens, 5632], wide], "act_and_mul_kernel", 5),
        ("aten::mm", [[tokens, 5632], [5632, 2048]], _TENSILE.format(32), 12),
    ]


def _rocm_replays(folder):
    """Two batch sizes with the same kernels, which only the annotations tell apart."""
    events = []
    for tokens in (8, 16):
        launches = [launch[:3] for launch in _rocm_layer(tokens) * 3]
        write_trace(folder / f"capture/bs_{tokens}.json", rocm_capture(tokens, launches), MI300X)
    for number, requests in enumerate((16, 13, 8, 7)):
        kernels = [(name, dur + number / 4) for _, _, name, dur in _rocm_layer(requests) * 3]
        events += [decode(requests, 200 * number, 20), *rocm_replay(number + 1, 200 * number + 2, kernels, gap=0.5)]
    return quietly(write_trace(folder / "replay.json", events, MI300X))


def _rocm_eager(folder):
    """A prefill on a GPU that gives no name, as ROCm does without its table of ids."""
    events = [annotation("step[EXTEND bs=2 toks=4096]", 0, 100)]
    for at, (name, dims, kernel_name, dur) in enumerate(_rocm_layer(4096)):
        events += [op(name, 10 * at + 1, 5, dims), api(at, 10 * at + 2, name="hipLaunchKernel")]
        events.append(kernel(kernel_name, at, 600 * at + 5, 20 * dur, device=2, stream=0))
    return quietly(write_trace(folder / "eager.json", events, {**MI300X, "name": "", "warpSize": 64}))


# name: (what makes its report in a scratch folder, its tables; None for all)
CASES = {
    "serving": (_recorded("serving"), None),
    "rocm_replays": (_rocm_replays, None),
    "rocm_eager": (_rocm_eager, (*_EVERY_CASE, "diagnostics")),
    "no_capture": (_recorded("serving", capture=False), (*_EVERY_CASE, "diagnostics")),
    "recorded_bare": (lambda _: quietly(case_folder("recorded_bare"), context_length=4096), _EVERY_CASE),
    **{
        name: (_recorded(name), _EVERY_CASE)
        for name in ("moe_mla_bare", "streams_cold", "qwen3_compiled", "qwen3_moe", "train", "reduce_overhead")
    },
}


def write_case(name, scratch):
    """The case's fresh CSV files."""
    make, tables = CASES[name]
    return [path for path in make(scratch).write(scratch / "out") if tables is None or path.stem in tables]


def differences(name, fresh):
    """A line for each changed file or cell."""
    stored, new = {path.name: path for path in (GOLDEN / name).glob("*.csv")}, {path.name: path for path in fresh}
    found = [f"{name}/{file}: {'new' if file in new else 'gone'}" for file in sorted(stored.keys() ^ new.keys())]
    for file in sorted(stored.keys() & new.keys()):
        found += (f"{name}/{file}, {change}" for change in changed_cells(stored[file], new[file]))
    return found


def changed_cells(before, after):
    old, new = (list(csv.DictReader(path.read_text(encoding="utf-8").splitlines())) for path in (before, after))
    for number, (was, now) in enumerate(zip_longest(old, new, fillvalue={}), 1):
        for column in {**was, **now}:
            if not _alike(was.get(column), now.get(column)):
                yield f"row {number}, {column}: {was.get(column)!r} -> {now.get(column)!r}"


def _alike(was, now):
    try:
        return was == now or math.isclose(float(was), float(now), rel_tol=1e-9, abs_tol=1e-9)
    except (TypeError, ValueError):
        return False
