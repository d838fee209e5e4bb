import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.batch.commands import column, contents, gemm_traces
from tests.builders import MI300X, op, write_trace
from tests.cases import case_folder
from tests.reports import GEMM, RELU, mm, relu, rocm_capture, rocm_replay
from tracelens_graph import TraceError, analyze_many
from tracelens_graph.batch import many
from tracelens_graph.batch.names import folder_names
from tracelens_graph.render import csv_files

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_the_summary_has_a_row_for_each_trace(tmp_path):
    good = write_trace(tmp_path / "good.pt.trace.json", mm(8, 8, 8, 1, 10, 60) + relu(8, 2, 90, 20))
    host_only = write_trace(tmp_path / "host.json", [op("aten::mm", 0, 5)])
    (tmp_path / "page.json").write_text("<html>")
    paths = [good, tmp_path / "page.json", tmp_path / "missing.json", host_only, good]
    summary = analyze_many(paths, tmp_path / "out")
    assert summary.status.tolist() == column(tmp_path / "out/summary.csv", "status") == ["ok", "failed", "failed", "ok"]
    first = summary.iloc[0]
    assert (first.folder, first.gpu_events, first.gpu_time_us, first.span_us) == ("good", 2, 80, 100)
    assert (first.idle_percent, first.top_category) == (20, "GEMM")
    assert "HTML" in summary.error[1] and "No such file" in summary.error[2] and summary.gpu_time_us[1:3].isna().all()
    assert "no_gpu_events" in summary.diagnostics[3]
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == ["good", "host", "summary.csv"]


def test_a_fault_of_the_program_fails_one_row(tmp_path, monkeypatch):
    def describe(tables, real=many.describe):
        return {}["oops"] if tables.analysis.trace.path.stem == "a" else real(tables)

    monkeypatch.setattr(many, "describe", describe)
    summary = analyze_many(gemm_traces(tmp_path, "a", "b"), tmp_path / "out")
    assert summary.status.tolist() == ["failed", "ok"] and summary.error[0] == "unexpected KeyError: 'oops'"
    assert not (tmp_path / "out/a").exists()


def test_an_executor_changes_nothing_and_an_iterator_serves_every_trace(tmp_path):
    paths = gemm_traces(tmp_path, "a", "b", "c")
    analyze_many(paths, tmp_path / "here", kernels=["nvjet*"])
    with ThreadPoolExecutor(2) as executor:
        analyze_many(iter(paths), tmp_path / "there", executor, kernels=iter(["nvjet*"]))
    assert contents(tmp_path / "here") == contents(tmp_path / "there")
    assert column(tmp_path / "there/summary.csv", "gpu_time_us") == ["10.0", "20.0", "30.0"]


def test_a_folder_means_its_traces_without_its_capture(tmp_path):
    shutil.copytree(case_folder("serving"), tmp_path / "run")
    (tmp_path / "run/config.json").write_text('{"hidden_size": 8}')
    with pytest.warns(UserWarning, match="1 of 1 reports rest on assumptions"):
        assert analyze_many(tmp_path / "run", tmp_path / "out").folder.tolist() == ["replay"]


@pytest.mark.parametrize("wrong", [{"device": "Z9"}, {"formats": "pdf"}, {"capture": "nowhere"}, {"phase": "warm"}])
def test_a_wrong_option_stops_all_before_any_work(tmp_path, wrong):
    with pytest.raises(TraceError, match=next(iter(wrong.values()))):
        analyze_many(gemm_traces(tmp_path, "a", "b"), tmp_path / "out", **wrong)
    assert not (tmp_path / "out").exists()


def test_a_full_disk_stops_the_batch_at_once(tmp_path, monkeypatch):
    attempts = []

    def cells(table, *_):
        attempts.append(table)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(csv_files, "islice", cells)  # called while a file is open
    with pytest.raises(OSError, match="No space") as caught:
        analyze_many(gemm_traces(tmp_path, "a", "b"), tmp_path / "out")
    assert len(attempts) == 1 and Path(caught.value.filename).parent == tmp_path / "out/a"


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("name", ["graph_rank_{}.json", "graph{}.json"])
def test_each_rank_gets_its_own_capture(tmp_path, explicit, name):
    captures = tmp_path / ("elsewhere" if explicit else "run/capture")
    for rank in (0, 1, 2):
        keys = {"distributedInfo": {"rank": rank, "world_size": 3}}
        write_trace(tmp_path / f"run/t{rank}.json", rocm_replay(1, 10, [(GEMM, 5), (RELU, 2)]), MI300X, **keys)
        launches = [("aten::mm", [[8, 64], [64, 100 + rank]], GEMM), ("aten::relu", [[8, 100 + rank]], RELU)]
        if rank < 2:
            write_trace(captures / name.format(rank), rocm_capture(8, launches), MI300X, **keys)
    analyze_many(tmp_path / "run", tmp_path / "out", capture=captures if explicit else None)
    shapes = [column(tmp_path / f"out/t{rank}/gemm_ops.csv", "input_dims") for rank in (0, 1, 2)]
    assert shapes == [["[[8, 64], [64, 100]]"], ["[[8, 64], [64, 101]]"], [""]]


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["x/rank0.pt.trace.json.gz", "x/rank1.zip"], ["rank0", "rank1"]),
        (["x/old/t.json", "x/new/t.json", "x/u.json"], ["old_t", "new_t", "u"]),
        (["summary.csv.json", "...json", "a b$.json"], ["summary_csv", "__", "a_b_"]),
    ],
)
def test_folder_names(paths, names):
    assert folder_names(list(map(Path, paths))) == names


def test_names_that_a_file_system_could_confuse_stay_apart():
    names = folder_names(list(map(Path, ["t.json", "t.json.gz", "T.json", "a/b/t.json", "b/a/t.json", "é" * 300])))
    assert len({name.casefold() for name in names}) == 6 and max(len(name.encode()) for name in names) < 255
