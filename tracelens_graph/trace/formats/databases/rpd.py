"""The database of rpd (rocmProfileData), in which an "op" is a GPU event and an "api" any range on the host."""

import re

import numpy as np

from tracelens_graph.base.arrays import NONE
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.columns import KERNEL, MEMCPY, MEMSET
from tracelens_graph.trace.formats.common.events import BLOCK, GRID, Events, Rows, in_blocks, per_distinct, take
from tracelens_graph.trace.formats.common.names import MEMSET_NAME, copy_name, kernel_name
from tracelens_graph.trace.formats.databases.database import Database, Strings
from tracelens_graph.trace.formats.databases.nsys_names import call_name

# By an op's type. Any other, such as KernelExecution or a replay's Task, is a kernel.
_KINDS = {"barrier|marker": NONE, "fill|memset": MEMSET, "copy|memcpy": MEMCPY}
_DIRECTIONS = dict(enumerate(("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice")))  # hipMemcpyKind
_MARKERS = "'UserMarker', 'PytorchAutograd'"  # the calls whose arguments are a range's text
_RUNTIME_CALL = re.compile(r"(?:__)?(?:hip|cuda|cu)[A-Z]\w*")
_OWN_WORK = re.compile(r"\w+(?:Table|DataSource)::\w+|hcc_activity_callback|rpdflush")
_EMPTY = {
    "rocpd_api": "id, pid, apiName_id",
    "rocpd_api_ops": "api_id, op_id",
    "rocpd_copyapi": "api_ptr_id, size, kind",
    "rocpd_kernelapi": "api_ptr_id, kernelName_id, gridX, gridY, gridZ, workgroupX, workgroupY, workgroupZ",
}


def read(database: Database, diagnostics: Diagnostics) -> Collected:
    database.require("rocpd_op", "rocpd_string")
    for table in _EMPTY:
        if not database.has(table):
            lost = "so GPU events are without the launches, grids or sizes that it holds"
            diagnostics.add("missing_table", f"{database.path.name} lacks the table {table}, {lost}.")
    events = Events("rpd")
    _GpuEvents(database).add_to(events)
    if database.has("rocpd_api"):
        _add_host(database, events)
    return events.finish(database.path.name, diagnostics)


def _table(database: Database, name: str) -> str:
    """Return the table, or an empty one in its place."""
    return name if database.has(name) else f"(SELECT NULL AS {_EMPTY[name].replace(', ', ', NULL AS ')} LIMIT 0)"


