"""--disable-cuda-graph, `docker run`, --dry-run and --json. The servers and `docker` are scripts made here."""

import json
import os
import shlex
import sys

import pytest

from tests.record.programs import command, record, write_files
from tracelens_graph.base.errors import TraceError
from tracelens_graph.record import docker, eager_flags
from tracelens_graph.record.probing import INJECTED

PRINTS_ARGUMENTS = "import json, sys\nprint(json.dumps(sys.argv[1:]))"


def install(folder, name, text):
    """A program in a folder that comes first on the PATH that is returned."""
    write_files(folder, {f"bin/{name}": text})
    (folder / "bin" / name).chmod(0o755)
    return f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"


def plan(folder, line, *options, **variables):
    done = command(
        folder, "record", "-o", "out", "--dry-run", "--json", *options, "--", *shlex.split(line), **variables
    )
    assert done.returncode == 0, done.stderr
    assert not (folder / "out").exists()
    return json.loads(done.stdout)


def test_a_dry_run_prints_the_plan_and_neither_runs_nor_writes(tmp_path):
    options = ("--target", "a:f,b:g", "--kernels", "*fused*", "--sample-rate", 0.5, "--dry-run")
    done = command(tmp_path, "record", "-o", "out", *options, "--", "touch", "a file", PYTHONPATH="mine")
    assert {
        f"variable: PYTHONPATH={INJECTED}{os.pathsep}mine",
        f"variable: TRACELENS_RECORD_DIR={tmp_path / 'out'}",
        "variable: TRACELENS_TARGETS=a:f,b:g",
        "variable: TRACELENS_KERNEL_ALLOWLIST='*fused*'",
        "variable: TRACELENS_SAMPLE_RATE=0.5",
        "command: touch 'a file'",
    } <= set(done.stdout.splitlines())
    assert (done.returncode, list(tmp_path.iterdir())) == (0, [])


def test_an_option_wins_over_its_variable(tmp_path):
    variables = plan(tmp_path, "true", "--sample-rate", 1, TRACELENS_SAMPLE_RATE=0, TRACELENS_MAX_RECORDS=7)
    assert variables["environment"]["TRACELENS_SAMPLE_RATE"] == ""
    assert variables["environment"]["TRACELENS_MAX_RECORDS"] == "7"


def test_with_json_stdout_holds_only_the_result(tmp_path):
    program = "from kernels import f\nf(), f()\nprint('hello')\nraise SystemExit(4)"
    run = record(tmp_path, program, "--json", "--target", "kernels:f", files={"kernels.py": "def f(): pass"}, status=4)
    result = json.loads(run.stdout)
    assert (result["version"], result["exit_status"], result["processes"]) == (1, 4, 1)
    assert result["launchers"] == {"f": {"target": "kernels:f", "kind": "python", "calls": 2, "recorded_calls": 2}}
    assert "hello" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o out", "Give the command"),
        ("-o out -- ./absent", "./absent: cannot be run"),
        ("-o out --target vllm.unified_atention -- true", "did you mean vllm.unified_attention?"),
        ("-o out --sample-rate nan -- true", "from 0 to 1"),
        ("-o out --skip-replays 1 -- true", "needs --profile-replays"),
        ("-o out --registry absent.json -- true", "absent.json"),
        ("-o out --registry later.json -- true", "later.json: 'version' is 2"),
        ("-o out --registry flat.json -- true", "flat.json: target 'a': expected 'locations'"),
        ("-o out --disable-cuda-graph -- true", "found no vLLM or SGLang server"),
        ("-o out --dry-run -- docker run --rm -e A=1", "names no image"),
        ("-o a:b --dry-run -- docker run image", "cannot be mounted"),
        ("-o out --summarize", "no recording here"),
        ("-o flat.json/out -- true", "flat.json"),
    ],
)
def test_bad_usage_is_named(tmp_path, arguments, message):
    write_files(tmp_path, {"later.json": '{"version": 2, "targets": {}}', "flat.json": '{"targets": {"a": "m:f"}}'})
    done = command(tmp_path, "record", *arguments.split())
    assert done.returncode == 2
    assert message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("line", "version", "added"),
    [
        ("vllm serve m", None, "--enforce-eager"),
        ("vllm serve m --enforce-eager", None, ""),
        ("env A=1 python -m vllm.entrypoints.openai.api_server", None, "--enforce-eager"),
        ("python -m sglang.launch_server", "0.5.9", "--disable-cuda-graph"),
        ("python -m sglang.launch_server", "0.5.10.post1", "--disable-cuda-graph --disable-piecewise-cuda-graph"),
        ("sglang serve", "0.5.14", "--disable-decode-cuda-graph --disable-prefill-cuda-graph"),
        ("python -m sglang.benchmark.one_batch", "1.0.1", "--disable-decode-cuda-graph --disable-prefill-cuda-graph"),
        ("sglang serve", "0.0.0.dev1", "--disable-decode-cuda-graph --disable-prefill-cuda-graph"),
    ],
)
def test_each_server_gets_the_flags_of_its_release(tmp_path, line, version, added):
    options = ["--server-version", version] if version else []
    assert plan(tmp_path, line, "--disable-cuda-graph", *options)["command"] == f"{line} {added}".split()


