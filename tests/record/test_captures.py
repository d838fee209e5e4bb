"""What a server's captures cost, and that no profile stops inside an op: real torch, with graphs on the CPU."""

import gzip
import json
import signal
import textwrap

import pytest

from tests.record.programs import CPU_GRAPHS, record

pytestmark = pytest.mark.torch

HEAD = """
import os, sys, torch
from cpu_graphs import base, capture
from kernels import scale

class Piecewise(torch.nn.Module):
    def forward(self, x, pieces=3):
        graphs = []
        for _ in range(pieces):
            graphs.append(capture(lambda: scale(x)))
            x.cos()
        return graphs

open_ops, library = [], torch.library.Library("test", "DEF")
def as_op(function):
    def body(x):
        open_ops.append(function)
        function(x)
        open_ops.pop()
    library.define(f"{function.__name__}(Tensor x) -> ()")
    library.impl(function.__name__, body, "CPU")
    return getattr(torch.ops.test, function.__name__)

disable = torch.autograd.profiler._disable_profiler
def disable_aloud():
    result = disable()
    print("stopped inside an op" if open_ops else "stopped")
    return result
torch.autograd.profiler._disable_profiler = disable_aloud
"""


def run_program(folder, program, *options, files=None, **more):
    files = {"cpu_graphs.py": CPU_GRAPHS, "kernels.py": "def scale(x): return x * 2", **(files or {})}
    return record(folder, HEAD + textwrap.dedent(program), "--target", "kernels:scale", *options, files=files, **more)


def names(run, pattern, category):
    return [event["name"] for event in run.trace(pattern, category)]


def holds(outer, inner):
    return outer["ts"] <= inner["ts"] and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]


def test_the_pieces_of_a_forward_pass_share_a_file_that_outlives_sigterm(tmp_path):
    program = """
        Piecewise()(torch.ones(8)), Piecewise()(torch.ones(4))
        os.kill(os.getpid(), 15)
    """
    run = run_program(tmp_path, program, "--no-stacks", status=128 + signal.SIGTERM)
    assert len(run.files("out/capture/*")) == 2
    for number, rows in enumerate([8, 4]):
        (path,) = run.files(file := f"out/capture/graph_{number}_*")
        pid, token = path.name.removesuffix(".json.gz").split("_pid")[1].split("_")
        assert names(run, file, "user_annotation") == [f"tracelens_graph#{pid}-{token}-{piece}" for piece in range(3)]
        assert run.op_dims(file) == [("scale", [[rows]])] * 3
        assert "aten::cos" not in names(run, file, "cpu_op")
        assert json.loads(gzip.decompress(path.read_bytes()))["tracelens_graph_capture"] == {"version": 2}
    assert "6 graph captures" in run.stderr


def test_a_graph_that_is_split_inside_an_op_keeps_the_op(tmp_path):
    program = """
        graphs = [torch.cuda.CUDAGraph() for _ in range(3)]
        @as_op
        def attention(x):
            graphs.pop().capture_end()
            graphs[-1].capture_begin()
            x.sin()
        graphs[-1].capture_begin()
        attention(torch.ones(5)), attention(torch.ones(6))
        graphs[-1].capture_end()
    """
    run = run_program(tmp_path, program)
    assert run.stdout == "stopped\n"
    ops, marks = run.ops("out/capture/*"), run.trace("out/capture/*", "user_annotation")
    assert [op["args"]["Input Dims"] for op in ops] == [[[5]], [[6]]]
    sines = [op for op in run.trace("out/capture/*", "cpu_op") if op["name"] == "aten::sin"]
    assert [[holds(outer, sine) for outer in (*ops, *marks)] for sine in sines] == [
        [True, False, False, True, False],
        [False, True, False, False, True],
    ]


def test_a_block_that_outlasts_a_capture_ends_before_the_profile(tmp_path):
    program = """
        first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        first.capture_begin()
        class Block(torch.profiler.record_function):
            def __exit__(self, *error): print("ended"), super().__exit__(*error)
        block = Block("block").__enter__()
        first.capture_end()
        second.capture_begin()
        block.__exit__(None, None, None)
        second.capture_end()
    """
    run = run_program(tmp_path, program, "--no-stacks")
    (block,) = [event for event in run.trace("out/capture/graph_0_*", "user_annotation") if event["name"] == "block"]
    assert block["args"].get("finished", True) and block["dur"] > 0
    assert run.stdout.split() == ["ended", "stopped", "ended", "stopped"]


def test_a_profile_of_replays_waits_for_the_open_op(tmp_path):
    program = """
        graph = capture(lambda: None)
        @as_op
        def layers(x): graph.replay(), graph.replay()
        for _ in range(4): layers(torch.ones(1))
    """
    run = run_program(tmp_path, program, "--profile-replays", 3)
    assert run.stdout == "stopped\n" * 2
    assert len([name for name in names(run, "out/**/replay*.json.gz", "user_annotation") if "graph#" in name]) == 4


