"""`report` and `analyze` on a recording with snapshots, made here from the profile of the case `recorded_bare`."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from tests.cli.running import run
from tracelens_graph import analyze, analyze_many

CASE = Path(__file__).parents[1] / "cases" / "recorded_bare"
DECODE = {"phase": "decode", "requests": 24, "tokens": 24, "timed_steps": 10, "wall_us": 3400, "profiled_wall_us": 9400}
pytestmark = pytest.mark.filterwarnings("ignore:.*assumption")


def add_snapshot(recording, number, ranks=(0,), **facts):
    trace = json.loads(gzip.decompress((CASE / "replay_pid756.json.gz").read_bytes()))
    folder = recording / "snapshots" / str(number)
    folder.mkdir(parents=True)
    for rank in ranks:
        extra = {"tracelens_graph": {"version": 1, **facts}, "distributedInfo": {"rank": rank}}
        (folder / f"snapshot_rank{rank}_pid7.json.gz").write_bytes(gzip.compress(json.dumps(trace | extra).encode(), 1))


@pytest.fixture
def recording(tmp_path):
    return shutil.copytree(CASE, tmp_path / "run")


def test_a_recording_means_its_newest_snapshot_with_its_captures(recording, tmp_path):
    without = analyze(recording)
    add_snapshot(recording, 9)
    add_snapshot(recording, 10, step_times=[DECODE | {"phase": "mixed", "timed_steps": 2}, DECODE])
    assert analyze(recording).coverage.equals(without.coverage)
    shown = run("report", recording, "-o", tmp_path / "out", "--format", "csv").output
    assert "Snapshot 10 of run, the newest of 2" in shown
    assert "A decode step of 24 requests took 3.40 ms without the profiler (median of 10), and 9.40 ms with it" in shown
    older = run("report", recording / "snapshots" / "9", "-o", tmp_path / "out", "--format", "csv").output
    assert "Snapshot 9 of run, older than snapshot 10" in older and "without the profiler" not in older


def test_a_batch_has_every_rank_and_one_report_says_that_it_has_the_first(recording, tmp_path):
    add_snapshot(recording, 1, ranks=(2, 10))
    assert len(analyze_many(recording, tmp_path / "many")) == 2
    assert "Snapshot 1 of run" in run("report", recording, "-o", tmp_path / "out", "--format", "csv").output
    report = analyze(recording)
    assert list(report.timeline["rank"]) == [2]
    assert "one of its 2 processes" in report._repr_html_()


@pytest.mark.parametrize("facts", [{"version": 2}, {"step_times": "soon"}])
def test_facts_that_cannot_be_read_are_left_out_with_a_message(recording, facts):
    add_snapshot(recording, 1, **facts)
    assert "snapshot_unreadable" in set(analyze(recording).diagnostics.code)