class _GpuEvents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._calls, self._links, self._copies, self._launches = (_table(database, name) for name in _EMPTY)
        used = {"description_id": "rocpd_op", "opType_id": "rocpd_op"}
        used |= {"apiName_id": self._calls, "kernelName_id": self._launches}
        ids = " UNION ".join(f"SELECT {column} FROM {table}" for column, table in used.items())
        self._strings = Strings(database, "rocpd_string", "string", ids)
        # rpd gets its events from roctracer, from its successor rocprofiler-sdk, or from CUPTI.
        self._from_sdk = any(text.startswith("RocprofDataSource::") for text in self._strings.values())
        self._from_cupti = any(text.startswith("cudaLaunch") for text in self._strings.values())

    def add_to(self, events: Events) -> None:
        # Each process numbers its rows from its own multiple of 2^32.
        pids = dict(self._database.all(f"SELECT id >> 32, CAST(pid AS INTEGER) FROM {self._calls} GROUP BY 1"))
        for rows in self._database.chunks(self._source(), self._columns()):
            of_session = per_distinct(lambda session: pids.get(session) or 0, rows["session"]).astype(np.int64)
            self._add(events, {**rows, "pid": np.where(rows["pid"] == 0, of_session, rows["pid"])})

    def _source(self) -> str:
        """SQLite indexes a subquery only by a column with a type. The casts keep the joins linear."""
        call_of_op = f"SELECT CAST(op_id AS INTEGER) AS op_id, min(api_id) AS api_id FROM {self._links} GROUP BY 1"
        ops_of_call = f"SELECT CAST(api_id AS INTEGER) AS api_id, count(*) AS ops FROM {self._links} GROUP BY 1"
        return f"""rocpd_op op
            LEFT JOIN ({call_of_op}) link ON link.op_id = op.id
            LEFT JOIN ({ops_of_call}) own ON own.api_id = link.api_id
            LEFT JOIN {self._calls} call ON call.id = link.api_id
            LEFT JOIN {self._copies} copy ON copy.api_ptr_id = link.api_id
            LEFT JOIN {self._launches} launch ON launch.api_ptr_id = link.api_id AND own.ops = 1"""

    def _columns(self) -> dict[str, str]:
        """A call's grid or size is that of its event only if it has no other."""
        return {
            "start": "op.start",
            "end": "op.end",
            "pid": "call.pid",
            "session": "op.id >> 32",
            "device": "op.gpuId",
            "stream": "op.sequenceId" if self._from_cupti else "op.queueId",
            "correlation": "link.api_id",
            "type": "op.opType_id",
            "description": "op.description_id",
            "call": "call.apiName_id",
            "launched": "launch.kernelName_id",
            "direction": "copy.kind",
            "bytes": "CASE WHEN own.ops = 1 THEN NULLIF(NULLIF(copy.size, ''), 0) END",
            **{name: f"launch.{name.replace('block', 'workgroup').replace('_', '')}" for name in (*GRID, *BLOCK)},
        }

    def _add(self, events: Events, rows: Rows) -> None:
        kind = per_distinct(self._kind, rows["type"])
        kernels, copies, memsets = (dict(take(rows, kind == each)) for each in (KERNEL, MEMCPY, MEMSET))
        del kernels["bytes"], copies[GRID[0]], memsets[GRID[0]]
        names = per_distinct(self._kernel_name, kernels["description"], kernels["launched"], kernels["type"])
        events.add_gpu(
            KERNEL, names, in_blocks(kernels, per_distinct(self._counts_threads, kernels["call"]).astype(bool))
        )
        if self._from_sdk:  # it writes 0 for every copy
            copies["device"][:] = NONE
        names = per_distinct(self._copy_name, copies["type"], copies["description"], copies["direction"])
        events.add_gpu(MEMCPY, names, copies)
        events.add_gpu(MEMSET, np.full(len(memsets["start"]), MEMSET_NAME, object), memsets)

    def _kind(self, op_type: int) -> int:
        return next((kind for sign, kind in _KINDS.items() if re.search(sign, self._strings[op_type].lower())), KERNEL)

    def _kernel_name(self, *texts: int) -> str:
        return kernel_name(next(filter(None, map(self._strings.__getitem__, texts)), "unknown"))

    def _counts_threads(self, call: int) -> bool:
        return self._from_sdk or self._strings[call] in ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel")

    def _copy_name(self, op_type: int, description: int, direction: int) -> str:
        return copy_name(f"{self._strings[op_type]} {self._strings[description]} {_DIRECTIONS.get(direction, '')}")


def _add_host(database: Database, events: Events) -> None:
    arguments = "rocpd_ustring" if database.has("rocpd_ustring") else "rocpd_string"  # from schema 3
    source = f"""rocpd_api call
        LEFT JOIN rocpd_string name ON name.id = call.apiName_id
        LEFT JOIN {arguments} args ON args.id = call.args_id AND name.string IN ({_MARKERS})"""
    text = "IFNULL(args.string, name.string)"
    if database.has("ext_autogradapi"):  # `rocpd.autograd` moves the fields of torch's ranges here
        source += """ LEFT JOIN ext_autogradapi torch ON torch.api_ptr_id = call.id
            LEFT JOIN rocpd_string op ON op.id = torch.autogradName_id"""
        fields = [f"IFNULL(', {name} = ' || NULLIF(torch.{name}, ''), '')" for name in ("seq", "op_id", "sizes")]
        text = f"IFNULL(op.string || {' || '.join(fields)}, {text})"
    columns = {name: f"call.{name}" for name in ("start", "end", "pid", "tid")} | {"correlation": "call.id"}
    for rows in database.chunks(source, columns, name="name.string", text=text):
        is_call = per_distinct(_RUNTIME_CALL.fullmatch, rows["name"]).astype(bool)
        is_own = per_distinct(_OWN_WORK.fullmatch, rows["name"]).astype(bool)
        calls, ranges = take(rows, is_call), take(rows, ~is_call & ~is_own)
        events.add_calls(per_distinct(call_name, calls["name"]), calls)
        events.add_ranges(events.range_texts.parse(ranges["text"]), ranges)