def test_an_unknown_release_of_sglang_counts_as_the_newest(tmp_path):
    made = plan(tmp_path, "docker run lmsysorg/sglang:latest sglang serve", "--disable-cuda-graph")
    assert made["command"][-2:] == ["--disable-decode-cuda-graph", "--disable-prefill-cuda-graph"]
    assert any("assume the newest release" in note for note in made["notes"])


def test_the_release_is_that_of_the_programs_python_or_of_the_images_tag(tmp_path):
    metadata = "Name: sglang\nVersion: 0.5.12"
    write_files(tmp_path, {"site/sglang/__init__.py": "1 / 0", "site/sglang-0.5.12.dist-info/METADATA": metadata})
    for line in (sys.executable, "docker run lmsysorg/sglang:v0.5.11-cu130 python3"):
        made = plan(tmp_path, f"{line} -m sglang.launch_server", "--disable-cuda-graph", PYTHONPATH="site")
        assert made["command"][-2:] == ["--disable-cuda-graph", "--disable-piecewise-cuda-graph"]


@pytest.mark.parametrize(
    "script",
    [
        "vllm serve m@",
        "exec vllm serve m \\\n  --port 1@ # vllm serve\necho done",
        'vllm serve "a; b" --x "$(cat "f")" "$@"@ > log 2>&1 &',
        "A=1 vllm serve m@ 2>&1 | tee log",
        "if true; then vllm serve a@; else vllm serve b@; fi",
        "# vllm serve\necho starting vllm serve now\npkill -f 'vllm serve'\n(vllm serve m@)",
        '"$BIN/vllm" serve m --config \'{"a": 1}\'@\r\n',
    ],
)
def test_in_a_script_the_flags_follow_each_servers_last_argument(script):
    def fill(text):
        return script.replace("$@", "$\0").replace("@", text).replace("\0", "@")

    assert eager_flags.add_to_script(fill(""), lambda server: ["--flag"]) == fill(" --flag")


@pytest.mark.parametrize("line", ["bash scripts/serve.sh", "scripts/serve.sh"])
def test_a_launch_script_runs_from_a_copy_and_still_finds_its_neighbours(tmp_path, line):
    script = '#!/usr/bin/env bash\n. "$(dirname "${BASH_SOURCE[0]}")/settings.sh"\nvllm serve "$MODEL" "$@"\n'
    write_files(tmp_path, {"scripts/serve.sh": script, "scripts/settings.sh": "MODEL=qwen"})
    path = install(tmp_path, "vllm", f"#!{sys.executable}\n{PRINTS_ARGUMENTS}")
    done = command(tmp_path, "record", "-o", "out", "--disable-cuda-graph", "--", *line.split(), "a b", PATH=path)
    assert json.loads(done.stdout) == ["serve", "qwen", "a b", "--enforce-eager"]
    assert (tmp_path / "scripts/serve.sh").read_text() == script


def test_the_text_of_a_shells_command(tmp_path):
    made = plan(tmp_path, "bash -lc 'cd /x && vllm serve m | tee log'", "--disable-cuda-graph")
    assert made["command"] == ["bash", "-lc", "cd /x && vllm serve m --enforce-eager | tee log"]


