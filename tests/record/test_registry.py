"""`targets` and `targets --refresh`, against packages made here."""

import json

import pytest

from tests.record.programs import command, record, write_files

# One target is where the registry has it, one has moved, and one launcher is new.
VLLM = {
    "site/vllm-0.99.1.dist-info/METADATA": "Name: vllm\nVersion: 0.99.1",
    "site/vllm/__init__.py": "print('noise')",
    "site/vllm/attention/ops/triton_unified_attention.py": "def unified_attention(q): pass",
    "site/vllm/kernels/fused_moe.py": "def fused_experts_impl(x): pass",
    "site/vllm/kernels/fresh.py": """
        def launch(x, grid):
            '''Its kernel is a triton.jit function.'''
            kernel[grid](x)
        def dispatch(name):
            handlers[name]()
    """,
    "site/vllm/tests/test_moe.py": "def fused_experts_impl(x): pass",
    "site/vllm/utils/deep_gemm.py": "import os\nos._exit(1)",
    "site/vllm/distributed/device_communicators/pynccl.py": "import absent_library",
}


@pytest.fixture
def targets(tmp_path):
    write_files(tmp_path, VLLM)
    return lambda *options: command(tmp_path, "targets", *options, PYTHONPATH="site")


def test_the_list_says_what_resolves_and_why_not(targets):
    listing = json.loads(targets("--json").stdout)
    entries = {entry["id"]: entry for entry in listing["targets"]}
    assert listing["packages"] == {"vllm": "0.99.1"}
    assert {name: entry["resolves_to"] for name, entry in entries.items() if entry["resolves_to"]} == {
        "vllm.unified_attention": "vllm.attention.ops.triton_unified_attention:unified_attention"
    }
    assert entries["vllm.fp8_gemm_nt"]["problem"] == "importing vllm.utils.deep_gemm crashed or hung"
    assert "absent_library" in entries["vllm.nccl_all_reduce"]["problem"]
    assert entries["aiter.compile_ops"]["problem"] == "aiter is not installed"


def test_the_list_as_text(targets):
    rows = [line.split()[:2] for line in targets().stdout.splitlines()]
    assert ["vllm.unified_attention", "yes"] in rows and ["sglang.fused_experts_impl", "no"] in rows
    assert ["noise"] not in rows


def test_a_refreshed_registry_follows_moves_and_record_reads_it(targets, tmp_path):
    done = targets("--refresh", "-o", "here.json")
    written = json.loads((tmp_path / "here.json").read_text())
    assert (written["version"], written["packages"]) == (1, {"vllm": "0.99.1"})
    assert {name: (*entry["locations"], entry["default"]) for name, entry in written["targets"].items()} == {
        "vllm.fused_experts_impl": ("vllm.kernels.fused_moe:fused_experts_impl", True),
        "vllm.unified_attention": ("vllm.attention.ops.triton_unified_attention:unified_attention", True),
        "vllm.kernels.fresh.launch": ("vllm.kernels.fresh:launch", False),
    }
    assert "vllm.fp8_gemm_nt" in done.stdout
    program = "from vllm.kernels.fused_moe import *\nfused_experts_impl(1)"
    assert record(tmp_path, program, "--registry", "here.json", PYTHONPATH="site").called() == ["fused_experts_impl"]


def test_refresh_replaces_no_other_file(targets, tmp_path):
    (tmp_path / "config.json").write_text('{"mine": 1}')
    done = targets("--refresh", "-o", "config.json")
    assert (done.returncode, (tmp_path / "config.json").read_text()) == (2, '{"mine": 1}')


@pytest.mark.parametrize("python", ["./absent", "false"])
def test_a_python_that_does_not_answer(targets, python):
    done = targets("--python", python)
    assert done.returncode == 2 and python.lstrip("./") in done.stderr and "Traceback" not in done.stderr
