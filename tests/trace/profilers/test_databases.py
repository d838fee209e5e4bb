"""Databases as users have them: packed, cut, locked, foreign, or of another release."""

import gzip
import sqlite3
import zipfile
from contextlib import closing

import pytest

from tests.builders import annotation, api, document, kernel, op
from tests.reports import GEMM, mm, quietly
from tests.trace.profilers.writers import edit, nsys, rocpd, rpd, write_database
from tests.trace.reading import names_of
from tracelens_graph import TraceError
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.discovery import traces_in
from tracelens_graph.trace.formats.databases.nsys_names import kernel_name
from tracelens_graph.trace.reader import read_trace

ONE = document(mm(8, 16, 32, 1, 10, 20, grid=[4, 2, 1], block=[128, 1, 1]))
DATABASES = (nsys, rpd, rocpd)


def read(path):
    diagnostics = Diagnostics()
    return read_trace(path, diagnostics), dict(diagnostics)


def kernels_in(path):
    trace, _ = read(path)
    return names_of(trace, trace.gpu)


@pytest.mark.parametrize("write", DATABASES)
def test_the_content_decides_packed_or_not(tmp_path, write):
    data = write(tmp_path, ONE).read_bytes()
    (tmp_path / "a ?#%é.json").write_bytes(data)
    (tmp_path / "b").write_bytes(gzip.compress(data))
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        archive.writestr("run/c.sqlite", data)
        archive.writestr("run/config.json", "{}")
    assert [kernels_in(tmp_path / name) for name in ("a ?#%é.json", "b", "c.zip")] == [[GEMM]] * 3


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_reading_writes_nothing(tmp_path, mode):
    path = edit(nsys(tmp_path, ONE), f"PRAGMA journal_mode = {mode}")
    before = path.read_bytes()
    assert kernels_in(path) == [GEMM]
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_rows_that_are_still_in_the_write_ahead_log_are_read(tmp_path):
    path = nsys(tmp_path, ONE)
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; UPDATE StringIds SET value = 'new' WHERE value LIKE 'nvjet%'")
        assert kernels_in(path) == ["new"]


@pytest.mark.parametrize("keep", [20, 4096, -1])
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_a_cut_database_is_refused(tmp_path, keep, pack):
    path = rpd(tmp_path, ONE)
    path.write_bytes(pack(path.read_bytes()[:keep]))
    with pytest.raises(TraceError, match=r"trace\.rpd: this database is cut short"):
        read(path)
    assert traces_in(tmp_path) == [path]


def test_a_damaged_database_is_refused(tmp_path):
    path = nsys(tmp_path, ONE)
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))
    with pytest.raises(TraceError, match=r"profile\.sqlite: this database is damaged"):
        read(path)


def test_a_locked_database_is_refused(tmp_path):
    path = rpd(tmp_path, ONE)
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(TraceError, match="another program has locked this database"):
            read(path)


def test_a_foreign_database_is_refused_and_no_trace_of_its_folder(tmp_path):
    foreign, own = write_database(tmp_path / "notes.db", {"notes(text)": [("a",)]}), nsys(tmp_path, ONE)
    with pytest.raises(TraceError, match="not from Nsight Systems, rocprofv3 or rpd"):
        read(foreign)
    assert traces_in(tmp_path) == [own]


@pytest.mark.parametrize(
    ("write", "script", "cause"),
    [
        (nsys, "DROP TABLE StringIds", "lacks the table StringIds"),
        (nsys, "ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL RENAME streamId TO lane", "no such column: streamId"),
        (rpd, "DROP TABLE rocpd_op", "lacks the table rocpd_op"),
        (rocpd, "DROP TABLE kernels", "lacks the table kernels"),
    ],
)
def test_a_needed_table_is_named(tmp_path, write, script, cause):
    with pytest.raises(TraceError, match=cause):
        read(edit(write(tmp_path, ONE), script))


