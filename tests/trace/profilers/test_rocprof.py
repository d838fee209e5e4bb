"""rocprofv3's JSON and CSV files."""

import gzip
import json

import pytest

from tests.builders import MI300X, annotation, api, document, kernel
from tests.reports import GEMM, mm, quietly
from tests.trace.profilers.writers import rocpd, rocprof_csv, rocprof_document, rocprof_json
from tests.trace.reading import names_of, read_bytes
from tracelens_graph import TraceError
from tracelens_graph.trace.discovery import traces_in
from tracelens_graph.trace.formats.rocprof_json.pieces import Pieces

ODD_NAME = 'k<"],{\\>'
RUN = document(
    [
        *mm(8, 16, 32, 1, 10, 20, grid=[4, 2, 1], block=[128, 1, 1]),
        api(2, 12),
        kernel(ODD_NAME, 2, 30, 5),
        api(3, 14, name="cudaMemcpyAsync"),
        kernel("Memcpy HtoD (Pinned -> Device)", 3, 40, 5, cat="gpu_memcpy", bytes=64),
    ],
    MI300X,
)
NAMES = [GEMM, ODD_NAME, "Memcpy HtoD (Host -> Device)"]
FORMS = (rocpd, rocprof_json, rocprof_csv)


@pytest.mark.parametrize("write", FORMS)
def test_a_run_has_its_gpu_and_grids_in_blocks(tmp_path, write):
    report = quietly(write(tmp_path, RUN))
    assert (report.events.kernel.tolist(), report.timeline.gpu.tolist()) == (NAMES, ["MI300X"])
    assert "[4, 2, 1]" in report.ops.geometry[0]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_folder_has_each_run_once_in_its_fullest_form(tmp_path, count):
    files = [write(tmp_path, RUN) for write in FORMS[-count:]]
    assert traces_in(tmp_path) == files[:1]


@pytest.mark.parametrize("write", FORMS)
def test_kernels_with_the_id_of_a_range_are_no_replay(tmp_path, write):
    events = [annotation("range", 0, 50), kernel("a", 10**9, 10, 1), kernel("b", 10**9, 20, 1)]
    assert quietly(write(tmp_path, document(events))).events.in_graph.tolist() == [False, False]


@pytest.mark.parametrize("layout", [{"indent": 2}, {"sort_keys": True}, {"separators": (",", ":")}], ids=str)
def test_the_layout_of_the_json_changes_nothing(tmp_path, layout):
    trace, diagnostics = read_bytes(tmp_path, gzip.compress(json.dumps(rocprof_document(RUN), **layout).encode()))
    assert (names_of(trace, trace.gpu), names_of(trace, trace.ops), diagnostics) == (NAMES, ["aten::mm"], {})


@pytest.mark.parametrize("size", [1, 2, 7, 50, 1000])
def test_pieces_hold_the_wanted_items_wherever_the_blocks_end(size):
    items = [{"name": ODD_NAME * n, "inner": [{"wanted": [n]}]} for n in range(5)]
    text = json.dumps({"a": {"skipped": items, "wanted": items, "deep": {"wanted": items}}, "b": 1}).encode()
    pieces = Pieces((text[at : at + size] for at in range(0, len(text), size)), {("a", "wanted")}, ("a",), 2)
    *found, last = pieces
    assert [item for _, piece in found for item in json.loads(piece)] == items
    assert (last, pieces.is_whole) == ((("a",), None), True)


def test_cut_json_keeps_its_whole_records(tmp_path):
    text = json.dumps(rocprof_document(RUN)).encode()
    trace, diagnostics = read_bytes(tmp_path, text[: text.rindex(b"dispatch_info")])
    assert (names_of(trace, trace.gpu), "truncated" in diagnostics) == ([GEMM], True)


def test_damaged_json_is_refused(tmp_path):
    text = json.dumps(rocprof_document(RUN)).replace('"start_timestamp": ', '"start_timestamp": x', 1)
    with pytest.raises(TraceError, match=r"trace\.json: this JSON of rocprofv3 is damaged"):
        read_bytes(tmp_path, text.encode())


def test_queues_stand_in_for_streams_before_rocm_7(tmp_path):
    text = json.dumps(rocprof_document(RUN)).replace("stream_id", "other")
    assert read_bytes(tmp_path, text.encode())[0].gpu.stream[:2].tolist() == [1, 1]


def test_each_process_of_a_json_file_is_a_rank(tmp_path):
    (first,), (second,) = (rocprof_document(RUN)["rocprofiler-sdk-tool"] for _ in range(2))
    second["metadata"]["pid"] += 1
    trace, _ = read_bytes(tmp_path, json.dumps({"rocprofiler-sdk-tool": [first, second]}).encode())
    assert trace.gpu.rank.tolist() == trace.rank_of(trace.api.thread[trace.launch]).tolist() == [0, 1] * 3


@pytest.mark.parametrize(
    "change",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"Agent 2"', "2").replace("Stream_Id", "Other").encode(),
        lambda text: text.replace("Agent 2", "GPU 0").encode(),
    ],
    ids=["gzip", "Excel", "PowerShell", "ROCm 6", "type-relative"],
)
def test_a_csv_file_may_be_saved_in_other_ways(tmp_path, change):
    path = rocprof_csv(tmp_path, RUN)
    path.write_bytes(change(path.read_text()))
    events = quietly(path).events
    assert (events.kernel.tolist(), events.device.tolist(), events.op[0]) == (NAMES, [2] * 3, "aten::mm")


def test_a_cut_csv_file_keeps_its_whole_rows(tmp_path):
    trace, diagnostics = read_bytes(tmp_path, rocprof_csv(tmp_path, RUN).read_bytes()[:-20])
    assert (names_of(trace, trace.gpu), "1 row with too few" in diagnostics["lost_events"]) == ([GEMM], True)


def test_times_that_a_spreadsheet_rounded_are_refused(tmp_path):
    text = rocprof_csv(tmp_path, RUN).read_text().replace("5000000000010000", "5E+15")
    with pytest.raises(TraceError, match="a spreadsheet rounds the times"):
        read_bytes(tmp_path, text.encode())


def test_another_csv_file_of_the_run_points_to_the_kernel_trace(tmp_path):
    rocprof_csv(tmp_path, RUN)
    with pytest.raises(TraceError, match=r"pass the one that ends in kernel_trace\.csv"):
        quietly(tmp_path / "900_hip_api_trace.csv")
