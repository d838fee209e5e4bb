"""Writes Kineto's events as each of the other profilers would, in the vendors' schemas cut to the columns in use."""

import csv
import json
import re
import sqlite3
from contextlib import closing
from decimal import Decimal
from typing import NamedTuple

from tests.builders import HOST

GPU_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")
CPU_AGENT, FIRST_GPU_AGENT = 0, 2
DIRECTIONS = {"HtoD": ("Host", "Device"), "DtoH": ("Device", "Host"), "DtoD": ("Device", "Device")}
FILL = "__amd_rocclr_fillBufferAligned"  # rocprofv3 shows a memset as this kernel


class Event(NamedTuple):
    cat: str
    name: str
    pid: int
    tid: int
    start: int
    end: int
    args: dict

    @property
    def correlation(self):
        return self.args["correlation"]

    @property
    def sizes(self):
        """The grid in blocks, and the block."""
        return self.args.get("grid", [0, 0, 0]), self.args.get("block", [0, 0, 0])

    @property
    def threads(self):
        return [blocks * threads for blocks, threads in zip(*self.sizes, strict=True)]

    @property
    def ends(self):
        return DIRECTIONS[self.name.split()[1]]

    @property
    def agent(self):
        return FIRST_GPU_AGENT + self.args["device"]

    @property
    def agents(self):
        return [CPU_AGENT if end == "Host" else self.agent for end in self.ends]

    @property
    def direction(self):
        return "MEMORY_COPY_{}_TO_{}".format(*self.ends).upper()

    @property
    def hip_name(self):
        return re.sub("^cu(da)?", "hip", self.name)


class Run:
    """A Kineto document's events by kind. Ops and annotations are ranges, with the texts of `emit_nvtx`."""

    def __init__(self, document):
        self.gpu = document["deviceProperties"][0]
        events = [_event(each) for each in document["traceEvents"] if each["ph"] == "X"]
        self.kernels, self.copies, self.memsets = ([e for e in events if e.cat == cat] for cat in GPU_CATEGORIES)
        self.calls = [e for e in events if e.cat in ("cuda_runtime", "cuda_driver")]
        self.pid = self.calls[0].pid if self.calls else HOST
        self.ranges = [e for e in events if e.cat == "user_annotation"]
        self.ranges += [e._replace(name=_op_text(e, n)) for n, e in enumerate(events, 1) if e.cat == "cpu_op"]
        self.dispatches = self.kernels + [e._replace(name=FILL) for e in self.memsets]
        self.range_ids = range(10**9, 10**9 + len(self.ranges))
        self.agent = {
            "product_name": self.gpu["name"],
            "cu_count": self.gpu["numSms"],
            "gfx_target_version": self.gpu["computeMajor"] * 10_000 + self.gpu["computeMinor"] * 100 + 2,
            "mem_banks": [{"size_in_bytes": self.gpu["totalGlobalMem"]}],
        }


def _event(raw):
    start, duration = (int(Decimal(str(raw[key])) * 1000) for key in ("ts", "dur"))
    return Event(raw["cat"], raw["name"], raw["pid"], raw["tid"], start, start + duration, raw.get("args", {}))


def _op_text(op, number):
    listed = op.args.get("Input Dims", [])
    sizes = [dims for each in listed for dims in (each if each and isinstance(each[0], list) else [each])]
    shapes = f", sizes = {sizes}, input_op_ids = [{', '.join(['(0,-1)'] * len(sizes))}]" if sizes else ""
    return f"{op.name}, op_id = {number}{shapes}"


class Ids(dict):
    def __missing__(self, text):
        return self.setdefault(text, len(self) + 1)

    def rows(self):
        return [(number, text) for text, number in self.items()]


