"""A trace for Perfetto, in which each GPU event carries its op, its shapes and its roofline fraction.

It is a view, not a profile. A search for traces passes it over, and its events have none of the profiler's
categories, so no tool counts its kernels a second time.
"""

from collections.abc import Iterator
from functools import partial
from math import isnan
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from isal import igzip
from msgspec.structs import asdict

from tracelens_graph.base.arrays import NONE, Floats, Ints, distinct, groups, pick
from tracelens_graph.base.atomic import replacing
from tracelens_graph.base.text import printable
from tracelens_graph.render.chrome_trace import Anchors, Event, TraceWriter
from tracelens_graph.shapes.geometry import describe_geometry
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import ratio
from tracelens_graph.tables.op_notes import assumptions_of
from tracelens_graph.tables.refutations import refutation
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.columns import NO_CORRELATION
from tracelens_graph.trace.discovery import VIEW_FORMAT

FILE_NAME = "perfetto.json.gz"
VERSION = 1


def write(tables: Tables, folder: Path, *, events: bool) -> list[Path]:
    analysis, trace = tables.analysis, tables.analysis.trace
    starts = np.concatenate([trace.gpu.start, trace.api.start, analysis.steps.start])
    origin = int(starts[starts != 0].min()) if starts.any() else 0
    about = {"format": VIEW_FORMAT, "version": VERSION, "trace": printable(trace.path.name), "origin_ns": origin}
    with replacing(path := folder / FILE_NAME) as file, _packed(file) as packed:
        writer = TraceWriter(packed.write, origin, about)
        launches, kernels = _write_host(writer, analysis), _write_gpus(writer, tables)
        # One arrow a launch: a graph's points at its first kernel.
        drawn = np.flatnonzero((kernels.pid != 0) & (pick(launches.pid, trace.launch, 0) != 0))
        first = drawn[distinct(trace.launch[drawn])[1]]
        writer.flows("launch", launches.take(trace.launch[first]), kernels.take(first))
        writer.finish()
    return [path]


def _packed(file: BinaryIO) -> BinaryIO:
    """Return a gzip writer whose header has no name or time, so that the same report gives the same bytes."""
    return cast(BinaryIO, igzip.IGzipFile("", "wb", fileobj=file, mtime=0))  # type: ignore[no-untyped-call]


def _write_host(writer: TraceWriter, analysis: Analysis) -> Anchors:
    trace, api, steps = analysis.trace, analysis.trace.api, analysis.steps
    chosen = np.flatnonzero(analysis.selection.steps & (steps.start != 0))
    for rank, rows in groups(steps.rank[chosen]):
        own = chosen[rows]
        describe = partial(_describe_steps, analysis, own)
        writer.track(f"Rank {rank}, host", "steps", steps.start[own], steps.end[own], describe)
    wanted = (api.parent == NONE) & pick(analysis.selection.steps, steps.of_api, analysis.selection.in_steps.all())
    launched = trace.launch[analysis.selection.shown]
    wanted[launched[launched != NONE]] = True
    calls, places = np.flatnonzero(wanted & (api.start != 0)), Anchors.nowhere(len(api))
    names = {number: printable(trace.names[number]) for number in np.unique(api.name).tolist()}

    def describe_calls(own: Ints, part: slice) -> Iterator[Event]:
        for name, correlation in zip(api.name[own[part]].tolist(), api.correlation[own[part]].tolist(), strict=True):
            yield {"cat": "host", "name": names[name], "args": _correlation(correlation)}

    for number, rows in groups(api.thread[calls]):
        own, thread = calls[rows], trace.threads[number]
        where = (f"Rank {thread.rank}, host", f"thread {printable(thread.tid)}")
        places.put(own, writer.track(*where, api.start[own], api.end[own], partial(describe_calls, own)))
    return places


def _write_gpus(writer: TraceWriter, tables: Tables) -> Anchors:
    analysis, gpu = tables.analysis, tables.analysis.trace.gpu
    timed = np.flatnonzero(analysis.selection.in_steps & gpu.timed)
    places, kernels = Anchors.nowhere(len(gpu)), _Kernels(tables)
    spans = (
        ("steps", analysis.steps.of_event, _describe_steps),
        ("replays", analysis.replays.of_event, _describe_replays),
    )
    for number, rows in groups(analysis.timing.gpu_of_event[timed]):
        events, (rank, device), known = timed[rows], analysis.timing.gpus[number], analysis.devices[number]
        process = f"Rank {rank}, GPU {device}" + (f" ({printable(known.name)})" if known else "")
        for name, of_event, describe in spans:
            members, start, end = _extents(analysis, events[of_event[events] != NONE], of_event)
            writer.track(process, name, start, end, partial(describe, analysis, members))
        events = events[analysis.selection.shown[events]]
        for stream, at in groups(gpu.stream[events]):
            own = events[at]
            start, end = gpu.start[own], gpu.start[own] + gpu.duration[own]
            places.put(own, writer.track(process, f"stream {stream}", start, end, partial(kernels.describe, own)))
    return places


