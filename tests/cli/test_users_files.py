"""An output folder that holds files of the user's, or cannot be written."""

from pathlib import Path

import pytest

from tests.batch.commands import contents, gemm_traces
from tests.cli.running import run
from tests.reports import quietly
from tracelens_graph import TraceError, compare
from tracelens_graph.base import ownership
from tracelens_graph.pipeline import Pipeline

LISTING = ".tracelens-graph-files.json"


@pytest.fixture
def no_analysis(monkeypatch):
    monkeypatch.setattr(Pipeline, "run", lambda *_, **__: pytest.fail("the analysis began"))


def write(folder, files):
    with ownership.writing(folder) as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(text)


@pytest.mark.parametrize(
    ("command", "traces", "name"),
    [
        ("report", "a", "steps.csv"),
        ("report", "a", "report.md"),
        ("report", "ab", "summary.csv"),
        ("compare", "ab", "ops.csv"),
        ("compare", "ab", "before/steps.csv"),
    ],
)
def test_a_users_file_is_found_before_the_analysis(tmp_path, no_analysis, command, traces, name):
    own = tmp_path / "out" / name
    own.parent.mkdir(parents=True)
    own.write_text("# mine\n")
    result = run(command, *gemm_traces(tmp_path, *traces), "-o", tmp_path / "out", "--format", "csv,md")
    assert result.exit_code == 2 and f"{own}: not written by tracelens-graph" in result.output
    assert contents(tmp_path / "out") == {name: b"# mine\n"}


@pytest.mark.parametrize(("command", "traces"), [("report", "a"), ("report", "ab"), ("compare", "ab")])
def test_an_unwritable_folder_is_found_before_the_analysis(tmp_path, no_analysis, command, traces):
    (tmp_path / "file").touch()
    result = run(command, *gemm_traces(tmp_path, *traces), "-o", tmp_path / "file/out")
    assert result.exit_code == 2 and "file/out: Not a directory" in result.output


@pytest.mark.parametrize("name", ["gemm_ops.csv", "report.md"])
def test_an_edited_file_is_not_replaced_and_nothing_moves(tmp_path, name):
    one, other = map(quietly, gemm_traces(tmp_path, "a", "b"))
    one.write(tmp_path / "out", formats="csv,md")
    with (tmp_path / "out" / name).open("a") as file:
        file.write("my remarks")
    earlier = contents(tmp_path / "out")
    with pytest.raises(TraceError, match=name):
        other.write(tmp_path / "out", formats="csv,md")
    assert contents(tmp_path / "out") == earlier


def test_a_comparison_from_python_keeps_a_users_file_and_replaces_its_own(tmp_path):
    change = compare(*map(quietly, gemm_traces(tmp_path, "a", "b")))
    assert change.write(tmp_path / "out") == change.write(tmp_path / "out")
    (tmp_path / "out/groups.csv").write_text("mine")
    with pytest.raises(TraceError, match="groups"):
        change.write(tmp_path / "out")


def test_a_folder_without_a_list_as_the_first_release_wrote_it_is_replaced(tmp_path):
    out, report = tmp_path / "out", quietly(*gemm_traces(tmp_path, "a"))
    out.mkdir()
    ops = '"op","category","kernel","input_dims","dtypes","shape_provenance","role"\n"aten::conv2d","Conv","k"\n'
    released = {
        "steps.csv": '"step","rank","phase","requests","tokens","padded_tokens","padding_percent"\n',
        "report.md": "# t.json: H200, 1,292 GPU events, 4 steps\n\n- GPU time 2.75 ms; idle 50% of 5.48 ms\n",
        "events.csv": '"kernel","category","start_us","duration_us","exclusive_us","rank"\n',
        **dict.fromkeys(("ops.csv", "conv_ops.csv", "saved_ops.csv"), ops),
    }
    for name, text in released.items():
        (out / name).write_text(text)
    for folder in (out, tmp_path / "fresh"):
        report.write(folder, formats="csv,md")
    assert contents(out) == contents(tmp_path / "fresh") | {"saved_ops.csv": ops.encode()}


def test_files_in_subfolders_are_replaced_and_removed(tmp_path):
    write(tmp_path, {"bench/a.py": "1", "bench/b.py": "1", "tuning/c.json": "1"})
    (tmp_path / "bench/mine.py").write_text("mine")
    write(tmp_path, {"bench/a.py": "2"})
    assert {path.name for path in tmp_path.rglob("*")} == {LISTING, "bench", "a.py", "mine.py"}
    assert (tmp_path / "bench/a.py").read_text() == "2"
    for name in ("bench/mine.py", "bench/mine.py/d.py"):
        with pytest.raises(TraceError, match=r"mine\.py"), ownership.writing(tmp_path) as staging:
            (staging / name).parent.mkdir(parents=True)
            (staging / name).touch()


def test_a_run_that_was_stopped_while_its_files_moved_does_not_block_the_next(tmp_path, monkeypatch):
    def replace(path, target, real=Path.replace):
        if target.name == "b":
            raise KeyboardInterrupt
        return real(path, target)

    write(tmp_path, {"a": "1", "b": "1"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        write(tmp_path, {"a": "2", "b": "2"})
    write(tmp_path, {"a": "3", "b": "3"})
    assert [(tmp_path / name).read_text() for name in "ab"] == ["3", "3"]
