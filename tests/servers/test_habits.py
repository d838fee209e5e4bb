import subprocess
import sys

import pytest

from tracelens_graph.servers import rank_in_name, server_of, sglang, vllm

ON_SM10 = vllm.SERVER.by_compute_major[10]


@pytest.mark.parametrize(
    ("server", "phase", "tokens", "requests", "padded"),
    [
        (vllm.SERVER, "decode", 10, 10, 16),
        (vllm.SERVER, "mixed", 300, 5, 304),
        (vllm.SERVER, "verify", 15, 5, 18),
        (ON_SM10, "decode", 3, 3, 3),
        (ON_SM10, "decode", 17, 17, 20),
        (ON_SM10, "decode", 130, 130, 144),
        (ON_SM10, "verify", 28, 7, 32),
        (ON_SM10, "mixed", 70, 5, 80),
        (ON_SM10, "prefill", 1100, 1, 1280),
        (sglang.SERVER, "decode", 10, 10, 12),
        (sglang.SERVER, "prefill", 33, 1, 48),
        (sglang.SERVER, "verify", 36, 9, 40),
    ],
)
def test_default_graph_sizes(server, phase, tokens, requests, padded):
    assert server.padded_tokens(phase, tokens, requests) == padded


@pytest.mark.parametrize(
    ("name", "rank"), [("dp0_pp0_tp1_rank_12.json", 12), ("17.5-TP-3.trace.json", 3), ("crank7.json", None)]
)
def test_ranks_in_file_names(name, rank):
    assert rank_in_name(name) == rank


def test_an_unknown_program_gets_no_servers_advice():
    assert server_of(["aten::mm", "step[DECODE bs=1]"]) is sglang.SERVER
    assert not server_of(["aten::mm"]).capture_advice


def test_the_servers_import_without_numpy():
    code = "import sys, tracelens_graph.servers; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
