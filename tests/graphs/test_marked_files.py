"""The recorder's capture files, of which only those with a replayed mark are read."""

import gzip
from pathlib import Path

import pytest

from tests.builders import MI300X, annotation, write_trace
from tests.graphs.test_examples import KERNELS, codes, launches, norm_inputs
from tests.reports import quietly, rocm_capture, rocm_replay
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.graphs.api_calls import roles_of
from tracelens_graph.graphs.captures.captured import capture_windows, captured_graphs
from tracelens_graph.trace.reader import read_trace

REPLAYED, IDLE, FOREIGN = "0123456789ab", "ba9876543210", "ffffffffffff"


def report_of(folder, marks):
    pieces = [
        event
        for piece, width in enumerate([64, 96])
        for event in (
            annotation(f"tracelens_graph#7-{REPLAYED}-{piece}", 100 * piece, 50),
            *rocm_capture(8, launches(8, width), 100 * piece)[1:],
        )
    ]
    write_trace(folder / f"capture/graph_0_pid7_{REPLAYED}.json.gz", pieces, MI300X)
    (folder / f"capture/graph_1_pid7_{IDLE}.json.gz").write_text('{"traceEvents": [{"ph": "X", "ca')
    events = [event for at in range(len(marks)) for event in rocm_replay(at + 1, 100 * at + 2, KERNELS)]
    events += [annotation(f"tracelens_graph#7-{mark}", 100 * at, 20) for at, mark in enumerate(marks) if mark]
    return quietly(write_trace(folder / "replay.json", events, MI300X))


@pytest.mark.parametrize(("last", "opens_all"), [(f"{REPLAYED}-1", False), (None, True)])
def test_a_file_is_opened_only_if_a_replay_may_need_it(tmp_path, last, opens_all):
    report = report_of(tmp_path, [f"{REPLAYED}-1", f"{REPLAYED}-0", last])
    assert norm_inputs(report)[:2] == [[8, 96], [8, 64]]
    assert ("capture_damaged" in codes(report)) == opens_all


def test_the_captures_of_another_run_are_refused(tmp_path):
    report = report_of(tmp_path, [f"{FOREIGN}-0"])
    assert norm_inputs(report) == [None]
    assert "capture_mismatch" in codes(report)


def test_the_launches_of_graphs_that_vllm_splits_inside_an_op_have_their_ops():
    """From an H200: vLLM 0.26's breakable graphs, for four layers of Llama 3 8B. Never refresh it."""
    (path,) = Path(__file__).with_name("split_capture").iterdir()
    trace = read_trace(path, Diagnostics(), progress=False)
    roles = roles_of(trace)
    graphs = captured_graphs(trace, roles, capture_windows(trace, roles))
    assert [graph.mark for graph in graphs] == [f"tracelens_graph#1185-66cdf520ef43-{piece}" for piece in range(5)]
    assert all(op for graph in graphs for op in graph.program.ops)
    qkv, rest = {(4096, (32 + 2 * 8) * 128)}, {(4096, 4096), (4096, 2 * 14336), (14336, 4096)}
    weights = [{op.args[1].dims for op in graph.program.ops if op.name == "aten::mm"} for graph in graphs]
    assert weights == [qkv, *[rest | qkv] * 3, rest]


def version_1_report(folder, replays):
    """Each capture is in a file of its own, whose name has no token. The idle one is cut off after its mark."""
    capture = [annotation(f"tracelens_graph#7-{REPLAYED}", 0, 50), *rocm_capture(8, launches(8, 64), 0)[1:]]
    write_trace(folder / "capture/graph_0_pid7.json.gz", capture, MI300X)
    cut_off = f'{{"traceEvents": [{{"ph": "X", "name": "tracelens_graph#7-{IDLE}", "ca'
    (folder / "capture/graph_1_pid7.json.gz").write_bytes(gzip.compress(cut_off.encode()))
    return quietly(write_trace(folder / "replay.json", replays, MI300X))


def marked_replay(token):
    return [annotation(f"tracelens_graph#7-{token}", 100, 20), *rocm_replay(2, 102, KERNELS)]


@pytest.mark.parametrize(("token", "inputs"), [(REPLAYED, [8, 64]), (IDLE, None)])
def test_a_file_of_version_1_is_read_only_if_it_starts_with_a_replayed_mark(tmp_path, token, inputs):
    report = version_1_report(tmp_path, marked_replay(token))
    assert norm_inputs(report) == [inputs]
    assert ("capture_damaged" in codes(report)) == (token == IDLE)


@pytest.mark.parametrize(("first_grid", "opens_all"), [(8, False), (16, True)])
def test_a_replay_from_before_the_profile_needs_no_other_file_if_a_marked_one_has_its_grids(
    tmp_path, first_grid, opens_all
):
    early = [event for event in rocm_replay(1, 2, KERNELS) if event["cat"] == "kernel"]
    marked = marked_replay(REPLAYED)
    for events, blocks in ((early, first_grid), (marked, 8)):
        for event in (event for event in events if event["cat"] == "kernel"):
            event["args"].update(grid=[blocks, 1, 1], block=[64, 1, 1])
    assert ("capture_damaged" in codes(version_1_report(tmp_path, early + marked))) == opens_all
