"""The SQLite export of Nsight Systems. It leaves out each table that would be empty."""

from functools import cache

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.text import counted
from tracelens_graph.trace.collected import Collected, Table
from tracelens_graph.trace.columns import KERNEL, MEMCPY, MEMSET
from tracelens_graph.trace.formats.common.events import BLOCK, GRID, Events, per_distinct
from tracelens_graph.trace.formats.databases import nsys_names
from tracelens_graph.trace.formats.databases.database import Database, Strings

_KERNELS, _COPIES, _MEMSETS, _GRAPHS, _CALLS, _DRIVER_CALLS = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME", "DRIVER")
)
_RANGES = "NVTX_EVENTS"
_TIMES = {"start": "start", "end": "end"}
# A global id has the thread in its low 24 bits and the process above them. Higher bits tell machines apart.
_THREAD = {"pid": "globalTid >> 24 & 0xFFFFFF", "tid": "globalTid & 0xFFFFFF"}
_GPU_PROPERTIES = {
    "name": ("name",),
    "numSms": ("smCount", "numMultiprocessors"),
    "totalGlobalMem": ("totalMemory",),
    "computeMajor": ("computeMajor", "computeCapabilityMajor"),
    "computeMinor": ("computeMinor", "computeCapabilityMinor"),
}


def read(database: Database, diagnostics: Diagnostics) -> Collected:
    database.require("StringIds")
    events, name = Events("Nsight Systems"), database.path.name
    for table, add in {_KERNELS: _add_kernels, _COPIES: _add_copies, _MEMSETS: _add_memsets}.items():
        if database.has(table):
            add(database, events)
    if database.has(_GRAPHS) and (launches := _add_whole_graphs(database, events)):
        diagnostics.add(
            "whole_graphs",
            f"{name} has {counted(launches, 'graph replay')} traced as a whole: each counts as one event, and its "
            "kernels are unknown. Profile again with `nsys profile --cuda-graph-trace=node`.",
        )
    for table in filter(database.has, (_CALLS, _DRIVER_CALLS)):
        _add_calls(database, table, events)
    if database.has(_RANGES):
        _add_ranges(database, events)
    if not (database.has(_KERNELS) or database.has(_GRAPHS)):
        diagnostics.add("missing_table", f"{name} has no table {_KERNELS}. Profile with `nsys profile --trace=cuda`.")
    elif events.count(Table.GPU) and not events.count(Table.API):
        lost = "so no kernel has a launch, an op or a step mark"
        diagnostics.add("no_api_calls", f"{name} has no rows of {_CALLS}, {lost}. Export it again, with all tables.")
    _add_metadata(database, events)
    return events.finish(name, diagnostics)


def _gpu_columns(database: Database, table: str) -> dict[str, str]:
    node, graph = database.column(table, "graphNodeId"), database.column(table, "graphId")
    return {
        **_TIMES,
        "pid": f"{database.column(table, 'globalPid')} >> 24 & 0xFFFFFF",
        "device": "deviceId",
        "stream": "streamId",
        "correlation": database.column(table, "correlationId"),
        "graph_node": f"NULLIF({node}, 0)",
        "graph": f"NULLIF(IFNULL({graph}, {node} >> 32), 0)",  # CUPTI's node ids begin with their graph's
    }


def _add_kernels(database: Database, events: Events) -> None:
    names = {"name": database.column(_KERNELS, "demangledName", "shortName")}
    names["symbol"] = database.column(_KERNELS, "mangledName")
    ids = " UNION ".join(f"SELECT {column} FROM {_KERNELS}" for column in names.values())
    strings = Strings(database, "StringIds", "value", ids)
    sizes = {name: database.column(_KERNELS, name.replace("_", "")) for name in (*GRID, *BLOCK)}  # gridX
    spell = cache(lambda name, symbol: nsys_names.kernel_name(strings[name], strings[symbol]))
    for rows in database.chunks(_KERNELS, _gpu_columns(database, _KERNELS) | names | sizes):
        events.add_gpu(KERNEL, per_distinct(spell, rows["name"], rows["symbol"]), rows)


def _add_copies(database: Database, events: Events) -> None:
    kinds = {name: database.column(_COPIES, name) for name in ("copyKind", "srcKind", "dstKind")}
    for rows in database.chunks(_COPIES, _gpu_columns(database, _COPIES) | kinds | {"bytes": "bytes"}):
        events.add_gpu(MEMCPY, per_distinct(nsys_names.copy_name, *(rows[kind] for kind in kinds)), rows)


def _add_memsets(database: Database, events: Events) -> None:
    details = {"memory": database.column(_MEMSETS, "memKind"), "bytes": "bytes"}
    for rows in database.chunks(_MEMSETS, _gpu_columns(database, _MEMSETS) | details):
        events.add_gpu(MEMSET, per_distinct(nsys_names.memset_name, rows["memory"]), rows)


def _add_whole_graphs(database: Database, events: Events) -> int:
    """Add an event per replay, so that its time does not count as idle. Returns how many there are."""
    before = events.count(Table.GPU)
    for rows in database.chunks(_GRAPHS, _gpu_columns(database, _GRAPHS)):
        events.add_gpu(KERNEL, per_distinct(nsys_names.whole_graph_name, rows["graph"]), rows)
    return events.count(Table.GPU) - before


def _add_calls(database: Database, table: str, events: Events) -> None:
    strings = Strings(database, "StringIds", "value", f"SELECT nameId FROM {table}")
    for rows in database.chunks(table, {**_TIMES, **_THREAD, "correlation": "correlationId", "name": "nameId"}):
        events.add_calls(per_distinct(lambda name: nsys_names.call_name(strings[name]), rows["name"]), rows)


def _add_ranges(database: Database, events: Events) -> None:
    """A range has its text, or the id of a registered one. Marks and the names of threads have no end."""
    source = f"{_RANGES} LEFT JOIN StringIds ON StringIds.id = {database.column(_RANGES, 'textId')} WHERE end > start"
    text = f"IFNULL({database.column(_RANGES, 'text')}, StringIds.value)"
    for rows in database.chunks(source, _TIMES | _THREAD, text=text):
        events.add_ranges(events.range_texts.parse(rows["text"]), rows)


def _add_metadata(database: Database, events: Events) -> None:
    if (epoch := database.column("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")) != "NULL":
        [(first,)] = database.all(f"SELECT min({epoch}) FROM TARGET_INFO_SESSION_START_TIME")
        events.metadata["baseTimeNanoseconds"] = first
    table = "TARGET_INFO_GPU" if database.has("TARGET_INFO_GPU") else "TARGET_INFO_CUDA_GPU"  # until early 2021
    if not database.has(table):
        return
    selected = [database.column(table, *names) for names in (("id", "deviceId"), *_GPU_PROPERTIES.values())]
    found = database.all(f"SELECT {', '.join(selected)} FROM {table}")
    gpus = {number: dict(zip(_GPU_PROPERTIES, values, strict=True)) for number, *values in found}
    # Events have the number that CUDA gave a GPU in their process, which CUDA_VISIBLE_DEVICES changes.
    numbers = []
    if database.has("TARGET_INFO_CUDA_DEVICE"):
        numbers = database.all("SELECT DISTINCT cudaId, gpuId FROM TARGET_INFO_CUDA_DEVICE")
    numbers = [(own, gpu) for own, gpu in numbers if gpu in gpus] or [(gpu, gpu) for gpu in gpus]
    events.metadata["deviceProperties"] = [{"id": own, "warpSize": 32, **gpus[gpu]} for own, gpu in numbers]