def _extents(analysis: Analysis, events: Ints, of_event: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the steps or replays that these events belong to, with the first start and last end of each."""
    gpu = analysis.trace.gpu
    number, first = distinct(of_event[events])
    start = gpu.start[events[first]]
    end = start.copy()
    np.maximum.at(end, number, gpu.start[events] + gpu.duration[events])
    return of_event[events[first]], start, end


def _describe_steps(analysis: Analysis, chosen: Ints, part: slice) -> Iterator[Event]:
    steps = analysis.steps
    for step in chosen[part].tolist():
        load, number = steps.load_of(step), int(steps.number[step])
        args = {"step": number, "requests": load.requests, "tokens": load.tokens, "annotation": steps.annotation[step]}
        yield {"cat": "step", "name": "step" if load.phase == "unknown" else f"{load.phase} step", "args": _known(args)}


def _describe_replays(analysis: Analysis, chosen: Ints, part: slice) -> Iterator[Event]:
    for number in analysis.replays.graph[chosen[part]].tolist():
        graph = analysis.replays.graphs[number]
        args = {"nodes": len(graph.nodes), "capture": graph.capture, "padded_tokens": graph.tokens}
        yield {"cat": "replay", "name": f"graph {number}", "args": _known(args)}


class _Kernels:
    """The name and arguments of each GPU event. What similar events share is worked out once."""

    def __init__(self, tables: Tables) -> None:
        analysis = self._analysis = tables.analysis
        gpu, ledger = analysis.trace.gpu, analysis.ledger
        self._look, examples = distinct(gpu.name, gpu.geometry, ledger.of_event, ledger.is_main, analysis.calls.stack)
        self._looks = [_look_of(analysis, event) for event in examples.tolist()]
        self._fraction = _fraction_of_call(tables).round(4)
        self._step = pick(analysis.steps.number, analysis.steps.of_event)

    def describe(self, events: Ints, part: slice) -> Iterator[Event]:
        columns = (self._look, self._fraction, self._step, self._analysis.trace.gpu.correlation)
        for look, fraction, step, correlation in zip(*(each[events[part]].tolist() for each in columns), strict=True):
            name, common = self._looks[look]
            args = common | _correlation(correlation)
            if step != NONE:
                args["step"] = step
            if not isnan(fraction):
                args["roofline_time_fraction"] = fraction
            yield {"cat": "gpu", "name": name, "args": args}


def _look_of(analysis: Analysis, event: int) -> tuple[str, Event]:
    trace, entry = analysis.trace, analysis.ledger.entries[analysis.ledger.of_event[event]]
    kernel, stack = trace.names[trace.gpu.name[event]], analysis.calls.stack[event]
    args = asdict(entry.label) | {
        "kernel": kernel,
        "geometry": describe_geometry(kernel, trace.geometries[trace.gpu.geometry[event]]),
        "assumptions": "; ".join([*assumptions_of(entry), *([refutation([(entry, 1)])] if entry.cut else [])]) or None,
    }
    if stack != NONE:
        args |= {"module": analysis.calls.stacks[stack].module, "call_site": analysis.calls.stacks[stack].call_site}
    # The work stands at a call's main kernel alone, so that sums over slices are right.
    if analysis.ledger.is_main[event] and (model := entry.work):
        args |= {"flops": float(model.flops), "bytes": float(model.bytes)}
        args["roofline_time_us"] = entry.roofline.time_us if entry.roofline else None
    return printable(analysis.classifier.classify(kernel).short_name), _known(args)


def _fraction_of_call(tables: Tables) -> Floats:
    """Return each event's roofline fraction: its call's roofline time over the time of the call's kernels."""
    analysis = tables.analysis
    is_cut = [entry.cut is not None for entry in analysis.ledger.entries]  # such a call has only a range
    roofline_us = np.where(is_cut, np.nan, tables.op_rows.work.roofline_us)
    return ratio(roofline_us[analysis.ledger.of_event], analysis.time_of_part() / 1000)


def _correlation(correlation: int) -> Event:
    return {} if correlation == NO_CORRELATION else {"correlation": correlation}


def _known(args: Event) -> Event:
    return {
        key: printable(value) if isinstance(value, str) else value for key, value in args.items() if value is not None
    }
