"""Reads one profile, in any input format."""

from pathlib import Path

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.progress import progress_bar
from tracelens_graph.base.text import printable
from tracelens_graph.trace.assemble import assemble
from tracelens_graph.trace.byte_source import ByteSource, size_of
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.formats import format_of, kineto, nsys_report


def read_trace(path: Path, diagnostics: Diagnostics, *, progress: bool | None = False) -> Trace:
    with (
        progress_bar(f"Reading {printable(path.name)}", size_of(path), "B", progress) as advance,
        ByteSource(path, advance) as source,
    ):
        # Kineto's events may begin after the head. Its reader also says what a file that is no trace seems to be.
        file_format = format_of(source.head) or kineto.FORMAT
        try:
            collected = file_format.read(source, diagnostics)
        except TraceError as error:
            if path.suffix.lower() in nsys_report.SUFFIXES:  # whatever a release writes at its start
                raise TraceError(nsys_report.how_to_export(path)) from None
            raise TraceError(f"{error} ({source.damage})") if source.damage else error from None
    return assemble(path, collected, diagnostics)
