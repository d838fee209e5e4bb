"""How many of the listed experts are shared, and how many other ranks hold."""

import pytest

from tests.workloads.calls import bf16, call, fp32, i32, only, op

T, H, W = 64, 2048, 256


def experts(listed, top_k, expert_map=None, logits=None):
    weights = bf16(listed, 2 * W, H), bf16(listed, H, W)
    own = op("vllm::fused_experts", bf16(T, H), *weights, fp32(T, top_k), i32(T, top_k), expert_map and i32(expert_map))
    around = [op("vllm::moe_forward", bf16(T, H), bf16(T, logits))] if logits else []
    return only(call(own, "fused_moe_kernel", "fused_moe_kernel", ancestors=around))


@pytest.mark.parametrize("evidence", ["expert_map", "logits"])
@pytest.mark.parametrize(
    ("listed", "top_k", "total", "rows_per_token"),
    [
        (9, 8, 288, 8 * 9 / 288),
        (33, 8, 264, 8 * 33 / 264),
        (17, 8, 272, 8 * 17 / 272),
        (64, 8, 256, 2),  # as many experts on the rank as tokens
        (33, 9, 256, 1 + 8 * 32 / 256),
        (9, 9, 256, 1 + 8 * 8 / 256),
        (257, 9, 256, 9),
        (17, 2, 32, 1 + 16 / 32),
    ],
)
def test_a_ranks_share_of_the_rows(listed, top_k, total, rows_per_token, evidence):
    assert experts(listed, top_k, **{evidence: total}).model.flops == pytest.approx(6 * T * rows_per_token * H * W)


def test_a_map_with_entries_for_the_shared_expert_and_padding():
    assert experts(33, 9, expert_map=258).model.rows == T * 2


def test_redundant_experts_that_only_the_map_shows():
    assert experts(9, 8, expert_map=288, logits=256).model.rows == T * 8 * 9 / 288
    estimate = experts(9, 8, logits=256)
    assert estimate.model.rows == T * 8 * 9 / 256
    assert "redundant experts on other ranks are not counted" in estimate.assumptions
