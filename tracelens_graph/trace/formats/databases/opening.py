"""Opens a database read-only, and says what is wrong with one that cannot be read."""

import os
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tracelens_graph.base.errors import TraceError
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.formats.databases import MAGIC
from tracelens_graph.trace.formats.databases.database import Database

_LOCK_WAIT_S = 1
# The page size, the write version, the change counter, the page count, and the change that the count is valid for.
_HEADER = struct.Struct(">16xHB5xII60xI")
_WRITE_AHEAD_LOG = 2
_CAUSES = {
    "locked": "another program has locked this database; wait until the profiler has ended",
    "readonly": "its writer stopped within a transaction; open it once with `sqlite3`, which rolls that back",
    "no such": "this database lacks a part of its schema",
}


def is_plain(path: Path) -> bool:
    """Whether SQLite can open the file where it is: it is no pipe, and not packed."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


@contextmanager
def open_database(source: ByteSource) -> Iterator[Database]:
    """Yield the database, from a temporary copy if it is packed. Errors of SQLite become `TraceError`."""
    try:
        with ExitStack() as stack:
            file = source.path if is_plain(source.path) else _unpacked(source, stack)
            connection = stack.enter_context(
                closing(sqlite3.connect(_uri(source, file), timeout=_LOCK_WAIT_S, uri=True))
            )
            connection.text_factory = lambda text: text.decode("utf-8", "replace")
            connection.execute("BEGIN")  # all tables as of one instant, should the profiler still write
            yield Database(source.path, connection)
    except sqlite3.Error as error:
        cause = next((cause for sign, cause in _CAUSES.items() if sign in str(error)), "this database is damaged")
        raise TraceError(f"{source.path}: {cause} ({error})") from None


def _unpacked(source: ByteSource, stack: ExitStack) -> Path:
    try:
        copy = Path(stack.enter_context(TemporaryDirectory(prefix="tracelens-graph-")), "unpacked.db")
        with copy.open("wb") as file:
            file.writelines(source.blocks)
    except OSError as error:
        raise TraceError(f"{source.path}: cannot unpack it into TMPDIR: {error.strerror}") from None
    return copy


def _uri(source: ByteSource, file: Path) -> str:
    """Return the address that opens the file without writing to it or beside it. Refuses a file that is cut."""
    page_bytes, version, change, pages, counted_at = _HEADER.unpack_from(source.head.ljust(_HEADER.size, b"\0"))
    file, size = file.resolve(), file.stat().st_size
    has_log = any(os.path.exists(f"{file}-{log}") for log in ("wal", "journal"))
    stated = max(pages * (1 << 16 if page_bytes == 1 else page_bytes) * (change == counted_at), _HEADER.size)
    if size < stated and not has_log:
        cut = f"it has {size:,} of at least {stated:,} bytes"
        raise TraceError(f"{source.path}: this database is cut short: {cut}; copy or export it again")
    # To read a database in WAL mode, SQLite would create its log.
    return f"{file.as_uri()}?mode=ro" + "&immutable=1" * (version == _WRITE_AHEAD_LOG and not has_log)
