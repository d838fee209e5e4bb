"""The JSON that torch.profiler writes with Kineto, from CUDA or ROCm."""

import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import counted
from tracelens_graph.trace.byte_source import HEAD_BYTES, ByteSource
from tracelens_graph.trace.collected import Collected, Table
from tracelens_graph.trace.formats import Format
from tracelens_graph.trace.formats.kineto.collector import Collector
from tracelens_graph.trace.formats.kineto.pieces import collect_apart, workers_for
from tracelens_graph.trace.formats.kineto.scanner import MAX_DEPTH, Scanner
from tracelens_graph.trace.formats.kineto.units import Nanoseconds, find_nanoseconds, is_in_doubt

_SIGN = re.compile(rb'"traceEvents"\s*:|"deviceProperties"\s*:|\A\s*\[\s*\{[^\]]*?"(?:ph|cat|args)"\s*:')


class _Scanned(NamedTuple):
    collected: Collected
    counts: Counter[str]  # see `Collector`
    scanner: Scanner
    damage: str  # to the gzip or zip data


def _read(source: ByteSource, diagnostics: Diagnostics) -> Collected:
    scanned = _scan(source, Nanoseconds())
    if (in_ns := _find_unit(scanned, source.path, diagnostics)).ts:
        with ByteSource(source.path) as again:
            scanned = _scan(again, in_ns)
    if scanned.counts["untyped"] and not scanned.counts["typed"]:
        raise TraceError(f"{source.path}: not a profiler trace: its entries have no 'ph' field")
    _report_damage(source.path.name, scanned, diagnostics)
    return scanned.collected


def _scan(source: ByteSource, in_ns: Nanoseconds) -> _Scanned:
    scanner, collector, workers = Scanner(source.blocks, source.path), Collector(in_ns), workers_for(source)
    try:
        collector.add_all(scanner, partial(collect_apart, collector, workers) if workers else None)
    except RecursionError:
        raise TraceError(f"{source.path}: its JSON nests deeper than the limit of {MAX_DEPTH} levels") from None
    collector.collected.metadata = scanner.metadata
    return _Scanned(collector.collected, collector.counts, scanner, source.damage)


def _find_unit(scanned: _Scanned, path: Path, diagnostics: Diagnostics) -> Nanoseconds:
    """Return which times a scan in microseconds shows to be nanoseconds."""
    events = sum(len(scanned.collected.peek(table, "key")) for table in Table)
    in_ns = find_nanoseconds(scanned.collected, 2 * scanned.counts["huge_starts"] > events)
    if not in_ns.ts:
        if is_in_doubt(scanned.collected):
            message = f"The times of {path.name} are taken as microseconds, though nearly every kernel is then 0.3 ms"
            diagnostics.add(
                "assumed", f"{message} or longer. If they are nanoseconds, every time is 1000 times too long."
            )
        return in_ns
    diagnostics.add(
        "repaired",
        f"{path.name}: {'its times are' if in_ns.dur else 'its timestamps, but not its durations, are'} in "
        "nanoseconds, where the format has microseconds. They are converted.",
    )
    return in_ns


def _report_damage(name: str, scanned: _Scanned, diagnostics: Diagnostics) -> None:
    scanner, repaired = scanned.scanner, scanned.counts["repaired"]
    if scanner.truncated:
        diagnostics.add(
            "truncated",
            f"{name} is incomplete: {scanned.damage or 'its JSON ends early'}. The whole events before that point "
            "were read and the rest is lost, so totals may be too low. Copy or record the trace again.",
        )
    elif scanned.damage:
        diagnostics.add("repaired", f"{name} was read to its end, but {scanned.damage}. Copy the trace again.")
    if repaired:
        diagnostics.add("repaired", f"{name}: invalid JSON was repaired in {counted(repaired, 'event')}.")
    if scanner.metadata_repaired:
        diagnostics.add("repaired", f"{name}: invalid JSON outside the events; the keys that could be read are kept.")
    if scanner.skipped:
        lost = f"{counted(scanner.skipped_bytes, 'byte')} in {counted(scanner.skipped, 'place')}"
        diagnostics.add("repaired", f"{name}: {lost} were past repair and skipped; the events around them are kept.")
        diagnostics.add("lost_events", f"{name}: the events in {lost} are lost, so totals may be too low.")


FORMAT = Format(suffixes=(".json",), recognises=lambda head: bool(_SIGN.search(head, endpos=HEAD_BYTES)), read=_read)
