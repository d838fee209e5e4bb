"""Reads one PyTorch profile, and says what was wrong with the file."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.progress import progress_bar
from tracelens_graph.base.text import counted
from tracelens_graph.trace.assemble import assemble
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collector import Collector
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.scanner import CHUNK_BYTES, MAX_DEPTH, Batch, Scanner

_EVENTS_PER_APPEND = 256  # NumPy's cost per call would dominate where repairs make the batches small


def read_trace(
    path: Path, diagnostics: Diagnostics, *, progress: bool | None = False, chunk_bytes: int = CHUNK_BYTES
) -> Trace:
    collector = Collector()
    size = os.path.getsize(path) if os.path.isfile(path) else 0
    with progress_bar(f"Reading {path.name}", size, "B", progress) as advance:
        source = ByteSource(path, advance)
        try:
            with closing(source.blocks()) as blocks:
                scanner = Scanner(blocks, path, chunk_bytes)
                for batches in _gathered(scanner.batches()):
                    collector.add(batches)
        except RecursionError:
            raise TraceError(f"{path}: its JSON nests deeper than the limit of {MAX_DEPTH} levels") from None
        except TraceError as error:
            raise TraceError(f"{error} ({source.damage})") if source.damage else error from None
    if collector.keys and not any(ph for ph, *_ in collector.keys):
        raise TraceError(f"{path}: not a profiler trace: its entries have no 'ph' field")
    _report_damage(source, scanner, collector.repaired, diagnostics)
    trace, negative = assemble(path, scanner.metadata, collector)
    if negative:
        diagnostics.add("bad_timestamps", f"{counted(negative, 'GPU event')} with a negative duration: counted as 0.")
    return trace


def _gathered(batches: Iterator[Batch]) -> Iterator[list[Batch]]:
    waiting, count = [], 0
    for batch in batches:
        waiting.append(batch)
        if (count := count + len(batch.events)) >= _EVENTS_PER_APPEND:
            yield waiting
            waiting, count = [], 0
    if count:
        yield waiting


def _report_damage(source: ByteSource, scanner: Scanner, repaired_args: int, diagnostics: Diagnostics) -> None:
    name = source.path.name
    if scanner.truncated:
        diagnostics.add(
            "truncated",
            f"{name} is incomplete: {source.damage or 'its JSON ends early'}. The whole events before that point were "
            "read and the rest is lost, so totals may be too low. Copy or record the trace again.",
        )
    elif source.damage:
        diagnostics.add(
            "repaired",
            f"{name} was read to its end, but {source.damage}. Copy the trace again.",
        )
    if repaired := scanner.repaired + repaired_args:
        diagnostics.add(
            "repaired", f"{name}: invalid JSON in {counted(repaired, 'event')} was repaired; they are kept."
        )
    if scanner.metadata_repaired:
        diagnostics.add("repaired", f"{name}: invalid JSON outside the events; the keys that could be read are kept.")
    if scanner.skipped:
        lost = f"{counted(scanner.skipped_bytes, 'byte')} in {counted(scanner.skipped, 'place')}"
        diagnostics.add("repaired", f"{name}: {lost} were past repair and skipped; the events around them are kept.")
        diagnostics.add("lost_events", f"{name}: the events in {lost} are lost, so totals may be too low.")
