import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest

from tests.batch.commands import column, finish, gemm_traces, start, text_of, wait_for, with_faults
from tracelens_graph.batch.running import Failure, run_all

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


def test_a_killed_worker_and_a_broken_trace_fail_their_own_rows(tmp_path):
    paths = gemm_traces(tmp_path, "a", "fatal", "broken", "b")
    paths[2].write_text("<html>")
    process = start("report", *paths, "-o", tmp_path / "out", "--jobs", 2, env=with_faults(tmp_path))
    assert finish(process) == (1, "")
    summary = tmp_path / "out/summary.csv"
    assert column(summary, "gpu_time_us") == ["10.0", "", "", "40.0"]
    assert "killed by signal 9" in column(summary, "error")[1]


def test_no_worker_or_helper_imports_from_the_working_directory(tmp_path):
    (tmp_path / "random.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    program = (
        "import sys; del sys.path[0]; import os; from tracelens_graph.base.workers import copies_apart, worker_pool\n"
        "with worker_pool(1) as pool, copies_apart(os.path.abspath, 1) as submit:\n"
        "    print(pool.submit(os.getcwd).result(), submit(os.curdir).result())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == [str(tmp_path)] * 2 and not (tmp_path / "ran").exists()


def test_calls_that_kill_their_workers_cost_no_other():
    calls = [partial(os._exit, 3) if number in (1, 4) else partial(abs, -number) for number in range(7)]
    results = [result.message if isinstance(result, Failure) else result for result in run_all(calls, 2, False)]
    assert results == [0, "its worker ended with status 3", 2, 3, "its worker ended with status 3", 5, 6]


def test_a_killed_command_leaves_no_worker(tmp_path):
    paths = gemm_traces(tmp_path, "slow", "a")
    process = start("report", *paths, "-o", tmp_path / "out", "--jobs", 1, env=with_faults(tmp_path))
    wait_for(lambda: text_of(tmp_path / "slow.json.pid"))
    process.kill()
    assert finish(process)[0] == -9  # this waits for all that hold the command's output, its worker too


def test_the_calls_that_a_broken_executor_took_with_it_run_again():
    calls = [partial(os._exit, 3), partial(abs, -1), partial(abs, -2)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        failure, *others = run_all(calls, executor, False)
    assert (failure.message, others) == ("its worker ended with status 3", [1, 2])


@pytest.mark.parametrize("jobs", [[], ["--jobs", 1]])
def test_ctrl_c_ends_with_one_line_and_no_worker(tmp_path, jobs):
    paths = gemm_traces(tmp_path, "a", "slow", "b")
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    process = start("report", *paths, "-o", tmp_path / "out", *jobs, env=with_faults(tmp_path), preexec_fn=heeding)
    reader = int(wait_for(lambda: text_of(tmp_path / "slow.json.pid")))
    process.send_signal(signal.SIGINT)
    assert finish(process) == (130, "tracelens-graph: interrupted\n")
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["a"]
    with pytest.raises(ProcessLookupError):
        os.kill(reader, 0)


def test_a_full_disk_under_a_worker_ends_with_one_line(tmp_path):
    import resource

    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (200, 200))
    paths, env = gemm_traces(tmp_path, "a", "b"), {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    status, errors = finish(start("report", *paths, "-o", tmp_path / "out", "--jobs", 1, preexec_fn=limit, env=env))
    assert (status, errors.count("\n")) == (2, 1) and errors.endswith(".csv: File too large\n")
    assert "partial" not in errors and not list((tmp_path / "out").glob("[!.]*"))
