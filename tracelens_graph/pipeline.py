"""`analyze`: the stages in order."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tracelens_graph.architectures.stage import assign_roles, read_model, recorded_model
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.progress import stage
from tracelens_graph.base.text import counted, printable
from tracelens_graph.graphs import link_replays
from tracelens_graph.options import Options, PathLike, check_types, spell_out_options
from tracelens_graph.plugins.additions import Additions
from tracelens_graph.plugins.loading import load_plugins
from tracelens_graph.report import Report
from tracelens_graph.shapes.bounds import within_hardware
from tracelens_graph.shapes.counted_experts import with_counted_experts
from tracelens_graph.shapes.modelling import build_ledger
from tracelens_graph.shapes.waterfall import resolve_calls
from tracelens_graph.sources import SourceIndex
from tracelens_graph.sources.files import folders_of
from tracelens_graph.steps import find_steps
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.option_conflicts import report_option_conflicts
from tracelens_graph.tables.selection import Narrowing
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.device_option import load_device
from tracelens_graph.trace.discovery import single_trace
from tracelens_graph.trace.expert_counts import take_out_counting
from tracelens_graph.trace.gpus import identify_gpus
from tracelens_graph.trace.reader import read_trace
from tracelens_graph.trace.snapshot import read_snapshot
from tracelens_graph.trace.timing import measure_timing

if TYPE_CHECKING:
    from typing_extensions import Unpack


@spell_out_options
def analyze(trace: PathLike, *, progress: bool | None = None, **options: "Unpack[Options]") -> Report:
    """Return the report of one profile: a file, or a folder that holds one. Raises TraceError for unusable input.

    progress: Bars on stderr. By default they show when it is a terminal.
    """
    report = Pipeline(options).run(Path(trace), progress)
    diagnostics = report._tables.diagnostics
    if assumed := list(diagnostics.message[diagnostics.code == "assumed"]):
        count, first = counted(len(assumed), "assumption"), printable(assumed[0])
        warnings.warn(f"This report rests on {count}, listed in report.diagnostics. One: {first}", stacklevel=2)
    return report


class Pipeline:
    """Making one checks the options and reads their files, so that a mistake shows before a large trace is read."""

    def __init__(self, options: Options) -> None:
        check_types(options)
        self.options = options
        context_length, device = options.get("context_length"), options.get("device")
        if context_length is not None and not 0 < context_length < 1e12:
            raise TraceError(f"context_length: {context_length} is not a positive number of tokens")
        if (step_time := options.get("step_time_us")) is not None and not 0 < step_time < 1e12:
            raise TraceError(f"step_time_us: {step_time} is not a positive number of microseconds")
        self.narrowing = Narrowing(options)
        self.additions = Additions(load_plugins(options.get("plugins")), options.get("rules"))
        self.model = read_model(options, self.additions.families)
        self.device = None if device is None else load_device(device)
        self.source_folders = folders_of(options.get("sources"))

    def run(self, path: Path, progress: bool | None) -> Report:
        classifier, diagnostics = self.additions.classifier, Diagnostics()
        capture, context_length = self.options.get("capture"), self.options.get("context_length")
        with stage("reading"):
            trace = read_trace(single_trace(path), diagnostics, progress=progress)
            trace, expert_counts = take_out_counting(trace, diagnostics)
        with stage("timing"):
            timing, steps = measure_timing(trace, diagnostics), find_steps(trace, classifier)
            devices = identify_gpus(trace, timing, self.device, diagnostics)
            selection = self.narrowing.select(trace, steps, classifier, diagnostics)
        with stage("linking"):
            where: Path | Literal[False] | None = None if capture is None else Path(capture) if capture else False
            model = self.model or recorded_model(trace.path, self.additions.families, diagnostics)
            replays = link_replays(trace, steps, classifier, where, diagnostics, progress, has_config=bool(model))
            # Linked replays show that the capture's recording is of this model. Its config serves the eager kernels.
            if model is None and where and any(graph.capture for graph in replays.graphs):
                model = recorded_model(where, self.additions.families, diagnostics)
        with stage("roles"):
            stages = (trace, timing, steps, devices, classifier, replays)
            roles = assign_roles(model, *stages, context_length, diagnostics)
        with stage("shapes"):
            calls = resolve_calls(trace, replays, roles, classifier)
        with stage("models"):
            ledger = build_ledger(calls, steps, devices, timing.gpu_of_event, context_length, self.additions.schemas)
            ledger = with_counted_experts(ledger, expert_counts, diagnostics)
            ledger = within_hardware(ledger, trace.gpu, steps.of_event, timing.gpu_of_event)
            ledger = self.additions.with_categories(ledger)
        with stage("tables"):
            sources = SourceIndex(self.source_folders)
            snapshot = read_snapshot(trace, diagnostics)
            given = (self.options.get("step_time_us"), model, context_length)
            analysis = Analysis(*stages, roles, calls, ledger, selection, sources, diagnostics, snapshot, *given)
            report_option_conflicts(analysis, self.options)
            return Report(Tables(analysis))
