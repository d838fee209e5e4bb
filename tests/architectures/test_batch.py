import pytest

from tests.architectures import servers as s
from tests.architectures.servers import ARGMAX, ATTENTION, GEMM, LLAMA, Eager, forward, gemms, rows_by_step, serve

OTHER_GRAPH = s.renamed(forward(), GEMM, "Cijk_Alik_Bljk_BBS_BH_MT128x64x64")


@pytest.mark.parametrize(
    ("step", "padded"),
    [
        ("step[DECODE bs=1]", 1),
        ("step[DECODE bs=3]", 4),
        ("step[DECODE bs=9]", 12),
        ("step[DECODE bs=27]", 32),
        ("step[DECODE bs=257]", 272),
        ("step[TARGET_VERIFY bs=9 toks=36]", 40),
        ("step[EXTEND bs=2 toks=300]", 320),
        ("execute_context_0(0)_generation_9(9)", 16),
        ("execute_context_0(0)_generation_8(32)", 32),
        ("execute_context_0(0)_generation_5(15)", 18),
        ("execute_context_1(290)_generation_3(3)", 304),
    ],
)
def test_tokens_are_padded_as_the_server_pads_them(tmp_path, step, padded):
    report = serve(tmp_path, LLAMA, (step, forward()))
    assert gemms(report)["down_proj"] == (padded, 512, 1408)
    assert report.steps.padded_tokens.tolist() == [padded]
    assert "padded to" in s.assumptions(report, "down_proj")


def test_each_step_of_one_graph_has_its_own_batch(tmp_path):
    report = serve(tmp_path, LLAMA, *((f"step[DECODE bs={size}]", forward()) for size in (16, 5, 16)))
    assert rows_by_step(report, "o_proj") == [16, 8, 16]


def test_between_the_pieces_of_a_graph_nothing_is_padded(tmp_path):
    launches = [[]]
    for name in forward(head=()):
        if name == ATTENTION:
            launches += [Eager(name), []]
        else:
            launches[-1].append(name)
    report = serve(tmp_path, LLAMA, ("execute_context_1(90)_generation_3(3)", *launches, Eager(GEMM), Eager(ARGMAX)))
    assert [rows_by_step(report, role) for role in ("qkv_proj", "attention", "lm_head")] == [[96], [93], [4]]


def test_a_verify_step_attends_with_all_its_tokens(tmp_path):
    step = "execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_8(sq32sk800sqsq128sqsk3200)"
    report = serve(tmp_path, LLAMA, (step, forward(head=()), Eager(GEMM)))
    assert gemms(report)["lm_head"] == (32, 10000, 512)
    assert s.total(report, "attention", "flops") == 4 * 8 * (97 + 98 + 99 + 100) * 8 * 64 * 4


@pytest.mark.parametrize("step", [None, "step[TARGET_VERIFY bs=8]", "execute_new_0_cached_8"])
def test_without_tokens_there_are_weights_but_no_roofline(tmp_path, step):
    report = serve(tmp_path, LLAMA, (step, forward()))
    assert gemms(report)["down_proj"] == (None, 512, 1408)
    assert report.ops.flops.isna().all()
    assert "--tokens" in s.message(report, "no_roofline")
    given = serve(tmp_path, LLAMA, (step, forward()), tokens=32)
    assert gemms(given)["down_proj"] == (32, 512, 1408)
    assert "tokens option" in s.assumptions(given, "down_proj")


@pytest.mark.parametrize(
    "steps",
    [
        [(None, forward()), (None, OTHER_GRAPH), (None, forward())],
        [(f"step[TARGET_VERIFY bs={size}]", forward()) for size in (8, 4, 8)],
    ],
)
def test_the_option_is_the_size_of_one_graph(tmp_path, steps):
    report = serve(tmp_path, LLAMA, *steps, tokens=32)
    heads = report.events.input_dims[report.events.role == "lm_head"]
    assert heads.tolist() == [f"[[{rows}, 512], [512, 10000]]" for rows in (32, "null", 32)]
    assert "most frequent graph" in s.message(report, "config_partial")


def test_the_option_replaces_a_guessed_padding_that_it_can_hold(tmp_path):
    report = serve(tmp_path, LLAMA, *((f"step[DECODE bs={size}]", forward()) for size in (5, 17, 30)), tokens=20)
    assert rows_by_step(report, "o_proj") == [20, 20, 32]


def test_an_option_that_is_not_used_is_named(tmp_path):
    report = s.decode(tmp_path, LLAMA, forward(), tokens=4)
    assert gemms(report)["o_proj"][0] == 8
    assert "--tokens is not used" in s.message(report, "unused_option")


DRAFT = forward(blocks=[s.DENSE], head=(GEMM, ARGMAX))
SPECULATING = ("execute_context_0(0)_generation_8(32)", forward(head=(GEMM, ARGMAX)), DRAFT, DRAFT, DRAFT)


@pytest.mark.parametrize("drafts", [[DRAFT] * 3, [DRAFT * 3], [s.renamed(DRAFT, GEMM, s.PLAIN_GEMM) * 4]])
def test_a_draft_models_graphs_get_no_shapes_from_the_targets_config(tmp_path, drafts):
    report = serve(tmp_path, LLAMA, (*SPECULATING[:2], *drafts))
    assert gemms(report)["qkv_proj"] == (32, 768, 512)
    assert set(report.events.correlation[report.events.role.notna()]) == {1}
    assert "draft model" in s.message(report, "config_partial")
    assert not s.message(report, "config_mismatch")


def test_a_draft_models_passes_do_not_take_the_verify_steps_tokens(tmp_path):
    report = serve(tmp_path, {**LLAMA, "num_hidden_layers": 1}, SPECULATING, context_length=100)
    assert set(report.events.correlation[report.events.role.notna()]) == {2, 3, 4}
    assert gemms(report)["qkv_proj"] == (None, 768, 512)
    assert report.ops.flops.isna().all()
