import sys

import pytest

from tests.batch.commands import column, gemm_traces
from tests.batch.jobs import events_of, run_job, write_ranks
from tests.builders import write_trace
from tests.cli.running import run
from tracelens_graph.cli import demo

# Rank 0 waits 200 us and then 300 us for rank 1.
KERNELS = run_job([[100, 300], [400, 700]])


def merged(folder):
    events = [
        event | {"pid": f"[TP{rank:02}] {event['pid']}"} for rank, own in enumerate(KERNELS) for event in events_of(own)
    ]
    write_trace(folder / "merged.json", events)


@pytest.mark.parametrize("write", [merged, lambda folder: write_ranks(folder, map(events_of, KERNELS))])
def test_the_ranks_of_a_job_name_their_straggler(tmp_path, write):
    write(tmp_path / "run")
    result = run("report", tmp_path / "run", "-o", tmp_path / "out")
    assert result.exit_code == 0 and "the straggler is rank 1, last in 2" in result.output
    assert column(tmp_path / "out/ranks.csv", "wait_us") == ["500.0", "0.0"]
    assert column(tmp_path / "out/collectives.csv", "wait_us") == ["200.0", "300.0"]


def test_a_failed_rank_is_missed_in_the_job(tmp_path):
    paths = write_ranks(tmp_path, map(events_of, run_job([[100, 300, 900], [400, 700, 900]])))
    paths[2].write_text("")
    result = run("report", *paths, "-o", tmp_path / "out")
    output = " ".join(result.output.split())  # a long path wraps the line
    assert result.exit_code == 1 and "it is empty" in output and "Only 2 of 3 ranks" in output


def test_a_large_batch_fits_one_screen_and_its_names_stay_text(tmp_path):
    paths = gemm_traces(tmp_path, *"abcdefghij") + [tmp_path / f"[red]\x1b[2J{n}" for n in range(30)]
    result = run("report", *paths, "-o", tmp_path / "out")
    assert result.output.startswith("40 traces: 10 analysed, 30 failed\n")
    assert len(result.output.splitlines()) <= 30 and "\x1b" not in result.output and "[red]" in result.output


def test_a_missing_extra_gets_its_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = run("report", *gemm_traces(tmp_path, "a", "b"), "-o", tmp_path / "out", "--scheduler", "unused")
    assert (result.exit_code, len(result.output.splitlines())) == (2, 1)
    assert 'pip install ".[cluster]"' in result.output


def test_the_demo_works_without_the_html_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    result = run("demo", "-o", tmp_path)
    assert result.exit_code == 0 and 'pip install ".[html]"' in result.output
    assert (tmp_path / "ops.csv").exists() and not (tmp_path / "report.html").exists()


@pytest.mark.parametrize("options", [["--jobs", 0], ["--jobs", 2, "--scheduler", "unused"]])
def test_wrong_usage(tmp_path, options):
    result = run("report", *gemm_traces(tmp_path, "a", "b"), "-o", tmp_path / "out", *options)
    assert result.exit_code == 2 and "--jobs" in result.output


@pytest.mark.parametrize("names", ["a", "ab"])
def test_an_output_that_is_a_file_gets_one_line(tmp_path, names):
    (tmp_path / "out").write_text("mine")
    result = run("report", *gemm_traces(tmp_path, *names), "-o", tmp_path / "out")
    assert (result.exit_code, result.output) == (2, f"tracelens-graph: {tmp_path / 'out'}: Not a directory\n")
    assert (tmp_path / "out").read_text() == "mine"


def test_merged_ranks_get_a_summary_page_that_links_to_their_one_report(tmp_path):
    merged(tmp_path / "run")
    run("report", tmp_path / "run", "-o", tmp_path / "out", "--format", "html")
    page = (tmp_path / "out/summary.html").read_text(encoding="utf-8")
    assert '<a href="report.html">Rank 1, straggler</a>' in page and (tmp_path / "out/report.html").is_file()


def test_the_summary_page_is_written_though_every_trace_fails(tmp_path):
    result = run("report", tmp_path / "a.json", tmp_path / "b.json", "-o", tmp_path / "out", "--format", "html,xlsx")
    assert result.exit_code == 1 and (tmp_path / "out/summary.xlsx").is_file()
    assert (tmp_path / "out/summary.html").read_text(encoding="utf-8").count("No such file") == 2
