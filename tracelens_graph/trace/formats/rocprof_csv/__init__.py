"""The CSV files of `rocprofv3 --output-format csv`: the kernel trace, with the run's other files beside it."""

import re
from pathlib import Path

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats import Format, namesakes

KERNEL_TRACE = "kernel_trace.csv"  # how the file's name ends
_HEADER_BYTES = 4096


def columns_in(head: bytes) -> set[str]:
    """Return the lower-case names in the first line."""
    return set(re.findall(r"\w+", re.split(rb"[\r\n]", head[:_HEADER_BYTES])[0].decode("latin-1").lower()))


def is_kernel_trace(head: bytes) -> bool:
    """A file of counters has kernels too, but a row for each counter."""
    return columns_in(head) & {"kernel_name", "counter_name"} == {"kernel_name"}


def _recognises(head: bytes) -> bool:
    return head[:1] not in b"{[" and {"correlation_id", "start_timestamp", "end_timestamp"} <= columns_in(head)


def _is_listed(path: Path) -> bool:
    with ByteSource(path) as source:
        is_repeated = any(namesakes(path, KERNEL_TRACE, f"results.{kind}") for kind in ("db", "json"))
        return is_kernel_trace(source.head) and not is_repeated


def _read(source: ByteSource, diagnostics: Diagnostics) -> Collected:
    from tracelens_graph.trace.formats.rocprof_csv.reader import read

    return read(source, diagnostics)


FORMAT = Format((".csv",), _recognises, _read, _is_listed)
