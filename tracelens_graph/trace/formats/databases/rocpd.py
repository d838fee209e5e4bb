"""rocprofv3's rocpd database. It is read through its views, which stayed when schema 4 rearranged the tables."""

from contextlib import suppress

import msgspec

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats.common.events import BLOCK, GRID, per_distinct, take
from tracelens_graph.trace.formats.common.rocprof import Agent, RocprofEvents
from tracelens_graph.trace.formats.databases.database import Database

# The id that a launch shares with its kernels is `stack_id`. `corr_id` is one that the user may set.
_SPAN = {"start": "start", "end": "end", "pid": "pid", "correlation": "stack_id"}


def read(database: Database, diagnostics: Diagnostics) -> Collected:
    database.require("kernels")
    events = RocprofEvents()
    parts = {
        "rocpd_info_agent": _add_agents,
        "kernels": _add_kernels,
        "memory_copies": _add_copies,
        "regions": _add_host,
    }
    for view, add in parts.items():
        if database.has(view):
            add(database, events)
        else:
            diagnostics.add("missing_table", f"{database.path.name} lacks `{view}`, so the report is without its rows.")
    return events.finish(database.path.name, diagnostics)


def _add_agents(database: Database, events: RocprofEvents) -> None:
    query = "SELECT DISTINCT absolute_index, type, product_name, extdata FROM rocpd_info_agent"
    for number, kind, product, details in database.all(query):
        agent = Agent()
        with suppress(ValueError, TypeError):
            agent = msgspec.json.decode(details, type=Agent)
        agent.product_name = product or agent.product_name
        events.add_agent(number, agent, is_gpu=kind == "GPU")


def _add_kernels(database: Database, events: RocprofEvents) -> None:
    columns = {**_SPAN, "device": "agent_abs_index", "stream": "stream_id", "queue": "queue_id"}
    sizes = {name: name.replace("block", "workgroup") for name in (*GRID, *BLOCK)}
    for rows in database.chunks("kernels", columns | sizes, name="name"):
        events.add_kernels(rows["name"], rows)


def _add_copies(database: Database, events: RocprofEvents) -> None:
    agents = {"source": "src_agent_abs_index", "target": "dst_agent_abs_index"}
    for rows in database.chunks(
        "memory_copies", _SPAN | agents | {"stream": "stream_id", "bytes": "size"}, name="name"
    ):
        events.add_copies(rows["name"], rows)


def _add_host(database: Database, events: RocprofEvents) -> None:
    """HIP calls and ROCTx ranges. A range's text is its event's `message`, if it has one, else its name."""
    columns = {**_SPAN, "tid": "tid", "is_range": "category LIKE 'MARKER%'"}
    source = "regions WHERE category LIKE 'HIP_RUNTIME_API%' OR category LIKE 'MARKER_CORE%'"
    for rows in database.chunks(source, columns, name="name", details="extdata"):
        calls, ranges = take(rows, rows["is_range"] == 0), take(rows, rows["is_range"] == 1)
        events.add_calls(calls["name"], calls)
        texts = per_distinct(_range_text, ranges["name"], ranges["details"])
        events.add_ranges(events.range_texts.parse(texts), ranges)


def _range_text(name: str, details: str) -> str:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return str(msgspec.json.decode(details)["message"])
    return name
