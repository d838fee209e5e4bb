"""`snapshot` and `--profile-replays` on stand-ins for vLLM and SGLang, with real torch on the CPU."""

import gzip
import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.record.programs import CPU_GRAPHS, clean_environment, command, command_line

pytestmark = pytest.mark.torch
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


class Server:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n", self.log()

    def log(self):
        return (self.folder / "log").read_text()

    def ask(self, *options, ranks=1):
        """Starts `snapshot`, and returns it once every rank has heard the request."""
        asking = subprocess.Popen(command_line("snapshot", "run", *options), cwd=self.folder, **PIPES)
        wait_for(lambda: len(list(self.folder.glob("run/.control/*.status"))) == ranks)
        return asking

    def snapshot(self, loads, *options, ranks=1):
        """The traces that `snapshot` names, and its messages."""
        asking = self.ask(*options, ranks=ranks)
        for load in loads:
            self.send(load)
        paths, messages = asking.communicate(timeout=60)
        assert asking.returncode == 0, messages
        return [read(self.folder / path) for path in paths.splitlines()], messages


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def serving(folder, program, *arguments, options=(), change=("", "", "")):
    shutil.copytree(Path(__file__).with_name("stand_ins"), folder, dirs_exist_ok=True)
    (folder / "cpu_graphs.py").write_text(CPU_GRAPHS)
    for path in folder.rglob(change[0]) if change[0] else ():
        path.write_text(path.read_text().replace(*change[1:]))
    line = command_line("record", "-o", "run", *options, "--", sys.executable, program, *arguments)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(line, cwd=folder, env=clean_environment(), stderr=log, **pipes) as process,
    ):
        server = Server(folder, process)
        yield server
    assert "error while" not in server.log()


