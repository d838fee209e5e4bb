import errno
import subprocess
import sys

import pytest

from tests.builders import kernel, write_trace
from tests.cases import case_folder
from tests.cli.running import run
from tracelens_graph.render import csv_files


def test_the_demo_fits_one_screen(tmp_path):
    result = run("demo", "-o", tmp_path)
    lines = result.output.splitlines()
    assert result.exit_code == 0 and (tmp_path / "moe_unfused_ops.csv").exists()
    assert len(lines) <= 40 and max(map(len, lines)) <= 120
    assert "H200" in lines[0] and "Fix first" in result.output


def test_without_a_capture_the_summary_says_what_would_explain_the_rest(tmp_path):
    result = run("report", case_folder("serving"), "-o", tmp_path, "--no-capture")
    assert result.exit_code == 0
    assert "--capture" in result.output and "--model-config" in result.output


def test_the_command_imports_no_torch_and_no_extra(tmp_path):
    line = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "tracelens_graph",
        "report",
        case_folder("serving"),
        "-o",
        tmp_path,
    ]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {entry.rpartition("|")[2].strip() for entry in result.stderr.splitlines()}
    assert "pandas" in imported and not imported & {"torch", "plotly", "jinja2", "dask"}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--capture", "no-such-capture"], "no-such-capture"),
        (["--device", "Z9"], "Z9"),
        (["--rules", "no-such-rules.toml"], "no-such-rules.toml"),
        (["--sources", "no-such-folder"], "no-such-folder"),
        (["--model-config", "no-such-config.json"], "no-such-config.json"),
        (["--format", "csv,pdf"], "pdf"),
        (["--context-length", "-5"], "context_length"),
        (["--phase", "warmup"], "warmup"),
    ],
)
def test_a_bad_option_gets_one_line(tmp_path, options, named):
    result = run("report", case_folder("serving"), "-o", tmp_path / "out", *options)
    assert (result.exit_code, len(result.output.splitlines())) == (2, 1)
    assert named in result.output and not (tmp_path / "out").exists()


@pytest.mark.parametrize("content", [None, "<html>"])
def test_a_missing_or_foreign_file_gets_one_line(tmp_path, content):
    if content:
        (tmp_path / "t.json").write_text(content)
    result = run("report", tmp_path / "t.json", "-o", tmp_path / "out")
    assert (result.exit_code, len(result.output.splitlines())) == (2, 1)
    assert "t.json" in result.output


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 2, ".csv: No space left"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_full_disk_and_ctrl_c_end_with_one_line(tmp_path, monkeypatch, error, status, message):
    def fail(*_):
        raise error

    monkeypatch.setattr(csv_files, "islice", fail)  # called while a file is open
    result = run("report", case_folder("serving"), "-o", tmp_path)
    assert (result.exit_code, len(result.output.splitlines())) == (status, 1)
    assert message in result.output and not list(tmp_path.iterdir())


def test_names_stay_text_in_the_terminal(tmp_path):
    trace = write_trace(tmp_path / "t.json", [kernel("[red]\x1b]0;title\x07:smile:", 1, 0, 5)])
    result = run("report", trace, "-o", tmp_path / "out")
    assert result.exit_code == 0 and "smile" in result.output
    assert "\x1b" not in result.output and "\x07" not in result.output


def test_a_trace_with_no_gpu_events_is_explained(tmp_path):
    result = run("report", write_trace(tmp_path / "t.json", []), "-o", tmp_path / "out", "--events")
    assert result.exit_code == 0 and "no_gpu_events" in result.output