@pytest.mark.parametrize(
    "before",
    [
        "docker run",
        "docker run --rm -it --gpus all --ipc=host -p 80:80 -eA=1 --name run",
        "sudo -E docker --context far container run -dp 80:80 --privileged --device /dev/kfd",
        "podman run --entrypoint '' --rm --",
    ],
)
def test_the_image_is_found_behind_any_options(before):
    parsed = docker.parse([*shlex.split(before), "repo/image:1", "python", "-v", "x"])
    assert (parsed.image, parsed.command) == ("repo/image:1", ["python", "-v", "x"])
    assert parsed.is_detached == ("-dp" in before)


@pytest.mark.parametrize("line", ["docker exec c run", "docker compose run s", "python docker run x", "docker ps"])
def test_other_commands_are_no_docker_run(line):
    assert docker.parse(line.split()) is None


def test_an_option_without_its_value_leaves_no_image():
    with pytest.raises(TraceError, match="names no image"):
        docker.parse(["docker", "run", "--gpus", "image"])


def test_a_container_gets_the_mounts_and_variables_and_keeps_its_python_path(tmp_path):
    made = plan(tmp_path, "docker run --rm -e PYTHONPATH=/app vllm/vllm-openai --model m", "--disable-cuda-graph")
    assert made["command"] == [
        *("docker", "run", "--rm", "-e", "PYTHONPATH=/app"),
        *("-v", f"{INJECTED}:/opt/tracelens/injected:ro", "-v", f"{tmp_path / 'out'}:/opt/tracelens/out"),
        *("-e", "PYTHONPATH=/opt/tracelens/injected:/app", "-e", "TRACELENS_RECORD_DIR=/opt/tracelens/out"),
        *("vllm/vllm-openai", "--model", "m", "--enforce-eager"),
    ]


def test_a_launch_script_in_a_bind_mount(tmp_path):
    write_files(tmp_path, {"app/serve.sh": "vllm serve m\n"})
    made = plan(tmp_path, f"docker run -v {tmp_path}/app:/app -w /app image sh serve.sh", "--disable-cuda-graph")
    assert made["command"][-2:] == ["sh", "/opt/tracelens/out/.launch/eager_serve.sh"]
    assert list(made["files"].values()) == ["vllm serve m --enforce-eager\n"]


# Runs the command here, with only the variables that were passed, and each mount's path replaced by its source.
DOCKER = f"""#!{sys.executable}
import os, stat, subprocess, sys
if sys.argv[1] == "image":
    sys.exit(print('["PYTHONPATH=of_image"]'))
image = sys.argv.index("image")
values = lambda flag: [value for name, value in zip(sys.argv, sys.argv[1:image]) if name == flag]
variables = dict(setting.split("=", 1) for setting in values("-e"))
for source, target, *_ in (mount.split(":") for mount in values("-v")):
    variables = {{name: value.replace(target, source) for name, value in variables.items()}}
print(stat.filemode(os.stat(variables["TRACELENS_RECORD_DIR"]).st_mode))
sys.exit(subprocess.run(sys.argv[image + 1 :], env=variables).returncode)
"""


@pytest.mark.parametrize("detached", [False, True])
def test_a_recording_through_a_stand_in_for_docker(tmp_path, detached):
    install(tmp_path, "docker", DOCKER)
    write_files(tmp_path, {"of_image/new.py": "def f(): pass", "mine.toml": "[targets.mine]\nlocations = ['new:f']"})
    (tmp_path / "out").mkdir(mode=0o700)
    line = ["bin/docker", "run", *["-d"] * detached, "image", sys.executable, "-c", "import new; new.f()"]
    done = command(tmp_path, "record", "-o", "out", "--registry", "mine.toml", "--", *line)
    assert (done.returncode, done.stdout) == (0, "drwxrwxrwt\n")
    if detached:
        assert "--summarize" in done.stderr
        command(tmp_path, "record", "-o", "out", "--summarize")
    else:
        assert (tmp_path / "out").stat().st_mode & 0o7777 == 0o700
    assert "1 call of 1 launcher" in (tmp_path / "out/summary.md").read_text()


@pytest.mark.parametrize(
    ("program", "variables", "warns"),
    [("nsys", {}, True), ("python", {"NSYS_PROFILING_SESSION_ID": "1"}, True), ("python", {}, False)],
)
def test_recording_with_nsys_gets_a_warning(tmp_path, program, variables, warns):
    done = command(tmp_path, "record", "-o", "out", "--dry-run", "--", program, **variables)
    assert (done.returncode, "CUPTI" in done.stderr) == (0, warns)