def write_database(path, tables):
    """`tables` maps `name(columns)` to rows."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for definition, rows in tables.items():
            database.execute(f"CREATE TABLE {definition}")
            marks = ",".join("?" * (definition.count(",") + 1))
            database.executemany(f"INSERT INTO {definition.partition('(')[0]} VALUES ({marks})", rows)
    return path


def edit(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def nvidia_spelling(name):
    """A kernel's name as NVIDIA's demangler writes it. Its parameters are only roughly so."""
    if not name.startswith("void ") or ">(" not in name:
        return name
    name = name[: name.rindex(">(")] + ">(int, T2, T3 *)"
    name = re.sub(r"\{lambda(\([^{}]*\))#(\d+)\}", r"[lambda\1 (instance \2)]", name)
    name = re.sub(r"(?<=[< ])(\d+)(?=[,>])", r"(int)\1", name).replace("(anonymous namespace)", "<unnamed>")
    return re.sub(r"\btrue\b", "(bool)1", re.sub(r"\bfalse\b", "(bool)0", name)).replace("> >", ">>")


def nsys(folder, document):
    run, ids = Run(document), Ids()
    memory = ["Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static", "Unknown"]
    ways = {"HtoD": 1, "DtoH": 2, "DtoD": 8}

    def global_id(pid, tid=0):
        return 1 << 48 | pid << 24 | tid

    def on_gpu(e):
        process, node = global_id(e.args.get("process", run.pid)), e.args.get("graph node id")
        return e.start, e.end, e.args["device"], e.args["stream"], e.correlation, process, node

    def copy(e):
        way, *ends = re.fullmatch(r"Memcpy (\w+) \((.*) -> (.*)\)", e.name).groups()
        return *on_gpu(e), e.args["bytes"], ways[way], *map(memory.index, ends)

    gpu = "start, end, deviceId, streamId, correlationId, globalPid, graphNodeId"
    facts = [run.gpu[key] for key in ("name", "numSms", "totalGlobalMem", "computeMajor", "computeMinor")]
    tables = {
        f"CUPTI_ACTIVITY_KIND_KERNEL({gpu}, demangledName, gridX, gridY, gridZ, blockX, blockY, blockZ)": [
            (*on_gpu(e), ids[nvidia_spelling(e.name)], *e.sizes[0], *e.sizes[1]) for e in run.kernels
        ],
        f"CUPTI_ACTIVITY_KIND_MEMCPY({gpu}, bytes, copyKind, srcKind, dstKind)": list(map(copy, run.copies)),
        f"CUPTI_ACTIVITY_KIND_MEMSET({gpu}, bytes, memKind)": [
            (*on_gpu(e), e.args["bytes"], memory.index(e.name[8:-1])) for e in run.memsets
        ],
        "CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId)": [
            (e.start, e.end, global_id(e.pid, e.tid), e.correlation, ids[f"{e.name}_v7000"]) for e in run.calls
        ],
        "NVTX_EVENTS(start, end, eventType, globalTid, text, textId)": [
            (
                e.start,
                e.end,
                59,
                global_id(e.pid, e.tid),
                *((e.name, None) if e.cat == "cpu_op" else (None, ids[e.name])),
            )
            for e in run.ranges
        ],
        "TARGET_INFO_GPU(id, name, smCount, totalMemory, computeMajor, computeMinor)": [(0, *facts)],
        "StringIds(id INTEGER PRIMARY KEY, value)": [(0, ""), *ids.rows()],
    }
    return write_database(folder / "profile.sqlite", {name: rows for name, rows in tables.items() if rows})


def rpd(folder, document, schema=2):
    """As rpd writes it from roctracer: grids and sizes are the calls', so a replay has none."""
    run, ids = Run(document), Ids({"": 1})
    texts = ids if schema == 2 else Ids()
    calls = {e.correlation: e for e in reversed(run.calls)}
    launched = [*run.kernels, *run.copies, *run.memsets]

    def is_replayed(e):
        return e.correlation in calls and "Graph" in calls[e.correlation].name

    def described(e):
        if e.cat == "kernel":
            return ids[e.name], ids["Task" if is_replayed(e) else "KernelExecution"]
        return ids[""], ids["FillBuffer" if e.cat == "gpu_memset" else "Copy{}To{}".format(*e.ends)]

    tables = {
        "rocpd_op(id INTEGER PRIMARY KEY, gpuId, queueId, sequenceId, start, end, description_id, opType_id)": [
            (n, e.args["device"], e.args["stream"], 0, e.start, e.end, *described(e)) for n, e in enumerate(launched)
        ],
        "rocpd_api(id INTEGER PRIMARY KEY, pid, tid, start, end, apiName_id, args_id)": [
            *((n, e.pid, e.tid, e.start, e.end, ids[e.hip_name], texts[""]) for n, e in calls.items()),
            *(
                (n, e.pid, e.tid, e.start, e.end, ids["UserMarker"], texts[e.name])
                for n, e in zip(run.range_ids, run.ranges, strict=True)
            ),
        ],
        "rocpd_api_ops(api_id, op_id)": [(e.correlation, n) for n, e in enumerate(launched)],
        "rocpd_kernelapi(api_ptr_id, kernelName_id, gridX, gridY, gridZ, workgroupX, workgroupY, workgroupZ)": [
            (e.correlation, ids[e.name], *e.sizes[0], *e.sizes[1]) for e in run.kernels if not is_replayed(e)
        ],
        "rocpd_copyapi(api_ptr_id, size, kind)": [
            (e.correlation, e.args["bytes"], 4) for e in run.copies + run.memsets if not is_replayed(e)
        ],
        "rocpd_string(id INTEGER PRIMARY KEY, string)": ids.rows(),
        **({} if schema == 2 else {"rocpd_ustring(id INTEGER PRIMARY KEY, string)": texts.rows()}),
    }
    return write_database(folder / "trace.rpd", tables)


