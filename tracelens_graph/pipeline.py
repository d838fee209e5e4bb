"""`analyze`: the stages in order."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from tracelens_graph.architectures.stage import assign_roles, read_model
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.progress import stage
from tracelens_graph.base.text import counted, printable
from tracelens_graph.classify import Classifier
from tracelens_graph.graphs import link_replays
from tracelens_graph.report import Report
from tracelens_graph.shapes.waterfall import resolve_calls
from tracelens_graph.sources import SourceIndex
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.selection import Narrowing
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.device import load_device
from tracelens_graph.trace.discovery import single_trace
from tracelens_graph.trace.gpus import identify_gpus
from tracelens_graph.trace.reader import read_trace
from tracelens_graph.trace.steps import find_steps
from tracelens_graph.trace.timing import measure_timing
from tracelens_graph.workloads.ledger import build_ledger

PathLike = str | os.PathLike[str]


def analyze(
    trace: PathLike,
    *,
    capture: PathLike | Literal[False] | None = None,
    model_config: PathLike | None = None,
    tensor_parallel: int | None = None,
    expert_parallel: int | None = None,
    tokens: int | None = None,
    kv_dtype: str | None = None,
    device: PathLike | None = None,
    kernels: str | Iterable[str] | None = None,
    rules: Mapping[str, Any] | PathLike | None = None,
    sources: PathLike | Iterable[PathLike] | None = None,
    context_length: float | None = None,
    steps: str | int | Iterable[int] | None = None,
    phase: str | Iterable[str] | None = None,
    progress: bool | None = None,
) -> Report:
    """Analyses one PyTorch profile: a file, or a folder that holds one. Raises TraceError for unusable input.

    capture: the profile of the graphs' capture, a file or a folder. None looks in the trace, then beside it;
        False uses none.
    model_config: a Hugging Face config.json, or its folder.
    tensor_parallel, expert_parallel, kv_dtype: how that model was served. None reads them from the trace.
    tokens: one graph's padded batch, where the trace does not settle it.
    device: a name from the device table, or a TOML or JSON file of peaks.
    kernels: glob patterns, as a list or with commas. They filter rows, not the timeline, steps or percentages.
    rules: extra kernel rules, tried first: a dict or a file.
    sources: folders to search for the kernels' source.
    context_length: the mean KV length, where the trace does not give it.
    steps, phase: narrow the whole report to some steps ("3", "2-5", [1, 4]) or phases ("decode").
    progress: bars on stderr. None shows them when it is a terminal.
    """
    if context_length is not None and not 0 < context_length < 1e12:
        raise TraceError(f"context_length: {context_length} is not a positive number of tokens")
    narrowing, classifier = Narrowing(kernels, steps, phase), Classifier(rules)
    model = read_model(
        model_config, kv_dtype, tensor_parallel=tensor_parallel, expert_parallel=expert_parallel, tokens=tokens
    )
    chosen_device = None if device is None else load_device(device)
    source_index = SourceIndex(sources)
    diagnostics = Diagnostics()

    with stage("reading"):
        read = read_trace(single_trace(Path(trace)), diagnostics, progress=progress)
    with stage("timing"):
        timing, found_steps = measure_timing(read, diagnostics), find_steps(read)
        devices = identify_gpus(read, timing, chosen_device, diagnostics)
        selection = narrowing.select(read, found_steps, classifier, diagnostics)
    with stage("linking"):
        where: Path | Literal[False] | None = None if capture is None else Path(capture) if capture else False
        replays = link_replays(
            read, found_steps, classifier, where, diagnostics, progress, has_config=model is not None
        )
    with stage("roles"):
        stages = (read, timing, found_steps, devices, classifier, replays)
        roles = assign_roles(model, *stages, context_length, diagnostics)
    with stage("shapes"):
        calls = resolve_calls(read, replays, roles, classifier)
    with stage("models"):
        ledger = build_ledger(calls, found_steps, devices, timing.gpu_of_event, context_length)
    with stage("tables"):
        tables = Tables(Analysis(*stages, roles, calls, ledger, selection, source_index, diagnostics))
        _warn_of_assumptions(tables)
    return Report(tables)


def _warn_of_assumptions(tables: Tables) -> None:
    assumed = tables.diagnostics.message[tables.diagnostics.code == "assumed"]
    if len(assumed):
        count, first = counted(len(assumed), "assumption"), printable(assumed.iloc[0])
        warnings.warn(f"This report rests on {count}, listed in report.diagnostics. One: {first}", stacklevel=3)
