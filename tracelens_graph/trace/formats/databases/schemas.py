"""Which profiler wrote a database."""

from collections.abc import Callable

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats.databases import nsys, rocpd, rpd
from tracelens_graph.trace.formats.databases.database import Database

Reader = Callable[[Database, Diagnostics], Collected]

# How the names of each one's tables begin. rpd's begin with `rocpd_` too, but its schema is another.
_READERS: dict[tuple[str, ...], Reader] = {
    ("cupti_activity_kind_", "stringids", "nvtx_events"): nsys.read,
    ("rocpd_kernel_dispatch", "rocpd_info_"): rocpd.read,
    ("rocpd_op", "rocpd_api"): rpd.read,
}


def reader_of(database: Database) -> Reader | None:
    found = (read for starts, read in _READERS.items() for table in database.tables if table.startswith(starts))
    return next(found, None)
