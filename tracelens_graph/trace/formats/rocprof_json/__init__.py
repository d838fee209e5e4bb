"""The JSON of `rocprofv3 --output-format json`."""

import re

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats import Format, namesakes

_SIGN = re.compile(rb'\s*\{\s*"rocprofiler-sdk-tool"\s*:')


def _read(source: ByteSource, diagnostics: Diagnostics) -> Collected:
    from tracelens_graph.trace.formats.rocprof_json.reader import read

    return read(source, diagnostics)


FORMAT = Format(
    (".json",),
    recognises=lambda head: bool(_SIGN.match(head)),
    read=_read,
    is_listed=lambda path: not namesakes(path, "results.json", "results.db"),
)
