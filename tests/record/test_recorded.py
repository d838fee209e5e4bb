"""A recording that `record` made on a GPU. Later releases must open it as it is."""

import shutil

import pytest

from tests.cases import case_folder, read_json
from tests.record.programs import command
from tests.reports import quietly

RECORDING = case_folder("recorded_bare")
TOKENS, LAYERS, HIDDEN, HEADS, INNER = 2 * (32 + 8), 3, 2048, 16, 1408  # each of two graphs is replayed twice


@pytest.fixture(scope="module")
def ops():
    return quietly(RECORDING, context_length=4096).ops


def test_plain_triton_calls_get_rooflines(ops):
    assert set(ops.shape_provenance) == {"capture_link"}
    assert ops.time_us[ops.roofline_time_us.notna()].sum() > 0.95 * ops.time_us.sum()


def test_flops_are_those_of_the_decoders_dimensions(ops):
    flops = ops.groupby("category").flops.sum()
    attention = HIDDEN * (HEADS * 192 + 576 + HEADS * 128) + 2 * HEADS * 128 * 512
    router_and_shared_expert = HIDDEN * (64 + 6 * INNER)
    assert flops["GEMM"] == 2 * TOKENS * (LAYERS * (attention + router_and_shared_expert) + 32000 * HIDDEN)
    assert flops["MoE_unfused"] == 2 * TOKENS * LAYERS * 6 * 3 * HIDDEN * INNER
    assert flops["MLA"] == 2 * TOKENS * LAYERS * HEADS * 4096 * (576 + 512)


def test_its_journal_still_sums_up(tmp_path):
    shutil.copytree(RECORDING / "workloads", tmp_path / "workloads")
    command(tmp_path, "record", "-o", ".", "--summarize")
    norm = read_json(tmp_path / "workload_ranges.json")["kernels"]["fused_add_rmsnorm_kernel"]
    assert norm["calls"] == 2 * 2 * (2 * LAYERS + 1)  # a warm-up and a capture of each graph
    assert norm["arguments"]["X"]["shapes"] == [{"min": [8, HIDDEN], "max": [32, HIDDEN]}]
