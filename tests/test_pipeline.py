"""What holds for every report, on the recorded cases."""

import json
import logging
import random

import pandas as pd
import pytest

from tests.cases import CASES, case_folder, read_json, write_json
from tests.reports import case_report, quietly
from tracelens_graph.tables import tables
from tracelens_graph.tables.tables import TABLE_NAMES

NAMES = sorted(path.name for path in CASES.iterdir() if path.is_dir() and path.name != "__pycache__")


def assert_same_tables(one, other):
    for table in (*TABLE_NAMES, "events"):
        pd.testing.assert_frame_equal(getattr(one, table), getattr(other, table), obj=table)


# The events that count experts are left out on purpose; test_counted_experts.py covers that case.
@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith("_counted")])
def test_time_is_conserved(name):
    events = read_json(next(case_folder(name).glob("replay*.json.gz")))["traceEvents"]
    durations = [event["dur"] for event in events if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    report = case_report(name)
    assert len(report.events) == report.ops.launches.sum() == report.kernels.calls.sum() == len(durations)
    tables = (report.ops, report.categories, report.kernels, report.coverage)
    totals = [report.events.duration_us.sum(), *(table.time_us.sum() for table in tables)]
    assert totals == pytest.approx([sum(durations)] * 5)
    assert report.events.groupby("op_row").duration_us.sum().tolist() == pytest.approx(report.ops.time_us.tolist())
    assert sum(node.gpu_time_us for node in report.tree.roots) == pytest.approx(sum(durations))


@pytest.mark.parametrize("name", NAMES)
def test_the_findings_promise_no_more_than_there_is(name):
    report = case_report(name)
    findings = report.priorities.dropna(subset="recoverable_us")
    assert findings.recoverable_us.is_monotonic_decreasing and (findings.recoverable_us <= findings.time_us).all()
    assert findings.recoverable_us.sum() < report.events.exclusive_us.sum() + report.timeline.idle_us.sum()


@pytest.mark.parametrize("name", ["serving", "streams_cold", "reduce_overhead"])
def test_the_order_of_events_and_keys_changes_no_table(tmp_path, name):
    document = read_json(case_folder(name) / "replay.json.gz")
    random.Random(1).shuffle(document["traceEvents"])
    (tmp_path / "replay.json.gz").write_text(json.dumps(document, sort_keys=True, indent=1))
    capture = case_folder(name) / "capture" if name != "reduce_overhead" else None
    assert_same_tables(quietly(tmp_path, capture=capture), quietly(case_folder(name), capture=capture))


def test_a_bare_array_gives_the_same_times_and_no_device(tmp_path):
    folder = case_folder("serving")
    bare = write_json(tmp_path / "bare.json", read_json(folder / "replay.json.gz")["traceEvents"])
    report, whole = quietly(bare, capture=folder / "capture"), case_report("serving")
    pd.testing.assert_frame_equal(report.events, whole.events)
    assert "unknown_device" in set(report.diagnostics.code) and report.ops.roofline_time_us.isna().all()


def test_the_demo_s_gemms_have_the_flops_of_its_model():
    hidden, heads, inter, experts, vocabulary = 2048, 16, 1408, 64, 32000
    attention = hidden * heads * 192 + hidden * 576 + 2 * heads * 128 * 512 + heads * 128 * hidden
    weights = 2 * (attention + hidden * experts + 3 * hidden * 2 * inter) + hidden * vocabulary
    flops = case_report("serving").categories.set_index("category").flops
    assert flops["GEMM"] == 2 * weights * (32 + 32 + 8 + 8)


def test_each_stage_logs_its_time_and_progress_goes_to_stderr(caplog, capsys):
    with caplog.at_level(logging.INFO, "tracelens_graph"):
        quietly(case_folder("serving"), progress=True)
    assert {"reading", "linking", "models"} <= {message.split()[0] for message in caplog.messages}
    printed = capsys.readouterr()
    assert "Reading" in printed.err and not printed.out


def test_tables_built_side_by_side_are_the_same(monkeypatch):
    monkeypatch.setattr(tables, "_EVENTS_FOR_THREADS", 0)
    monkeypatch.setattr(tables, "free_cores", lambda: 4)
    threaded = quietly(case_folder("serving"))._tables
    threaded.build_side_by_side()
    assert "priorities" in vars(threaded)
    for name, table in case_report("serving")._tables.named().items():
        pd.testing.assert_frame_equal(getattr(threaded, name), table)
