"""Measures the error of `project` on profiles of real servers, and prints the table of docs/projection.md.

    python scripts/score_projection.py FOLDER... [--each]

A FOLDER is searched for profiles that have a config.json in or above their folder: replay.json.gz, or a recording's
snapshots. Profiles of one model under one server, with the same sampler and draft passes, predict each other; of
those with the same load, only the first counts. Each profile also predicts its own smaller batches, where requests
were finishing. `project` is told the graph size that the other profile ran.
"""

import argparse
import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

import pandas as pd

from tracelens_graph import Report, TraceError, analyze, project
from tracelens_graph.projection.measured import BLOCKS
from tracelens_graph.projection.result import Projection

DIMENSIONS = ("model_type", "hidden_size", "num_hidden_layers", "vocab_size")
ALIKE = 0.1  # contexts that differ by less count as the same


@dataclass
class Profile:
    name: str
    report: Report
    measured: Projection
    setup: tuple[Any, ...]  # equal for profiles that can predict each other

    @property
    def kind(self) -> str:
        ops = self.measured.ops
        kinds = {
            "speculative": (ops.phase == "draft").any(),
            "hybrid": (ops.category == "LinearAttention").any(),
            "MLA": (ops.category == "MLA").any(),
            "MoE": (ops.part == "experts").any(),
        }
        return next((name for name, holds in kinds.items() if holds), "dense")


def read_profile(name: str, trace: Path, config: Path, **options: Any) -> Profile | None:
    facts = config.with_name("facts.json")
    if facts.is_file():  # a stock profile does not give its KV length
        options["context_length"] = json.loads(facts.read_text()).get("decode_step", {}).get("context_length")
    try:
        report = analyze(trace, model_config=config, **options)
        measured = project(report)
    except TraceError:
        return None
    model, analysis = json.loads(config.read_text()), report._tables.analysis
    drafts = measured.ops.calls[(measured.ops.phase == "draft") & (measured.ops.category == "SDPA_fwd")].sum()
    sampler = report.kernels.kernel.str.contains("gumbel|rejection_kernel").any()
    return Profile(name, report, measured, (*map(model.get, DIMENSIONS), analysis.steps.server.name, drafts, sampler))


def find_profiles(folder: Path) -> Iterator[tuple[str, Path, Path]]:
    for trace in sorted([*folder.rglob("replay.json.gz"), *folder.rglob("snapshot_*.json.gz")]):
        configs = (parent / "config.json" for parent in trace.parents if parent.is_relative_to(folder))
        if config := next(filter(Path.is_file, configs), None):
            yield str(trace.parent.relative_to(folder.parent)), trace, config


def changes(start: Projection, end: Projection) -> str:
    """Name the least ordinary change between two profiles; empty if they are the same."""
    if (start.weights, start.kv_dtype) != (end.weights, end.kv_dtype):
        return "formats"
    if start.device != end.device:
        return "GPU"
    if start.requests != end.requests:
        return "requests"
    return "context" if abs((end.context_length or 1) / (start.context_length or 1) - 1) > ALIKE else ""


def layers_us(projection: Projection) -> float:
    """The layers' time. The models are a few layers deep, so the LM head hides some of a real model's error."""
    return float(projection.ops.after_us[projection.ops.part.isin(BLOCKS)].sum())


def score(start: Profile, end: Profile, change: str) -> dict[str, Any]:
    truth = end.measured
    settings = ("requests", "context_length", "device", "weights", "kv_dtype")
    wanted = {name: getattr(truth, name) for name in settings}
    found = project(start.report, **wanted, graph_sizes=[truth.padded_tokens])
    return {
        "change": change,
        "models": start.kind,
        "start": start.name,
        "end": end.name,
        "requests": f"{start.measured.requests} to {truth.requests}",
        "measured": truth.gpu_us,
        "error": 100 * (found.gpu_us / truth.gpu_us - 1),
        "layers_error": 100 * (layers_us(found) / layers_us(truth) - 1),
        "in_range": found.gpu_us_min <= truth.gpu_us <= found.gpu_us_max,
        "width": 100 * (found.gpu_us_max - found.gpu_us_min) / found.gpu_us,
    }


def scores(folders: list[Path]) -> Iterator[dict[str, Any]]:
    alike = defaultdict(list)
    for name, trace, config in (found for folder in folders for found in find_profiles(folder)):
        if not (profile := read_profile(name, trace, config)):
            continue
        if not all(changes(each.measured, profile.measured) for each in alike[profile.setup]):
            continue
        alike[profile.setup].append(profile)
        steps = profile.report.steps
        fewer = steps[(steps.phase == "decode") & ~steps.cut_off & (steps.requests <= profile.measured.requests / 3)]
        if len(fewer) and (small := read_profile(name, trace, config, steps=fewer.step.tolist())):
            yield score(profile, small, "requests, in one run")
            yield score(small, profile, "requests, in one run")
    for profiles in alike.values():
        for start, end in permutations(profiles, 2):
            yield score(start, end, changes(start.measured, end.measured))


def print_summary(table: pd.DataFrame) -> None:
    def row(*cells: object) -> None:
        print("|", " | ".join(map(str, cells)), "|")

    def sizes(errors: "pd.Series[float]") -> str:
        return f"{errors.abs().median():.1f}%, {errors[errors.abs().idxmax()]:+.1f}%"

    row("Change", "Models", "Pairs", "Error", "Of the layers alone", "Within 15%", "In the range", "Range's width")
    row(*["---"] * 8)
    for labels, own in [*table.groupby(["change", "models"]), (("all", "all"), table)]:
        counts = (own.error.abs() <= 15).sum(), own.in_range.sum()
        row(*labels, len(own), sizes(own.error), sizes(own.layers_error), *counts, f"{own.width.median():.0f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--each", action="store_true", help="also print every pair")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    table = pd.DataFrame(scores(arguments.folders))
    if table.empty:
        parser.error("found no profiles that predict each other")
    if arguments.each:
        print(table.round(1).to_csv(index=False))
    print_summary(table)


if __name__ == "__main__":
    main()
