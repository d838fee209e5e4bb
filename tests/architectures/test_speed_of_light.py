"""The steps, phases and layers tables, and the terminal, from a config alone."""

import pytest
from click.testing import CliRunner

from tests.architectures import servers as s
from tests.architectures.servers import ATTENTION, EXPERTS, GEMM, TOP_K
from tracelens_graph.cli.main import main

# Only the matrix products take time and have rooflines; no rule knows the small kernels.
SMALL = ("my_small_kernel", 0)
LAYER = [SMALL, GEMM, (ATTENTION, 50), GEMM, SMALL]
DENSE = [*LAYER, GEMM, SMALL, GEMM] * 4 + [SMALL, GEMM]
ROUTED = [*LAYER, (TOP_K, 0), EXPERTS, EXPERTS] * 4 + [SMALL, GEMM]
WALL_US = 17 * 100 + 4 * 50


def gemm_bytes(*weights):
    return sum(2 * (8 * k + k * n + 8 * n) for k, n in weights)


def test_a_dense_step(tmp_path):
    report = s.serve(tmp_path, s.LLAMA, *[("step[DECODE bs=7]", DENSE)] * 2)
    weights = [(512, 768), (512, 512), (512, 2816), (1408, 512)] * 4 + [(512, 10000)]
    memory_us, compute_us = gemm_bytes(*weights) / 1e6, sum(2 * 8 * k * n for k, n in weights) / 1e8
    light = 7e6 / (memory_us + 4 * 50)  # attention has no roofline, and counts as it ran
    expected = {
        "tokens_per_s": 7e6 / WALL_US,
        **{f"roofline_tokens_per_s{end}": light for end in ("", "_min", "_max")},
        "mfu_percent": 100 * compute_us / WALL_US,
        "bandwidth_percent": 100 * memory_us / WALL_US,
        "padding_percent": 12.5,
    }
    for row in (report.steps.iloc[0], report.steps.iloc[1], report.phases.iloc[0]):
        assert row[list(expected)].to_dict() == pytest.approx(expected)


def rate_with(experts):
    dense = gemm_bytes(*[(512, 768), (512, 512)] * 4, (512, 10000))
    activations = 2 * (8 * 512 + 16 * 1408) + 2 * (16 * 1408 + 16 * 512)
    return 8e6 / ((dense + 4 * (experts * 2 * 3 * 512 * 1408 + activations)) / 1e6 + 4 * 50)


def test_experts_give_a_range(tmp_path):
    phase = s.decode(tmp_path, s.MIXTRAL, ROUTED).phases.iloc[0]
    found = [phase[f"roofline_tokens_per_s{end}"] for end in ("_min", "", "_max")]
    assert found == pytest.approx([rate_with(8), rate_with(8 * (1 - 0.75**8)), rate_with(2)])


def test_a_step_that_is_mostly_unmodelled_has_no_speed_of_light(tmp_path):
    step = s.decode(tmp_path, s.LLAMA, s.renamed(DENSE, (ATTENTION, 50), (ATTENTION, 2000))).steps.iloc[0]
    assert step.tokens_per_s == pytest.approx(8e6 / 9700)
    assert step[["roofline_tokens_per_s", "mfu_percent", "bandwidth_percent"]].isna().all()


def test_the_layers_table_shows_one_layer(tmp_path):
    layers = s.decode(tmp_path, s.LLAMA, DENSE).layers
    assert layers.role.dropna().tolist() == ["qkv_proj", "attention", "o_proj", "gate_up_proj", "down_proj"]
    assert set(layers.layers) == {4}
    down = layers[layers.role == "down_proj"].iloc[0]
    assert down.layer_percent == pytest.approx(100 * 100 / 450)
    assert down.roofline_time_fraction == pytest.approx(gemm_bytes((1408, 512)) / 1e6 / 100)


def test_the_command_prints_the_speed_of_light_or_offers_the_option(tmp_path):
    s.decode(tmp_path, s.MIXTRAL, ROUTED)
    command = ["report", tmp_path / "trace.json", "-o", tmp_path / "out", "--device", tmp_path / "gpu.txt"]
    without, given = (
        " ".join(CliRunner().invoke(main, list(map(str, command + more))).output.split())
        for more in ([], ["--model-config", tmp_path])
    )
    assert "--model-config" in without
    assert f"Decode: {8e6 / 1900:,.0f} tokens/s" in given
    assert f"at the roofline ({rate_with(8):,.0f} to {rate_with(2):,.0f}); MFU" in given
