"""How the recorder gets into a program, and stays out of its way. None of this needs torch."""

import json
import shutil
import signal
import subprocess
import sys
import venv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.record.programs import clean_environment, command, command_line, read_events, record, write_files
from tracelens_graph.base.globs import Globs
from tracelens_graph.record.injected.tracelens_recorder import settings
from tracelens_graph.record.probing import INJECTED

LAUNCHERS = {"launchers.py": "def launch(n, scale=2): return n * scale"}
CALLS = "from launchers import launch\nfor n in range({}): launch(n)\n"
TARGET = ("--target", "launchers:launch")


def test_works_by_hand_in_a_python_without_this_package(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    shutil.copytree(INJECTED, tmp_path / "copy")
    program = "import importlib.util\nassert not importlib.util.find_spec('tracelens_graph')\n" + CALLS.format(3)
    write_files(tmp_path, {**LAUNCHERS, "program.py": program})
    variables = {"TRACELENS_RECORD_DIR": "out", "TRACELENS_TARGETS": "launchers:launch,absent:f"}
    environment = clean_environment(PYTHONPATH=tmp_path / "copy", **variables)
    subprocess.run([tmp_path / "bare/bin/python", "program.py"], cwd=tmp_path, env=environment, check=True)

    result = json.loads(command(tmp_path, "record", "-o", "out", "--summarize", "--json").stdout)
    assert result["launchers"]["launch"]["recorded_calls"] == 3
    assert [(miss["id"], miss["reason"]) for miss in result["missed"]] == [("absent:f", "not imported")]


def test_the_users_sitecustomize_runs_and_is_the_one_that_imports(tmp_path):
    files = {"site/sitecustomize.py": "print('mine')\nVALUE = 5"}
    run = record(tmp_path, "import sitecustomize\nprint(sitecustomize.VALUE)", files=files, PYTHONPATH="site")
    assert run.stdout == "mine\nmine\n5\n"  # once for `record` itself


def test_torch_is_imported_only_by_the_program_and_targets_never(tmp_path):
    files = {"site/torch.py": "print('torch')", "site/heavy.py": "print('heavy')", **LAUNCHERS}
    run = record(tmp_path, CALLS.format(1), *TARGET, "--target", "heavy:f", files=files, PYTHONPATH="site")
    assert (run.stdout, run.called()) == ("", ["launch"])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_worker_has_its_own_file_and_cap(tmp_path, method):
    program = f"""
        import multiprocessing
        from launchers import launch
        def work():
            for n in range(5): launch(n)
        if __name__ == "__main__":
            work()
            workers = [multiprocessing.get_context({method!r}).Process(target=work) for _ in range(2)]
            for worker in workers: worker.start()
            for worker in workers: worker.join()
    """
    run = record(tmp_path, program, *TARGET, "--max-records", 3, files=LAUNCHERS)
    assert [path.read_text().count('"event":"call"') for path in run.files("out/workloads/*")] == [3, 3, 3]
    launcher = run.document("target_kernel_tensor_shapes.json")["targets"]["launch"]
    assert (launcher["calls"], launcher["recorded_calls"]) == (15, 9)
    assert "3 processes reached --max-records 3" in run.stderr


def test_a_killed_process_keeps_its_records(tmp_path):
    run = record(tmp_path, CALLS.format(7) + "import os\nos.kill(os.getpid(), 9)", *TARGET, files=LAUNCHERS, status=137)
    launcher = run.document("target_kernel_tensor_shapes.json")["targets"]["launch"]
    assert (launcher["calls"], launcher["recorded_calls"]) == (None, 7)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_server_and_the_summary_is_still_written(tmp_path, number):
    waits = "import signal, sys, time\nsignal.signal(%d, lambda *_: sys.exit(3))\nprint(flush=True)\ntime.sleep(60)"
    write_files(tmp_path, {**LAUNCHERS, "program.py": CALLS.format(2) + waits % number})
    line = command_line("record", "-o", "out", *TARGET, "--", sys.executable, "program.py")
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == 3
    assert "2 calls of 1 launcher" in (tmp_path / "out/summary.md").read_text()


def test_a_reused_descriptor_gets_no_records(tmp_path):
    program = (
        CALLS.format(1) + "import os\nos.closerange(3, 64)\nfiles = [open(f'own{n}', 'w') for n in range(9)]\nlaunch(1)"
    )
    run = record(tmp_path, program, *TARGET, files=LAUNCHERS)
    assert [path.read_text() for path in run.files("own*")] == [""] * 9
    assert len(run.called()) == 2


def test_an_error_is_logged_once_and_the_program_goes_on(tmp_path):
    program = """
        import numbers
        from launchers import launch
        @numbers.Integral.register
        class Awkward:
            def __mul__(self, other): return "fine"
        print(*[launch(Awkward()) for _ in range(3)])
    """
    run = record(tmp_path, program, *TARGET, files=LAUNCHERS, errors=1)
    assert run.stdout == "fine fine fine\n"
    assert "Traceback" not in run.stderr


def test_a_folder_that_cannot_be_written_and_bad_variables_only_warn(tmp_path):
    write_files(tmp_path, {**LAUNCHERS, "program.py": CALLS.format(3) + "print('done')", "file": ""})
    variables = {"TRACELENS_RECORD_DIR": "file/out", "TRACELENS_TARGETS": TARGET[1], "TRACELENS_SAMPLE_RATE": "half"}
    environment = clean_environment(PYTHONPATH=INJECTED, **variables)
    done = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (0, "done\n", 2)


def test_debug_logs_each_decision_once_whatever_the_programs_logging(tmp_path):
    program = (
        "import logging\nlogging.basicConfig(level=0)\n" + CALLS.format(9) + "from launchers import other\nother()"
    )
    files = {"launchers.py": LAUNCHERS["launchers.py"] + "\ndef other(): pass"}
    options = (*TARGET, "--target", "launchers:other")
    run = record(tmp_path, program, *options, files=files, TRACELENS_DEBUG=1, TRACELENS_KERNEL_ALLOWLIST="x, lau*")
    assert run.stderr.count("launchers:launch: wrapped") == run.stderr.count("other: not in the allowlist") == 1
    assert run.called() == ["launch"] * 9


def test_sampling_spreads_over_a_period_and_leaves_activation_alone(tmp_path):
    program = "import random\nrandom.seed(1)\n" + CALLS.format(400) + "print(random.random())"
    run = record(tmp_path, program, *TARGET, "--sample-rate", 0.25, files=LAUNCHERS)
    sampled = [call["arguments"][0]["value"] for call in run.events("call")]
    assert 97 <= len(sampled) <= 103
    assert {n % 4 for n in sampled} == {0, 1, 2, 3}
    assert len(run.events("activated")) == len(run.events("called")) == 1
    assert run.stdout == "0.13436424411240122\n"


def test_uninstall_puts_everything_back(tmp_path):
    program = """
        import sys, math, launchers, tracelens_recorder
        from math import hypot
        launchers.launch(1), hypot(3, 4)
        tracelens_recorder.uninstall()
        assert launchers.launch(2) == 4 and launchers.launch.__code__.co_name == "launch"
        assert vars(launchers.launch) == {} and launchers.launch.__kwdefaults__ is None
        assert type(hypot) is type(math.hypot) is type(len)
        assert not [finder for finder in sys.meta_path if "tracelens" in type(finder).__module__]
    """
    assert record(tmp_path, program, *TARGET, "--target", "math:hypot", files=LAUNCHERS).called() == ["launch", "hypot"]


def test_an_earlier_recording_is_set_aside_and_other_files_stay(tmp_path):
    record(tmp_path, CALLS.format(2), *TARGET, files={**LAUNCHERS, "out/notes.txt": "mine"})
    run = record(tmp_path, CALLS.format(5), *TARGET)
    assert run.document("workload_ranges.json")["kernels"]["launch"]["calls"] == 5
    assert len(read_events(tmp_path / "out/.earlier/1", "call")) == 2
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_a_second_record_at_the_same_time_joins_the_first(tmp_path):
    inner = command_line("record", "-o", "out", *TARGET, "--", sys.executable, "-c", CALLS.format(3))
    run = record(tmp_path, CALLS.format(2) + f"import subprocess\nsubprocess.run({inner!r})", *TARGET, files=LAUNCHERS)
    assert run.document("workload_ranges.json")["kernels"]["launch"]["calls"] == 5


@given(st.text("ab_*?[]!, A-", max_size=12), st.lists(st.text("ab_[A-", max_size=4), max_size=2))
def test_the_allowlist_means_what_it_means_in_report(patterns, names):
    twin = settings.from_environment({"TRACELENS_RECORD_DIR": "out", "TRACELENS_KERNEL_ALLOWLIST": patterns})
    assert twin.allows(*names) == Globs(patterns).match(*names)


def test_settings_survive_the_environment():
    chosen = settings.Settings("/o", ("a:b", "c"), ("/r", "/s"), ("*k",), True, ("p",), 0.0, 0, 5, 2, False, True)
    assert settings.from_environment(settings.to_environment(chosen)) == chosen