def rocpd(folder, document):
    """Tables stand in for the views."""
    run, span = Run(document), "name, pid, start, end, stack_id, corr_id"
    sizes = "grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z"

    def spanned(e, name, number):
        return name, run.pid, e.start, e.end, number, 0

    tables = {
        "rocpd_info_agent(absolute_index, type, product_name, extdata)": [
            (CPU_AGENT, "CPU", "EPYC", "{}"),
            (FIRST_GPU_AGENT, "GPU", run.gpu["name"], json.dumps(run.agent)),
        ],
        "rocpd_info_process(pid)": [(run.pid,)],
        f"kernels({span}, agent_abs_index, stream_id, queue_id, {sizes})": [
            (*spanned(e, e.name, e.correlation), e.agent, e.args["stream"], 1, *e.threads, *e.sizes[1])
            for e in run.dispatches
        ],
        f"memory_copies({span}, src_agent_abs_index, dst_agent_abs_index, stream_id, size)": [
            (*spanned(e, e.direction, e.correlation), *e.agents, e.args["stream"], e.args["bytes"]) for e in run.copies
        ],
        f"regions({span}, tid, category, extdata)": [
            *((*spanned(e, e.hip_name, e.correlation), e.tid, "HIP_RUNTIME_API_EXT", "{}") for e in run.calls),
            *(
                (*spanned(e, "roctxThreadRangeA", n), e.tid, "MARKER_CORE_RANGE_API", json.dumps({"message": e.name}))
                for n, e in zip(run.range_ids, run.ranges, strict=True)
            ),
        ],
    }
    return write_database(folder / "900_results.db", tables)


