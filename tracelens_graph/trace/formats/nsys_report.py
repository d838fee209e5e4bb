"""The report file of Nsight Systems. Only its own tool can read it, so the error gives the export command."""

import shlex
from pathlib import Path

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats import Format, namesakes

SUFFIXES = (".nsys-rep", ".qdrep")


def how_to_export(path: Path) -> str:
    command = f"nsys export --type sqlite {shlex.quote(str(path))}"
    return f"{path}: a report of Nsight Systems must be exported first. Run `{command}`, and pass the .sqlite file"


def _refuse(source: ByteSource, diagnostics: Diagnostics) -> Collected:
    raise TraceError(how_to_export(source.path))


FORMAT = Format(
    SUFFIXES,
    recognises=lambda head: head.startswith(b"NVIDIA Tegra Profiler Report"),
    read=_refuse,
    is_listed=lambda path: not any(namesakes(path, suffix, ".sqlite") for suffix in SUFFIXES),
)
