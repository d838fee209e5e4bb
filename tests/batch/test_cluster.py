"""A real Dask cluster on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import pytest

from tests.batch.commands import column, contents, finish, gemm_traces, start, text_of, wait_for, with_faults
from tests.cli.running import run

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_command(folder, *arguments):
    env = with_faults(folder) | {
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"
    }  # else each death repeats 4 times
    with (folder / f"{arguments[0]}.log").open("w") as log:
        line = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        process = subprocess.Popen(line, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def scheduler_in(folder):
    with dask_command(folder, "scheduler", "--port", "0", "--scheduler-file", "scheduler.json") as process:
        wait_for(lambda: text_of(folder / "scheduler.json").endswith("}"))
        yield process, json.loads(text_of(folder / "scheduler.json"))["address"]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        _, address = stack.enter_context(scheduler_in(folder))
        stack.enter_context(
            dask_command(folder, "worker", address, "--nthreads", "2", "--local-directory", str(folder))
        )
        yield address


def test_the_cluster_writes_the_same_files_from_another_working_directory(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpu.toml").write_text(
        'version = 1\nname = "Own"\nbandwidth_gb_per_s = 1000\n[peak_tflops]\nbf16 = 100'
    )
    names = [path.name for path in gemm_traces(tmp_path, "a", "b")]
    for number, command in enumerate((["report", *names], ["report", names[0]], ["compare", *names])):
        assert run(*command, "--device", "gpu.toml", "-o", f"here{number}").exit_code == 0
        assert run(*command, "--device", "gpu.toml", "-o", f"there{number}", "--scheduler", address).exit_code == 0
        assert contents(tmp_path / f"here{number}") == contents(tmp_path / f"there{number}")
    assert column(tmp_path / "there0/summary.csv", "gpu") == ["Own", "Own"]


def test_a_plugin_reaches_the_cluster_and_stays_out_of_the_next_batch(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def register(plugin):\n    plugin.add_category('Mine', kernels='nvjet')")
    command = ("report", *gemm_traces(tmp_path, "a", "b"), "-o", "out", "--scheduler", address)
    for flags, category in ((("--plugin", "mine.py"), "Mine"), ((), "GEMM")):
        assert run(*command, *flags).exit_code == 0
        assert column(tmp_path / "out/summary.csv", "top_category") == [category] * 2
        assert [path.name for path in tmp_path.glob("out/a/*_ops.csv")] == [f"{category.lower()}_ops.csv"]


def test_a_killed_worker_and_a_broken_trace_fail_their_own_rows(address, tmp_path):
    paths = gemm_traces(tmp_path, "a", "fatal", "broken", "b")
    paths[2].write_text("<html>")
    assert run("report", *paths, "-o", tmp_path / "out", "--scheduler", address).exit_code == 1
    assert column(tmp_path / "out/summary.csv", "gpu_time_us") == ["10.0", "", "", "40.0"]
    assert "died" in column(tmp_path / "out/summary.csv", "error")[1]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_client_serves_as_executor_and_keeps_no_old_result(address, tmp_path):
    from tracelens_graph import analyze_many

    with distributed.Client(address, set_as_default=False) as client:
        for names, times in (("ab", [10, 20]), ("ba", [20, 10])):
            paths = sorted(gemm_traces(tmp_path, *names))
            assert analyze_many(paths, tmp_path / "out", client).gpu_time_us.tolist() == times


def test_ctrl_c_ends_with_one_line(address, tmp_path):
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    paths = gemm_traces(tmp_path, "a", "slow")
    process = start("report", *paths, "-o", tmp_path / "out", "--scheduler", address, preexec_fn=heeding)
    wait_for(lambda: text_of(tmp_path / "slow.json.pid"))
    process.send_signal(signal.SIGINT)
    status, errors = finish(process)
    (tmp_path / "slow.json.go").touch()
    assert status == 130 and errors.endswith("tracelens-graph: interrupted\n") and "Traceback" not in errors


def test_a_scheduler_that_dies_ends_the_batch(tmp_path):
    with scheduler_in(tmp_path) as (scheduler, address):
        process = start("report", *gemm_traces(tmp_path, "a", "b"), "-o", tmp_path / "out", "--scheduler", address)
        wait_for((tmp_path / "out").exists)
        scheduler.kill()
        status, errors = finish(process)
    assert (status, errors.splitlines()) == (1, [f"Waiting for a worker; start one with: dask worker {address}"])
    assert column(tmp_path / "out/summary.csv", "status") == ["failed", "failed"]


def test_an_address_with_no_scheduler_gets_one_line(tmp_path):
    import dask

    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        result = run("report", *gemm_traces(tmp_path, "a", "b"), "-o", tmp_path / "out", "--scheduler", address)
    assert (result.exit_code, len(result.output.splitlines())) == (2, 1) and address in result.output
    assert not (tmp_path / "out").exists()
