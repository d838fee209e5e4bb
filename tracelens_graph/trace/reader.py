"""Reads one PyTorch profile, and says what was wrong with the file."""

from contextlib import closing
from pathlib import Path

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.progress import progress_bar
from tracelens_graph.base.text import counted, printable
from tracelens_graph.trace.assemble import assemble
from tracelens_graph.trace.byte_source import ByteSource, size_of
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.halves import scan_in_halves
from tracelens_graph.trace.scanned import Scanned, scan
from tracelens_graph.trace.scanner import CHUNK_BYTES, MAX_DEPTH


def read_trace(
    path: Path, diagnostics: Diagnostics, *, progress: bool | None = False, chunk_bytes: int = CHUNK_BYTES
) -> Trace:
    with progress_bar(f"Reading {printable(path.name)}", size_of(path), "B", progress) as advance:
        source = ByteSource(path, advance)
        try:
            scanned = scan_in_halves(source, chunk_bytes) or _scan_whole(source := ByteSource(path), chunk_bytes)
        except RecursionError:
            raise TraceError(f"{path}: its JSON nests deeper than the limit of {MAX_DEPTH} levels") from None
        except TraceError as error:
            raise TraceError(f"{error} ({source.damage})") if source.damage else error from None
    keys = scanned.collected.keys
    if keys and not any(ph for ph, *_ in keys):
        raise TraceError(f"{path}: not a profiler trace: its entries have no 'ph' field")
    _report_damage(path.name, scanned, diagnostics)
    trace, negative = assemble(path, scanned.metadata, scanned.collected)
    if negative:
        diagnostics.add("bad_timestamps", f"{counted(negative, 'GPU event')} with a negative duration: counted as 0.")
    return trace


def _scan_whole(source: ByteSource, chunk_bytes: int) -> Scanned:
    with closing(source.blocks()) as blocks:
        scanned = scan(blocks, source.path, chunk_bytes)
    scanned.damage = source.damage
    return scanned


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
