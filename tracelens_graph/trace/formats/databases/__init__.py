"""SQLite databases: an export of Nsight Systems, rocprofv3's rocpd, or rpd. Their tables tell them apart."""

from contextlib import suppress
from pathlib import Path

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats import Format

MAGIC = b"SQLite format 3\0"


def _read(source: ByteSource, diagnostics: Diagnostics) -> Collected:
    from tracelens_graph.trace.formats.databases.opening import open_database
    from tracelens_graph.trace.formats.databases.schemas import reader_of

    with open_database(source) as database:
        if not (read := reader_of(database)):
            raise TraceError(f"{source.path}: this SQLite database is not from Nsight Systems, rocprofv3 or rpd")
        if source.damage:
            diagnostics.add("repaired", f"{source.path.name} was read, but {source.damage}. Copy the trace again.")
        return read(database, diagnostics)


def _is_listed(path: Path) -> bool:
    """A damaged or locked database is listed, so that its loss gets reported. A packed one is not unpacked to look."""
    from tracelens_graph.trace.formats.databases.opening import is_plain, open_database
    from tracelens_graph.trace.formats.databases.schemas import reader_of

    if is_plain(path):
        with suppress(TraceError), ByteSource(path) as source, open_database(source) as database:
            return reader_of(database) is not None
    return True


FORMAT = Format((".sqlite", ".sqlite3", ".db", ".rpd"), lambda head: head.startswith(MAGIC), _read, _is_listed)
