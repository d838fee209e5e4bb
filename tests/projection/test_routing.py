import pytest

from perf_models import GroupedGemm
from tracelens_graph.projection.routing import with_tokens


def experts(tokens, counted=None, **sizes):
    counts = {"counted_experts": counted, "counted_rows": counted and tokens}
    return GroupedGemm(tokens=tokens, experts=100, top_k=1, n=8, k=8, a="bf16", b="bf16", out="bf16", **counts, **sizes)


def test_uniform_routing_stays_uniform():
    assert with_tokens(experts(10), 100).active_experts == pytest.approx(100 * (1 - 0.99**100))


def test_a_count_at_least_as_high_as_uniform_is_dropped():
    found = with_tokens(experts(10, counted=10), 100)
    assert (found.counted_experts, found.rows) == (None, 100)


def test_a_skew_carries_over():
    """100 tokens that read 10 experts act like 10.5 independent ones, so 10,000 act like 110 and read 67."""
    found = with_tokens(experts(100, counted=10), 10_000)
    assert (found.active_experts, found.rows) == (67, 10_000)
    assert with_tokens(experts(100, counted=10), 10_000, hot_set=True).active_experts == 10


@pytest.mark.parametrize("hot_set", [False, True])
def test_one_token_reads_its_own_experts_and_the_shared_ones(hot_set):
    assert with_tokens(experts(100, counted=12, shared_experts=2), 1, hot_set=hot_set).active_experts == 3


def test_tokens_that_all_route_alike_stay_so():
    assert with_tokens(experts(100, counted=1), 1000).active_experts == 1