def read(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def in_order(trace, *prefixes):
    events = [event for event in trace["traceEvents"] if event.get("cat") in ("user_annotation", "cpu_op")]
    names = [event["name"] for event in sorted(events, key=lambda event: event["ts"])]
    return [name.removeprefix("tracelens_step") for name in names if name.startswith(("tracelens_step", *prefixes))]


def decode(keys, phase="decode", width=1):
    """The mark of two requests that have `keys` tokens together."""
    return f"[phase={phase} d_n=2 d_sq={2 * width} d_sk={keys} d_sqsq={2 * width**2} d_sqsk={keys * width}]"


def test_an_idle_vllm_is_timed_then_profiled_as_often_as_asked(tmp_path):
    with serving(tmp_path, "serve_vllm.py", 1, 0) as server:
        server.send("pass")
        (first,), said = server.snapshot([30], "--steps", 3)
        (second,), cut = server.snapshot([2], "--steps", 20, "--timed-steps", 0)
        server.send("assert not torch.autograd.profiler._is_profiler_enabled")

    # The first decode step follows the prefill and is not timed. Ten are, and the twelfth has 112 + 212 tokens.
    assert in_order(first) == [decode(324), decode(326), decode(328)]
    assert len([name for name in in_order(first, "aten::argmax") if name == "aten::argmax"]) == 3
    facts = first["tracelens_graph"]
    (timed,) = facts.pop("step_times")
    assert timed["wall_us"] >= 4000  # the stand-in sleeps that long
    assert (timed["phase"], timed["requests"], timed["tokens"], timed["timed_steps"]) == ("decode", 2, 2, 10)
    served = {"version": 1, "server": "vllm", "release": "0.26.0", "dtype": "bfloat16", "kv_dtype": "fp8"}
    served |= {f"{kind}_parallel": 1 for kind in ("tensor", "pipeline", "data", "expert")} | {"quantization": None}
    assert facts == served | {"steps": 3, "replays": 3, "ended": "complete"}
    assert json.loads((tmp_path / "run/config.json").read_text()) == {"hidden_size": 64, "tracelens_graph": served}
    assert "snapshot 1, from 1 process: 3 steps of vllm 0.26.0" in said
    assert re.search(r"A decode step of 2 requests took [\d.]+ ms without the profiler \(median of 10\)", said)

    prefill = "[phase=prefill p_n=2 p_sq=300 p_sk=300 p_sqsq=50000 p_sqsk=50000]"
    assert in_order(second) == [prefill, decode(302), decode(304)]
    assert "snapshot 2, from 1 process: 3 steps of vllm 0.26.0, not 20, since the load stopped" in cut
    assert "1 graph capture, 2 snapshots from 1 process" in server.log()
    assert "no recorded server is running" in command(tmp_path, "snapshot", "run").stderr


def test_all_ranks_profile_the_same_steps_and_a_draft_model_has_its_marks(tmp_path):
    with serving(tmp_path, "serve_vllm.py", 3, 2) as server:
        server.send("pass")
        traces, _ = server.snapshot([150], "--steps", 2, ranks=3)
        at_once, _ = server.snapshot(["import time; time.sleep(0.5)", 3], "--steps", 1, "--timed-steps", 0, ranks=3)
    assert [in_order(trace)[0].split()[0] for trace in at_once] == ["[phase=prefill"] * 3
    assert sorted(trace["distributedInfo"]["rank"] for trace in traces) == [0, 1, 2]
    marks, *others = (in_order(trace, "aten::argmax", "aten::sin", "aten::cos") for trace in traces)
    assert others == [marks, marks]
    keys = int(re.search(r"d_sk=(\d+)", marks[0])[1])
    step = [decode(keys, "verify", 3), "aten::argmax", decode(keys, "draft", 3), "aten::sin"]
    assert marks[:6] == [*step, decode(keys, "draft"), "aten::cos"] and len(marks) == 12


def test_a_request_that_ends_unserved_says_why_and_never_fires(tmp_path):
    with serving(tmp_path, "serve_vllm.py", 1, 0) as server:
        server.send("pass")
        assert "no request has arrived" in server.ask("--timeout", 1).communicate()[1]
        server.send(30)

        server.send("own = torch.profiler.profile(); own.start()")
        asking = server.ask("--timeout", 1)
        server.send(20)
        assert "the server's own profiler is running" in asking.communicate()[1]
        server.send("own.stop(); own.export_chrome_trace('own.json')")
        assert in_order(json.loads((tmp_path / "own.json").read_text()))[1] == decode(302)

        killed = server.ask()
        killed.kill(), killed.communicate()
        time.sleep(2.5)
        server.send(40)
        assert not list(tmp_path.rglob("*snapshot_*")) and not list(tmp_path.rglob("*.begun"))
        for path in tmp_path.glob("run/.control/*.status"):
            path.unlink()

        asking = server.ask()
        print("os.kill(os.getpid(), 9)", file=server.process.stdin, flush=True)
        assert "the server ended before it had saved a profile" in asking.communicate()[1]
        assert asking.returncode == 2
    assert "the recorded server has ended" in command(tmp_path, "snapshot", "run").stderr


def test_a_step_that_takes_longer_than_a_pause_does_not_end_the_profile(tmp_path):
    with serving(tmp_path, "serve_vllm.py", 1, 0) as server:
        server.send("import time, vllm.v1.worker.gpu_worker as worker; worker.STEP_S = 2.2")
        loads = [0, "time.sleep(0.5); worker.STEP_S = 0", 2]
        (trace,), _ = server.snapshot(loads, "--steps", 2, "--timed-steps", 0)
    assert (trace["tracelens_graph"]["steps"], trace["tracelens_graph"]["ended"]) == (2, "complete")


def test_two_snapshots_take_turns_and_the_servers_profiler_cuts_one_short(tmp_path):
    with serving(tmp_path, "serve_vllm.py", 1, 0) as server:
        server.send("pass")
        first = server.ask("--steps", 50, "--timed-steps", 0)
        second = subprocess.Popen(command_line("snapshot", "run", "--steps", 2), cwd=tmp_path, **PIPES)
        assert "this one follows it" in second.stderr.readline()
        server.send(4)
        server.send("own = torch.profiler.profile(); own.start(); own.stop()")
        assert "5 steps of vllm 0.26.0, not 50, since the program's own profiler started" in first.communicate()[1]
        while second.poll() is None:
            server.send(20)
        assert second.communicate()[0].startswith("run/snapshots/2/snapshot_rank0_pid")


def test_sglangs_warm_up_and_health_checks_are_not_profiled(tmp_path):
    with serving(tmp_path, "serve_sglang.py", options=["--profile-replays", 2]) as server:
        server.send("HEALTH_CHECK 1")
        (trace,), said = server.snapshot(["warm 8", "HEALTH_CHECK 1", "user 2"], "--timed-steps", 0)
        server.send("user 20")
    prefill = "[phase=prefill p_n=2 p_sq=250 p_sk=300 p_sqsq=32500 p_sqsk=40000]"
    assert in_order(trace) == [prefill, decode(302)]
    assert "2 steps of sglang 0.5.16, not 20" in said
    assert trace["tracelens_graph"]["kv_dtype"] == "float8_e4m3fn"
    assert in_order(read(*tmp_path.glob("run/replay_*"))) == [decode(324), decode(326)]


def test_sglangs_draft_verify_and_draft_extend_have_a_mark_each(tmp_path):
    with serving(tmp_path, "serve_sglang.py", "eagle") as server:
        server.send("warm 8")
        (trace,), _ = server.snapshot(["user 5"], "--steps", 2, "--timed-steps", 0)
    prompts = "p_n=2 p_sq=250 p_sk=300 p_sqsq=32500 p_sqsk=40000]"
    assert in_order(trace, "aten::sin", "aten::cos", "aten::neg") == [
        *(f"[phase=prefill {prompts}", "aten::neg", f"[phase=draft {prompts}", "aten::cos"),
        *(decode(308, "draft"), "aten::sin"),
        *(decode(308, "verify", 4), "aten::neg", decode(308, "draft", 4), "aten::cos"),
    ]


def test_profile_replays_waits_for_vllms_requests(tmp_path):
    with serving(tmp_path, "serve_vllm.py", 1, 0, options=["--profile-replays", 2, "--skip-replays", 15]) as server:
        server.send(30)
    assert in_order(read(*tmp_path.glob("run/replay_*"))) == [decode(330), decode(332)]


@pytest.mark.parametrize(
    ("change", "warning", "outcome"),
    [
        (("*.py", "num_output_tokens", "renamed"), "batches cannot be read", "3 steps of vllm"),
        (("*.py", "execute_model", "renamed"), "the steps of vllm 0.26.0 were not found", "3 graph replays"),
    ],
)
def test_an_unknown_release_loses_only_the_marks(tmp_path, change, warning, outcome):
    with serving(tmp_path, "serve_vllm.py", 1, 0, change=change) as server:
        server.send("pass")
        (trace,), said = server.snapshot([20], "--steps", 3)
    assert warning in server.log() and outcome in said
    assert in_order(trace, "aten::neg") == ["aten::neg"] * 3
    assert not trace["tracelens_graph"].get("step_times")