def test_a_profiler_that_starts_inside_an_op_gets_the_running_profile(tmp_path):
    program = """
        profile = torch.profiler.profile(record_shapes=True)
        @as_op
        def start(x): profile.start()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        start(torch.ones(1))
        graph.capture_end()
        scale(torch.ones(7))
        profile.stop()
        profile.export_chrome_trace("trace.json")
        capture(lambda: scale(torch.ones(2)))
    """
    run = run_program(tmp_path, program, "--no-stacks")
    assert run.stdout == "stopped\n" * 2
    assert run.op_dims() == [("test::start", [[1]]), ("scale", [[7]])]
    assert run.op_dims("out/capture/*") == [("scale", [[2]])]


def test_a_pass_that_goes_on_gives_way_to_replays_and_to_the_programs_profiler(tmp_path):
    program = """
        class Endless(torch.nn.Module):
            def forward(self):
                capture(lambda: None).replay()
                print(len(os.listdir("out/capture")))
                capture(lambda: None)
                with torch.profiler.profile(record_shapes=True) as profile:
                    print(len(os.listdir("out/capture")))
                    scale(torch.ones(3))
                profile.export_chrome_trace("trace.json")
        Endless()()
    """
    run = run_program(tmp_path, program, "--no-stacks")
    assert run.stdout.split() == ["stopped", "1", "stopped", "2", "stopped"]
    assert run.op_dims() == [("scale", [[3]])]


def test_an_interrupt_while_a_pass_is_saved_reaches_the_program(tmp_path):
    program = """
        import time
        def interrupt(*_): raise KeyboardInterrupt
        torch.autograd.profiler.profile.export_chrome_trace = interrupt
        try:
            Piecewise()(torch.ones(1))
            for _ in range(3000): time.sleep(0.01)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_program(tmp_path, program).stdout == "stopped\ninterrupted\n"


SERVING = """
    import vllm
    scale(torch.ones(1))
    graph, *_ = Piecewise()(torch.ones(2), pieces=200)
    graph.replay()
    print(os.path.basename(scale.__code__.co_filename))
    scale(torch.ones(3))
    with torch.profiler.profile(record_shapes=True) as profile:
        scale(torch.ones(4))
    profile.export_chrome_trace("trace.json")
"""


def test_a_server_runs_its_own_launchers_between_profiles(tmp_path):
    run = run_program(tmp_path, SERVING, files={"vllm/__init__.py": ""})
    assert run.stdout.split() == ["stopped", "kernels.py", "stopped"]
    assert run.called() == ["scale"]
    assert run.events("totals")[0]["calls"] == {"kernels:scale": 1 + 200}
    assert run.op_dims("out/capture/*") == [("scale", [[2]])] * 200
    assert run.trace("out/capture/*", "python_function") == []
    assert run.op_dims() == [("scale", [[4]])]
    assert "only up to its first graph capture" in run.stderr


def test_a_server_keeps_the_records_and_stacks_that_the_user_asks_for(tmp_path):
    run = run_program(tmp_path, SERVING, "--stacks", "--max-records", 500, files={"vllm/__init__.py": ""})
    assert len(run.called()) == 1 + 200 + 2
    assert "nn.Module: Piecewise_0" in names(run, "out/capture/*", "python_function")


def test_the_replay_hooks_of_newer_torch_are_used(tmp_path):
    program = """
        import tracelens_recorder, types
        tracelens_recorder.uninstall()
        hooks, plain = {}, torch.cuda.CUDAGraph.replay
        for edge in ("start", "end"):
            def register(hook, edge=edge):
                hooks[edge] = hook
                return types.SimpleNamespace(remove=lambda: hooks.pop(edge))
            setattr(torch.cuda.graphs, f"register_graph_replay_{edge}_hook", register)
        base.replay = lambda graph: (hooks["start"](graph), hooks["end"](graph))
        tracelens_recorder.install()
        graph = capture(lambda: None)
        with torch.profiler.profile() as profile:
            graph.replay()
        profile.export_chrome_trace("trace.json")
        assert torch.cuda.CUDAGraph.replay is plain
        tracelens_recorder.uninstall()
        assert not hooks
    """
    run = run_program(tmp_path, program)
    assert names(run, "trace.json", "user_annotation") == [run.events("capture")[0]["mark"]]


@pytest.mark.parametrize("own", [None, "mine.conf"])
def test_kinetos_limits_are_raised_unless_the_user_has_a_file(tmp_path, own):
    (tmp_path / "mine.conf").write_text("ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB=7\n")
    program = "import os; print(open(os.environ['KINETO_CONFIG']).read())"
    run = record(tmp_path, program, **({"KINETO_CONFIG": own} if own else {}))
    assert f"ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB={7 if own else 2000}\n" in run.stdout


def test_the_candidates_that_inductor_times_while_compiling_are_no_launchers(tmp_path):
    files = {
        "torch/__init__.py": "",
        "torch/_inductor/runtime/triton_heuristics.py": """
            class CachingAutotuner:
                launchers = []
                def __init__(self, name): self.inductor_meta = {"kernel_name": name}
                def run(self, *args): ...
        """,
    }
    program = """
        import sys, types
        sys.modules["torch"] = torch = types.ModuleType("torch")
        torch.__path__ = ["torch"]
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner
        for name in ("Placeholder.DESCRIPTIVE_NAME", "triton_poi_fused_0"): CachingAutotuner(name).run(4)
    """
    assert record(tmp_path, program, files=files).called() == ["triton_poi_fused_0"]
