"""A second run into the same folder."""

import errno
import json

import pytest

from tests.batch.commands import column, contents, gemm_traces
from tests.batch.jobs import events_of, run_job, write_ranks
from tests.builders import write_trace
from tests.cli.running import run
from tests.reports import quietly, relu
from tracelens_graph.render import csv_files

LISTING = ".tracelens-graph-files.json"
COMMANDS = {
    "one": lambda folder: ["report", *gemm_traces(folder, "a"), "--format", "csv,md", "--events"],
    "another": lambda folder: ["report", write_trace(folder / "r.json", relu(8, 1, 10, 5))],
    "job": lambda folder: ["report", *write_ranks(folder, map(events_of, run_job([[10, 50]])))],
    "batch": lambda folder: ["report", *gemm_traces(folder, "trace0", "b")],
    "compare": lambda folder: ["compare", *gemm_traces(folder, "a", "b")],
}


@pytest.mark.parametrize("second", ["another", "batch", "job", "compare"])
def test_the_folder_ends_as_a_fresh_one_would_with_the_users_files(tmp_path, second):
    out, own = tmp_path / "out", {"notes.txt": b"mine", "conv_ops.csv": b"mine", "trace1/notes.txt": b"mine"}
    assert run(*COMMANDS["one"](tmp_path), "-o", out).exit_code == 0
    (out / "trace1").mkdir(exist_ok=True)
    for name, content in own.items():
        (out / name).write_bytes(content)
    command = COMMANDS[second](tmp_path)
    assert run(*command, "-o", out).exit_code == run(*command, "-o", tmp_path / "fresh").exit_code == 0
    assert contents(out) == contents(tmp_path / "fresh") | own


def test_another_format_of_the_same_report_is_not_stale(tmp_path):
    (one, other), out = gemm_traces(tmp_path, "a", "b"), tmp_path / "out"
    run("report", one, "-o", out)
    run("report", one, "-o", out, "--format", "md")
    assert (out / "ops.csv").exists() and (out / "report.md").exists()
    run("report", other, "-o", out, "--format", "json")
    assert set(contents(out)) == {LISTING, "report.json"}


def test_an_edited_file_stays(tmp_path):
    (one, other), out = gemm_traces(tmp_path, "a", "b"), tmp_path / "out"
    run("report", one, "-o", out, "--format", "md")
    (out / "report.md").write_text("my remarks")
    run("report", other, "-o", out)
    assert (out / "report.md").read_text() == "my remarks"


def test_an_input_that_an_earlier_run_wrote_stays(tmp_path):
    run("report", *gemm_traces(tmp_path, "a"), "-o", tmp_path / "out", "--format", "perfetto")
    [exported] = (tmp_path / "out").glob("[!.]*")
    assert run("report", exported, "-o", tmp_path / "out", "--device", "T4").exit_code == 0 and exported.exists()


def test_a_category_file_written_from_python_goes_too(tmp_path):
    quietly(*gemm_traces(tmp_path, "a")).write(tmp_path / "out")
    run(*COMMANDS["another"](tmp_path), "-o", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").glob("*_ops.csv")] == ["elementwise_ops.csv"]


def test_a_trace_that_fails_now_keeps_its_old_report_but_the_summary_does_not_point_there(tmp_path):
    paths, out = gemm_traces(tmp_path, "a", "b"), tmp_path / "out"
    run("report", *paths, "-o", out)
    paths[1].write_text("<html>")
    assert run("report", *paths, "-o", out).exit_code == 1
    assert column(out / "summary.csv", "status") == ["ok", "failed"]
    assert column(out / "summary.csv", "folder") == ["a", ""] and (out / "b/ops.csv").exists()


def test_the_reports_of_other_traces_stay_and_their_job_s_tables_go(tmp_path):
    out = tmp_path / "out"
    run(*COMMANDS["job"](tmp_path), "-o", out)
    earlier = set(contents(out))
    assert run("report", *gemm_traces(tmp_path, "a", "b"), "-o", out).exit_code == 0
    assert earlier - set(contents(out)) == {"ranks.csv", "collectives.csv"}


@pytest.mark.parametrize("name", ["one", "compare"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_run_that_fails_while_writing_changes_nothing(tmp_path, monkeypatch, name, error):
    def replacing(path, real=csv_files.replacing):
        if path.name == "gemm_ops.csv" and "before" not in path.parts:
            raise error
        return real(path)

    command = [*COMMANDS[name](tmp_path), "-o", tmp_path / "out"]
    run(*command)
    earlier = contents(tmp_path / "out")
    monkeypatch.setattr(csv_files, "replacing", replacing)
    result = run(*command, "--device", "T4")
    [line] = result.output.splitlines()
    assert line.endswith("No space left on device" if result.exit_code == 2 else "interrupted")
    assert contents(tmp_path / "out") == earlier


def test_a_listing_reaches_nothing_outside_its_folder(tmp_path):
    paths, out = gemm_traces(tmp_path, "a", "b"), tmp_path / "out"
    run("report", paths[0], "-o", tmp_path / "other")
    earlier, listed = contents(tmp_path / "other"), json.loads((tmp_path / "other" / LISTING).read_text())
    out.mkdir()
    files = {f"../other/{name}": checksum for name, checksum in listed["files"].items()}
    (out / LISTING).write_text(json.dumps(listed | {"files": files}))
    assert run("report", *paths, "-o", out).exit_code == 0 and contents(tmp_path / "other") == earlier