def rocprof_document(document):
    run, symbols, calls, directions = Run(document), Ids(), Ids(), Ids()

    def record(e, kind, operation, number, **more):
        times = {"start_timestamp": e.start, "end_timestamp": e.end, "correlation_id": {"internal": number}}
        return {"kind": kind, "operation": operation, "thread_id": e.tid, **times, **more}

    def handle(agent):
        return {"handle": 37_000 + agent}

    def dispatch(e):
        grid, block = (dict(zip("xyz", sizes, strict=True)) for sizes in (e.threads, e.sizes[1]))
        info = {"agent_id": handle(e.agent), "queue_id": {"handle": 1}, "kernel_id": symbols[e.name]}
        info |= {"grid_size": grid, "workgroup_size": block}
        return record(e, 0, 2, e.correlation, dispatch_info=info, stream_id={"handle": e.args["stream"]})

    def copy(e):
        ends = dict(zip(("src_agent_id", "dst_agent_id"), map(handle, e.agents), strict=True))
        more = {**ends, "bytes": e.args["bytes"], "stream_id": {"handle": e.args["stream"]}}
        return record(e, 1, directions[e.direction] - 1, e.correlation, **more)

    ranges = list(zip(run.range_ids, run.ranges, strict=True))
    records = {
        "kernel_dispatch": list(map(dispatch, run.dispatches)),
        "hip_api": [record(e, 2, calls[e.hip_name] - 1, e.correlation) for e in run.calls],
        "hsa_api": [],
        "marker_api": [record(e, 3, 1, n) for n, e in ranges],
        "memory_copy": list(map(copy, run.copies)),
    }
    process = {
        "metadata": {"node": {"id": 0}, "pid": run.pid, "command": ["python", 'say "]}\\']},
        "agents": [
            {"id": handle(CPU_AGENT), "type": 1, "node_id": CPU_AGENT},
            {"id": handle(FIRST_GPU_AGENT), "type": 2, "node_id": FIRST_GPU_AGENT, **run.agent},
        ],
        "strings": {
            "buffer_records": [{"operations": list(names)} for names in ([], directions, calls, [])],
            "marker_api": [{"key": n, "value": e.name} for n, e in ranges],
        },
        "kernel_symbols": [{"kernel_id": n, "demangled_kernel_name": f"{s} [clone .kd]"} for n, s in symbols.rows()],
        "buffer_records": records,
    }
    return {"rocprofiler-sdk-tool": [process]}


def rocprof_json(folder, document):
    path = folder / "900_results.json"
    path.write_text(json.dumps(rocprof_document(document)))
    return path


def rocprof_csv(folder, document):
    run, span = Run(document), "Correlation_Id Start_Timestamp End_Timestamp"
    sizes = " ".join(f"{what}_Size_{axis}" for what in ("Workgroup", "Grid") for axis in "XYZ")
    agent = [run.agent[key] for key in ("cu_count", "gfx_target_version", "product_name")]
    files = {
        f"kernel_trace Agent_Id Queue_Id Stream_Id Kernel_Name {span} {sizes}": [
            (f"Agent {e.agent}", 1, e.args["stream"], e.name, e.correlation, e.start, e.end, *e.sizes[1], *e.threads)
            for e in run.dispatches
        ],
        f"memory_copy_trace Direction Stream_Id Source_Agent_Id Destination_Agent_Id {span}": [
            (e.direction, e.args["stream"], *(f"Agent {n}" for n in e.agents), e.correlation, e.start, e.end)
            for e in run.copies
        ],
        f"hip_api_trace Domain Function Process_Id Thread_Id {span}": [
            ("HIP_RUNTIME_API", e.hip_name, e.pid, e.tid, e.correlation, e.start, e.end) for e in run.calls
        ],
        f"marker_api_trace Domain Function Process_Id Thread_Id {span}": [
            ("MARKER_CORE_API", e.name, e.pid, e.tid, n, e.start, e.end)
            for n, e in zip(run.range_ids, run.ranges, strict=True)
        ],
        "agent_info Logical_Node_Id Agent_Type Cu_Count Gfx_Target_Version Product_Name": [
            (CPU_AGENT, "CPU", 64, 0, "EPYC"),
            (FIRST_GPU_AGENT, "GPU", *agent),
        ],
    }
    for definition, rows in files.items():
        name, *header = definition.split()
        if rows:
            with (folder / f"900_{name}.csv").open("w", newline="") as file:
                csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows([header, *rows])
    return folder / "900_kernel_trace.csv"


WRITERS = (nsys, rpd, rocpd, rocprof_json, rocprof_csv)