@pytest.mark.parametrize(
    ("write", "table", "events"),
    [
        (nsys, "CUPTI_ACTIVITY_KIND_KERNEL", 0),
        (nsys, "CUPTI_ACTIVITY_KIND_RUNTIME", 1),
        *((rpd, f"rocpd_{name}", 1) for name in ("api", "api_ops", "kernelapi", "copyapi")),
        *((rocpd, name, 1) for name in ("regions", "memory_copies", "rocpd_info_agent")),
    ],
)
def test_another_missing_table_is_a_diagnostic(tmp_path, write, table, events):
    report = quietly(edit(write(tmp_path, ONE), f"DROP TABLE {table}"))
    assert (len(report.events), report.diagnostics.message.str.contains(table).any()) == (events, True)


@pytest.mark.parametrize(("name", "data"), [("a b.nsys-rep", b"\0\1"), ("a b.bin", b"NVIDIA Tegra Profiler Report 3")])
def test_an_nsys_report_gets_the_export_command(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(TraceError, match=f"nsys export --type sqlite '.*{name}'"):
        read(tmp_path / name)


def test_a_folder_has_an_nsys_report_only_until_it_is_exported(tmp_path):
    (report := tmp_path / "profile.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 3")
    assert traces_in(tmp_path) == [report]
    export = nsys(tmp_path, ONE)
    assert traces_in(tmp_path) == [export]


def test_graphs_traced_as_a_whole_are_busy_time_and_ask_for_nodes(tmp_path):
    path = nsys(tmp_path, document([*ONE["traceEvents"], api(2, 20, name="cudaGraphLaunch")]))
    graph = "end AS start, end + 500000 AS end, deviceId, streamId, 2 AS correlationId, globalPid, 5 AS graphId"
    edit(path, f"CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS SELECT {graph} FROM CUPTI_ACTIVITY_KIND_KERNEL")
    report = quietly(path)
    assert report.timeline[["busy_us", "idle_us"]].to_numpy().tolist() == [[520, 0]]
    assert "--cuda-graph-trace=node" in report.diagnostics.message[0]


def test_a_node_id_holds_its_graphs_id(tmp_path):
    nodes = [kernel(GEMM, 1, 10 + n, 1, **{"graph node id": 5 << 32 | n}) for n in range(2)]
    gpu = read(nsys(tmp_path, document([*nodes, kernel(GEMM, 2, 20, 1)])))[0].gpu
    assert (gpu.graph.tolist(), gpu.graph_node.tolist()) == ([5, 5, -1], [5 << 32, 5 << 32 | 1, -1])


def test_each_process_with_gpu_work_is_a_rank_with_its_own_launches(tmp_path):
    events = [{**api(1, 1), "pid": 30}]  # a front end
    for pid, device, name in ((31, 1, "aten::mm"), (32, 0, "aten::bmm")):
        events += [{**event, "pid": pid} for event in (op(name, 0, 5), api(1, 1))]
        events.append(kernel(GEMM, 1, 10 + device, 5, device=device, process=pid))
    report = quietly(nsys(tmp_path, document(events)))
    assert report.events[["rank", "device", "op"]].to_numpy().tolist() == [[0, 0, "aten::bmm"], [1, 1, "aten::mm"]]
    assert "pid 32, pid 31" in report.diagnostics.message[0]


@pytest.mark.parametrize(
    "script",
    [
        """INSERT INTO TARGET_INFO_GPU VALUES (3, 'NVIDIA L4', 58, 23600000000, 8, 9);
        CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT 3 AS gpuId, 0 AS cudaId, 900 AS pid""",
        """DROP TABLE TARGET_INFO_GPU;
        CREATE TABLE TARGET_INFO_CUDA_GPU AS SELECT 0 AS deviceId, 'NVIDIA L4' AS name, 58 AS numMultiprocessors""",
    ],
    ids=["CUDA_VISIBLE_DEVICES", "2021"],
)
def test_the_gpu_is_the_one_that_the_process_used(tmp_path, script):
    assert quietly(edit(nsys(tmp_path, ONE), script)).timeline.gpu.tolist() == ["L4"]


@pytest.mark.parametrize(
    ("written", "kineto"),
    [
        (
            "void a::<unnamed>::k<(int)4, (bool)1, std::array<char *, (unsigned long)2>>(const float *)",
            "void a::(anonymous namespace)::k<4, true, std::array<char*, 2ul> >(float const*)",
        ),
        (
            "void k<f(at::Base &)::[lambda() (instance 2)]::operator ()() const::[lambda(float) (instance 1)]>(int)",
            "void k<f(at::Base&)::{lambda()#2}::operator()() const::{lambda(float)#1}>(int)",
        ),
        ("void k<(Mode)1, A<4> >(float const*, void (*)(int))",) * 2,
        (GEMM, GEMM),
    ],
)
def test_nsys_kernels_are_spelled_as_in_kineto(written, kineto):
    assert kernel_name(written, "_Z1k") == kineto


def test_a_long_symbol_stays_mangled_as_in_kineto():
    symbol = "_ZN7cutlass" + "x" * 1024
    assert kernel_name("void cutlass::device_kernel<(int)1>(T1)", symbol) == symbol


@pytest.mark.parametrize(
    ("write", "names"),
    [
        (nsys, ["Memcpy HtoD (Pinned -> Device)", "Memcpy DtoH (Device -> Pageable)", "Memset (Device)"]),
        (rpd, ["Memcpy HtoD (Host -> Device)", "Memcpy DtoH (Device -> Host)", "Memset (Device)"]),
    ],
)
def test_copies_and_memsets_have_kinetos_names_and_their_sizes(tmp_path, write, names):
    events = [
        kernel("Memcpy HtoD (Pinned -> Device)", 1, 10, 1, cat="gpu_memcpy", bytes=8),
        kernel("Memcpy DtoH (Device -> Pageable)", 2, 20, 1, cat="gpu_memcpy", bytes=16),
        kernel("Memset (Device)", 3, 30, 1, cat="gpu_memset", bytes=32),
    ]
    trace, _ = read(write(tmp_path, document(events)))
    assert (names_of(trace, trace.gpu), trace.gpu.bytes.tolist()) == (names, [8, 16, 32])


def test_ranges_are_ops_only_where_torch_wrote_an_op(tmp_path):
    texts = ["forward, op_id = 1", "cub::DeviceScan", "MmBackward0, seq = 7, op_id = 2", "aten::add, sizes = [[2], []]"]
    trace, _ = read(nsys(tmp_path, document([annotation(text, 10 * n, 5) for n, text in enumerate(texts)])))
    assert names_of(trace, trace.annotations) == ["forward", "cub::DeviceScan"]
    assert (names_of(trace, trace.ops), trace.ops.sequence.tolist()) == (["MmBackward0", "aten::add"], [7, -1])
    assert trace.op_pool[trace.ops.op[1]].input_dims == "[[2], []]"


def test_rpd_has_shapes_in_schema_3(tmp_path):
    assert quietly(rpd(tmp_path, ONE, schema=3)).ops.input_dims.tolist() == ["[[8, 32], [32, 16]]"]


def test_rpd_has_shapes_after_its_autograd_step(tmp_path):
    script = """UPDATE rocpd_string SET string = 'aten::mm' WHERE string LIKE 'aten::mm,%';
        CREATE TABLE ext_autogradapi AS SELECT id AS api_ptr_id, args_id AS autogradName_id, '' AS seq, 1 AS op_id,
            '[[8, 32], [32, 16]]' AS sizes FROM rocpd_api WHERE id > 1"""
    assert quietly(edit(rpd(tmp_path, ONE), script)).ops.input_dims.tolist() == ["[[8, 32], [32, 16]]"]


@pytest.mark.parametrize(
    ("script", "grid"),
    [
        ("", (512, 2, 1)),
        ("UPDATE rocpd_string SET string = 'hipExtModuleLaunchKernel' WHERE string = 'hipLaunchKernel'", (4, 2, 1)),
        ("UPDATE rocpd_string SET string = 'RocprofDataSource::flush' WHERE string = 'UserMarker'", (4, 2, 1)),
    ],
    ids=["roctracer", "in threads", "rocprofiler-sdk"],
)
def test_rpds_grids_are_in_blocks(tmp_path, script, grid):
    trace, _ = read(edit(rpd(tmp_path, ONE), f"UPDATE rocpd_kernelapi SET gridX = 512; {script}"))
    assert trace.geometries[trace.gpu.geometry[0]].grid == grid


def test_rpds_barriers_are_no_work(tmp_path):
    path = edit(rpd(tmp_path, ONE), "UPDATE rocpd_string SET string = 'Barrier' WHERE string = 'KernelExecution'")
    assert kernels_in(path) == []
