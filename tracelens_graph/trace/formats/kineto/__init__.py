"""The JSON that torch.profiler writes with Kineto, from CUDA or ROCm."""

import re

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import counted
from tracelens_graph.trace.byte_source import HEAD_BYTES, ByteSource
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats import Format
from tracelens_graph.trace.formats.kineto.halves import scan_file
from tracelens_graph.trace.formats.kineto.scanned import Scanned
from tracelens_graph.trace.formats.kineto.scanner import MAX_DEPTH

_SIGN = re.compile(rb'"traceEvents"\s*:|"deviceProperties"\s*:|\A\s*\[\s*\{[^\]]*?"(?:ph|cat|args)"\s*:')


def _read(source: ByteSource, diagnostics: Diagnostics) -> Collected:
    try:
        scanned = scan_file(source)
    except RecursionError:
        raise TraceError(f"{source.path}: its JSON nests deeper than the limit of {MAX_DEPTH} levels") from None
    if scanned.event_types == {""}:
        raise TraceError(f"{source.path}: not a profiler trace: its entries have no 'ph' field")
    _report_damage(source.path.name, scanned, diagnostics)
    return scanned.collected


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
