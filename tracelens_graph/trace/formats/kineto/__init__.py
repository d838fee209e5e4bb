"""The JSON that torch.profiler writes with Kineto, from CUDA or ROCm."""

import re
from pathlib import Path

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import counted
from tracelens_graph.trace.byte_source import HEAD_BYTES, ByteSource
from tracelens_graph.trace.collected import Collected, Table
from tracelens_graph.trace.formats import Format
from tracelens_graph.trace.formats.kineto.halves import scan_file
from tracelens_graph.trace.formats.kineto.scanned import Scanned, scan
from tracelens_graph.trace.formats.kineto.scanner import MAX_DEPTH
from tracelens_graph.trace.formats.kineto.units import find_nanoseconds, is_in_doubt

_SIGN = re.compile(rb'"traceEvents"\s*:|"deviceProperties"\s*:|\A\s*\[\s*\{[^\]]*?"(?:ph|cat|args)"\s*:')


def _read(source: ByteSource, diagnostics: Diagnostics) -> Collected:
    try:
        scanned = _in_its_own_unit(scan_file(source), source.path, diagnostics)
    except RecursionError:
        raise TraceError(f"{source.path}: its JSON nests deeper than the limit of {MAX_DEPTH} levels") from None
    if scanned.event_types == {""}:
        raise TraceError(f"{source.path}: not a profiler trace: its entries have no 'ph' field")
    _report_damage(source.path.name, scanned, diagnostics)
    return scanned.collected


def _in_its_own_unit(scanned: Scanned, path: Path, diagnostics: Diagnostics) -> Scanned:
    """Return the scan, or a second one if the first shows that the times are not microseconds."""
    events = sum(len(scanned.collected.peek(table, "key")) for table in Table)
    in_ns = find_nanoseconds(scanned.collected, 2 * scanned.faults["huge_starts"] > events)
    if not in_ns.ts:
        if is_in_doubt(scanned.collected):
            message = f"The times of {path.name} are taken as microseconds, though nearly every kernel is then 0.3 ms"
            diagnostics.add(
                "assumed", f"{message} or longer. If they are nanoseconds, every time is 1000 times too long."
            )
        return scanned
    diagnostics.add(
        "repaired",
        f"{path.name}: {'its times are' if in_ns.dur else 'its timestamps, but not its durations, are'} in "
        "nanoseconds, where the format has microseconds. They are converted.",
    )
    with ByteSource(path) as source:
        return scan(source.blocks, source, in_ns)


def _report_damage(name: str, scanned: Scanned, diagnostics: Diagnostics) -> None:
    faults = scanned.faults
    if scanned.truncated:
        diagnostics.add(
            "truncated",
            f"{name} is incomplete: {scanned.damage or 'its JSON ends early'}. The whole events before that point "
            "were read and the rest is lost, so totals may be too low. Copy or record the trace again.",
        )
    elif scanned.damage:
        diagnostics.add("repaired", f"{name} was read to its end, but {scanned.damage}. Copy the trace again.")
    if faults["repaired"]:
        diagnostics.add("repaired", f"{name}: invalid JSON was repaired in {counted(faults['repaired'], 'event')}.")
    if faults["repaired_keys"]:
        diagnostics.add("repaired", f"{name}: invalid JSON outside the events; the keys that could be read are kept.")
    if faults["skipped"]:
        lost = f"{counted(faults['skipped_bytes'], 'byte')} in {counted(faults['skipped'], 'place')}"
        diagnostics.add("repaired", f"{name}: {lost} were past repair and skipped; the events around them are kept.")
        diagnostics.add("lost_events", f"{name}: the events in {lost} are lost, so totals may be too low.")


FORMAT = Format(suffixes=(".json",), recognises=lambda head: bool(_SIGN.search(head, endpos=HEAD_BYTES)), read=_read)
