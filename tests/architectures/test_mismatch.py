"""A wrong config gives no shapes, and a damaged trace no wrong ones."""

import pytest

from tests.architectures import servers as s
from tests.architectures.servers import GEMM, LLAMA, QWEN3, decode, forward, gemms, message, renamed

MODELS = {
    "llama": (LLAMA, forward()),
    "qwen3": (QWEN3, forward(s.QK_NORMED)),
    "mixtral": (s.MIXTRAL, forward(blocks=[s.ROUTED] * 4)),
    "qwen3_moe": (s.QWEN3_MOE, forward(s.QK_NORMED, [s.ROUTED] * 4)),
    "deepseek": (s.DEEPSEEK, forward(s.ABSORBED, [s.DENSE, *[s.DENSE + s.ROUTED] * 3])),
}


def assert_refused(report, cause):
    assert cause in message(report, "config_mismatch")
    assert "config.json" in message(report, "config_mismatch")
    assert report.events.role.isna().all()
    assert report.ops.flops.isna().all()


@pytest.mark.parametrize(("served", "given"), [(a, b) for a in MODELS for b in MODELS if a != b])
def test_another_family_with_as_many_layers(tmp_path, served, given):
    assert_refused(decode(tmp_path, MODELS[given][0], MODELS[served][1]), "do not fit")


@pytest.mark.parametrize("layers", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("model", ["llama", "qwen3"])
def test_another_number_of_layers(tmp_path, model, layers):
    config, kernels = MODELS[model]
    assert_refused(decode(tmp_path, {**config, "num_hidden_layers": layers}, kernels), "the kernels show 4")


def test_other_leading_dense_layers(tmp_path):
    assert_refused(decode(tmp_path, {**s.DEEPSEEK, "first_k_dense_replace": 2}, MODELS["deepseek"][1]), "do not fit")


def test_a_trace_without_attention(tmp_path):
    assert_refused(decode(tmp_path, LLAMA, s.DENSE), "no attention kernels")


# Its gate_up_proj has 2 x 4096 x 2 x 65536 bytes, which take 1074 us; its down_proj half of that.
LARGE = {**LLAMA, "hidden_size": 4096, "intermediate_size": 65536}


def timed(gate_up_us):
    return renamed(forward(blocks=[[(GEMM, gate_up_us), s.ACT, GEMM]] * 4), GEMM, (GEMM, 2000))


def test_weights_that_could_not_have_been_read_in_the_time(tmp_path):
    assert gemms(decode(tmp_path, LARGE, timed(1100)))["down_proj"] == (8, 4096, 65536)
    assert_refused(decode(tmp_path, LARGE, timed(900)), "gate_up_proj took 3,600 us")


@pytest.mark.parametrize(("gate_up_us", "fits"), [(8900, True), (8700, False)])
def test_one_of_many_prompt_lengths_is_held_against_its_own_flops(tmp_path, gate_up_us, fits):
    """2 x 1024 x 4096 x 131072 FLOPs take 10995 us, or 8796 us with a clock a quarter higher. 1000 tokens: 8590 us."""

    def prefill(tokens, own_us):
        kernels = renamed(forward(blocks=[[(GEMM, own_us), s.ACT, GEMM]] * 4), GEMM, (GEMM, 20_000))
        return f"step[EXTEND bs=1 toks={tokens}]", *map(s.Eager, kernels)

    steps = [prefill(tokens, gate_up_us if tokens == 1024 else 8700) for tokens in (*range(970, 1000), 1024)]
    report = s.serve(tmp_path, LARGE, *steps)
    assert ("34,800 us in a pass, but would need at least 35,184 us" in message(report, "config_mismatch")) != fits
    assert report.events.role.notna().any() == fits


@pytest.mark.parametrize(("experts_us", "fits"), [(2200, True), (1500, False)])
def test_experts_are_held_against_the_fewest_that_can_be_read(tmp_path, experts_us, fits):
    """Two experts take 2147 us, and the seven that uniform routing would read far longer."""
    kernels = renamed(renamed(MODELS["mixtral"][1], s.EXPERTS, (s.EXPERTS, experts_us)), GEMM, (GEMM, 2000))
    report = decode(tmp_path, {**s.MIXTRAL, **LARGE, "model_type": "mixtral"}, kernels)
    assert bool(message(report, "config_mismatch")) != fits
    assert ("skewed routing" in message(report, "assumption_refuted")) == fits


def test_a_replay_that_is_cut_off_neither_refutes_the_config_nor_counts_as_fast(tmp_path):
    steps = [("step[DECODE bs=8]", timed(1100))] * 2 + [("step[DECODE bs=7]", timed(1100)[:25])]
    report = s.serve(tmp_path, LARGE, *steps)
    assert gemms(report)["down_proj"] == (8, 4096, 65536)
    for column in ("tokens_per_s", "roofline_tokens_per_s", "mfu_percent"):
        assert report.steps[column].notna().tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("config", "attention", "block"),
    [(QWEN3, s.QK_NORMED, s.DENSE), (s.DEEPSEEK, s.ABSORBED, s.DENSE + s.ROUTED)],
    ids=["qwen3", "deepseek"],
)
def test_no_lost_kernel_shifts_a_role(tmp_path, config, attention, block):
    config, kernels = {**config, "num_hidden_layers": 8}, forward(attention, [s.DENSE, *[block] * 7])
    whole = decode(tmp_path, config, kernels).events[["role", "input_dims"]]
    last_attention = whole.index[whole.role == "attention"][-1]  # without it, the model has another number of layers
    for lost in range(last_attention - len(attention + block) - 2, len(kernels)):
        found = decode(tmp_path, config, kernels[:lost] + kernels[lost + 1 :]).events[["role", "input_dims"]]
        expected, has_role = whole.drop(lost).reset_index(drop=True), found.role.notna()
        assert found[has_role].to_numpy().tolist() == expected[has_role].to_numpy().tolist(), lost
        assert has_role.mean() > 0.6 or lost == last_attention, lost


@pytest.mark.parametrize(("blocks", "fits"), [(512 // 32, True), (1024 // 32, False)])
def test_the_grid_of_a_split_k_sum_shows_the_outputs_width(tmp_path, blocks, fits):
    report = decode(tmp_path, LLAMA, forward([*s.PLAIN, (s.SPLIT_K, 1, {"grid": [blocks, 1, 1]})]))
    assert ("o_proj should have 512 columns" in message(report, "config_mismatch")) != fits
