"""The gate's figure, and the same model or another."""

import pytest

from tests.architectures import servers
from tests.builders import annotation, api, kernel
from tests.comparison.runs import reports
from tests.reports import GEMM, RELU, case_report, decode, mm, rocm_replay
from tracelens_graph import compare

ATTENTION, EXPERTS = "flash_fwd_kernel", "fused_moe_kernel"


def run(*kernels):
    """Three steps with one replay each. A kernel is (name, start, duration, stream)."""
    events = []
    for step in range(3):
        at = 10_000 * step
        events += [decode(8, at, 100), api(step + 1, at + 1, name="cudaGraphLaunch")]
        events += [kernel(name, step + 1, at + 10 + start, dur, stream=lane) for name, start, dur, lane in kernels]
    return events


PLAIN = run((GEMM, 0, 100, 7), (RELU, 100, 20, 7))


@pytest.mark.parametrize(
    ("relu", "needed_us", "summed_us"),
    [
        ((130, 20, 7), 150, 120),  # a gap inside the replay
        ((50, 70, 7), 120, 170),  # starts early, waits, and ends when it did
        ((50, 20, 8), 100, 120),  # hidden on another stream
    ],
)
def test_overlap_counts_once_and_gaps_in_a_replay_count(tmp_path, relu, needed_us, summed_us):
    result = compare(*reports(tmp_path, PLAIN, run((GEMM, 0, 100, 7), (RELU, *relu))))
    assert (result.before_needed_us, result.after_needed_us) == (360, 3 * needed_us)
    assert result.delta_percent == pytest.approx(100 * (needed_us / 120 - 1)) and result.conclusive
    assert result.categories.after_us.sum() == 3 * summed_us
    assert result.groups.after_needed_us.tolist() == [needed_us]


def test_a_copy_in_a_replays_gap_does_not_hide_the_gap(tmp_path):
    copies = [api(9, 2, name="cudaMemcpyAsync"), kernel("Memcpy DtoH", 9, 120, 5, stream=8, cat="gpu_memcpy")]
    result = compare(*reports(tmp_path, PLAIN, run((GEMM, 0, 100, 7), (RELU, 130, 20, 7)) + copies))
    assert result.after_needed_us == 450


def test_the_hosts_gaps_do_not_count(tmp_path):
    def two_replays(pause):
        return [decode(8, 0, 9000), *rocm_replay(1, 10, [(GEMM, 100)]), *rocm_replay(2, 120 + pause, [(RELU, 20)])]

    assert compare(*reports(tmp_path, two_replays(0), two_replays(3000))).delta_percent == 0


def test_chosen_kernels_are_judged_without_their_wait(tmp_path):
    after = run((GEMM, 0, 100, 7), (RELU, 50, 75, 7))
    assert compare(*reports(tmp_path, PLAIN, after, kernels="*elementwise*")).delta_percent == 25


def test_a_kernel_that_only_waits_does_not_rank_first(tmp_path):
    before, after = reports(tmp_path, PLAIN, run((GEMM, 0, 110, 7), (RELU, 5, 125, 7)))
    columns = ["category", "time_us", "exclusive_us"]
    assert after.categories[columns].to_numpy().tolist() == [["GEMM", 330, 330], ["elementwise", 375, 60]]
    changes = compare(before, after).categories[["category", "delta_us", "delta_exclusive_us"]]
    assert changes.to_numpy().tolist() == [["GEMM", 30, 30], ["elementwise", 315, 0]]


def layers(count, *names):
    return run(*((name, 10 * at, 10, 7) for at, name in enumerate(names * count)))


def products(tokens, width):
    return [annotation("ProfilerStep#1", 0, 900), *mm(tokens, width, 2 * width, 1, 10, 50)]


@pytest.mark.parametrize(
    ("before", "after", "sign"),
    [
        (products(8, 64), products(8, 96), "0.0% of the GEMM time"),
        (layers(3, GEMM, ATTENTION), layers(4, GEMM, ATTENTION), "3 layers before and 4 after"),
        (layers(3, GEMM, ATTENTION), layers(3, GEMM, ATTENTION, EXPERTS), "only the run after has experts"),
        (layers(3, GEMM), layers(2, RELU), "0.0% of the time is in ops that both have"),
    ],
)
def test_another_model_is_inconclusive(tmp_path, before, after, sign):
    result = compare(*reports(tmp_path, before, after))
    assert not result.conclusive and result.diagnostics.code[0] == "different_model"
    assert sign in result.diagnostics.message[0]


def test_another_vendors_kernels_for_the_same_layers_are_conclusive(tmp_path):
    amd = layers(
        3, "Cijk_Alik_Bljk_BBS_BH_MT16x16x128", "Cijk_Alik_Bljk_BBS_BH_MT32x16x128", *["_fwd_kernel_stage1"] * 2
    )
    result = compare(*reports(tmp_path, layers(3, GEMM, ATTENTION), amd))
    assert result.conclusive and result.delta_percent == 100
    assert any("taken to be of one model" in message for message in result.diagnostics.message)


def test_two_real_models_without_shapes_are_inconclusive():
    result = compare(case_report("vllm_gpt_oss_stock"), case_report("vllm_granite_hybrid_stock"))
    assert result.diagnostics.code[0] == "different_model"


def test_two_models_with_like_layers_are_told_apart_by_their_configs(tmp_path):
    wider = {**servers.LLAMA, "hidden_size": 1024}
    folders = [tmp_path / "before", tmp_path / "after"]
    pairs = zip(folders, (servers.LLAMA, wider), strict=True)
    result = compare(*(servers.decode(folder, config, servers.forward()) for folder, config in pairs))
    assert not result.conclusive and "weights of the same sizes" in result.diagnostics.message[0]
