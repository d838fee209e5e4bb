"""Captures, marks and profiles of replays, with real torch and a CUDAGraph that runs on the CPU."""

import re
import textwrap

import pytest

from tests.record.programs import CPU_GRAPHS, record
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.reader import read_trace

pytestmark = pytest.mark.torch


def record_graphs(folder, program, *options, **more):
    files = {"cpu_graphs.py": CPU_GRAPHS, "kernels.py": "def scale(x): return x * 2"}
    head = "import torch\nfrom cpu_graphs import base, capture\nfrom kernels import scale\n"
    return record(folder, head + textwrap.dedent(program), "--target", "kernels:scale", *options, files=files, **more)


def marks(run, pattern):
    return [event["name"] for event in run.trace(pattern, "user_annotation") if "tracelens_graph#" in event["name"]]


def test_each_capture_has_a_file_and_each_replay_its_mark(tmp_path):
    program = """
        small, large = capture(lambda: scale(torch.ones(2))), capture(lambda: scale(torch.ones(9)))
        for graph in (small, small, large, small, large, large, large): graph.replay()
    """
    run = record_graphs(tmp_path, program, "--skip-replays", 1, "--profile-replays", 4, "--sample-rate", 0, RANK=3)
    files = [f"out/capture/graph_{number}_rank3_pid*.json.gz" for number in (0, 1)]
    assert [run.op_dims(file) for file in files] == [[("scale", [[2]])], [("scale", [[9]])]]
    (small,), (large,) = (marks(run, file) for file in files)
    assert re.fullmatch(r"tracelens_graph#[\w-]+", small) and small != large
    assert marks(run, "out/replay_rank3_pid*.json.gz") == [small, large, small, large]
    assert any("kernels.py" in frame["name"] for frame in run.trace(files[0], "python_function"))
    assert len(run.files("out/capture/*")) == 2


def test_the_programs_profiler_comes_first_even_in_its_warm_up(tmp_path):
    program = """
        early = capture(lambda: scale(torch.ones(1)))
        early.replay()
        schedule = torch.profiler.schedule(wait=0, warmup=1, active=1, repeat=1)
        save = lambda profile: profile.export_chrome_trace("trace.json")
        with torch.profiler.profile(record_shapes=True, schedule=schedule, on_trace_ready=save) as profile:
            capture(lambda: scale(torch.ones(2)))
            profile.step()
            capture(lambda: scale(torch.ones(3))).replay()
            early.replay()
    """
    run = record_graphs(tmp_path, program, "--profile-replays", 50, "--no-stacks")
    captured, replayed, early = marks(run, "trace.json")
    assert captured == replayed
    assert marks(run, "out/capture/*") == marks(run, "out/replay_pid*") == [early]
    assert run.op_dims() == [("scale", [[3]])]
    assert run.trace("out/capture/*", "python_function") == []
    assert "own profiler took 2 captures" in run.stderr
    assert "only 1 of the 50 replays" in run.stderr


def test_replays_are_profiled_anew_after_a_capture_and_saved_at_exit_from_any_thread(tmp_path):
    program = """
        import threading
        def serve():
            capture(lambda: None).replay()
            last = capture(lambda: None)
            last.replay(), last.replay()
        threading.Thread(target=serve).start()
    """
    run = record_graphs(tmp_path, program, "--profile-replays", 9)
    assert marks(run, "out/replay_pid*") == marks(run, "out/capture/graph_1_*") * 2


def test_where_torch_profiles_only_one_thread_the_profile_ends_with_it(tmp_path):
    program = """
        import threading
        config = torch._C._profiler._ExperimentalConfig
        torch._C._profiler._ExperimentalConfig = lambda: config()
        graph = capture(lambda: None)
        thread = threading.Thread(target=lambda: (graph.replay(), graph.replay()))
        thread.start(), thread.join()
    """
    run = record_graphs(tmp_path, program, "--profile-replays", 9)
    assert marks(run, "out/replay_pid*") == marks(run, "out/capture/*") * 2


def test_a_failed_capture_leaves_no_file_and_no_profiler_running(tmp_path):
    program = """
        def refuse(*args, **kwargs): raise RuntimeError("refused")
        for step in ("capture_begin", "capture_end"):
            works = getattr(base, step)
            setattr(base, step, refuse)
            try: capture(lambda: None)
            except RuntimeError as error: print(error, torch.autograd._profiler_enabled())
            setattr(base, step, works)
        capture(lambda: scale(torch.ones(4)))
    """
    run = record_graphs(tmp_path, program)
    assert run.stdout == "refused False\n" * 2
    assert run.op_dims("out/capture/*") == [("scale", [[4]])]


def test_a_capture_that_cannot_be_saved_does_not_stop_the_program(tmp_path):
    program = """
        import os
        os.rmdir("out/capture"), open("out/capture", "w")
        capture(lambda: None), capture(lambda: None)
        print(torch.autograd._profiler_enabled())
    """
    run = record_graphs(tmp_path, program, errors=1)
    assert run.stdout == "False\n"
    assert "2 captures could not be profiled" in run.stderr


def test_eager_ops_keep_their_shapes_in_the_recorders_own_profile(tmp_path):
    program = """
        graph = capture(lambda: None)
        graph.replay()
        scale(torch.ones(3, 5))
        with torch._C._profiler._RecordFunctionFast("triton_poi_fused_0", (torch.ones(7), object(), 7), {}): pass
        graph.replay()
    """
    (path,) = record_graphs(tmp_path, program, "--profile-replays", 2).files("out/replay*.json.gz")
    trace = read_trace(path, Diagnostics())
    ops = {op.name: op for op in (trace.op_pool[number] for number in trace.ops.op)}
    assert (ops["scale"].args[0].dims, ops["scale"].attribute("argument_names")) == ((3, 5), "x")
    assert [(arg.dims, arg.text) for arg in ops["triton_poi_fused_0"].args] == [((7,), ""), ((), ""), ((), "7")]
