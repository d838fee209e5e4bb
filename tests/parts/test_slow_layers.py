import pytest

from tests.builders import eager
from tests.parts.decoders import ATTENTION, dense, forward, launched, sparse, steps
from tests.reports import ALL_REDUCE, GEMM, case_report, decode, report_of


def found(tmp_path, passes, **options):
    priorities = report_of(tmp_path, steps(list(map(forward, passes)), **options)).priorities
    return priorities[priorities.kind == "slow_layer"]


def with_one(layers, at, layer, usual=dense):
    return [layer if number == at else usual() for number in range(layers)]


@pytest.mark.parametrize("options", [{}, {"launch": launched}], ids=["graph", "eager"])
def test_a_layer_that_is_always_slower_is_a_finding(tmp_path, options):
    (finding,) = found(tmp_path, [with_one(4, 2, dense(down_us=90))] * 5, **options).itertuples()
    assert (finding.op, finding.kernel, finding.phase) == ("layer 2", GEMM, "decode")
    assert (finding.time_us, finding.recoverable_us, finding.recoverable_us_per_step) == (5 * 180, 5 * 60, 60)
    assert "180.0 us where layers of its kind take 120.0 us" in finding.advice
    assert "(mlp)" in finding.advice


def test_attention_counts_where_one_of_many_layers_stands_out(tmp_path):
    (finding,) = found(tmp_path, [with_one(12, 7, dense(attention_us=80))] * 3).itertuples()
    assert (finding.op, finding.kernel) == ("layer 7", ATTENTION)
    assert "window" in finding.advice


NO_FINDING = {
    "a hiccup": [with_one(4, 2, dense(down_us=900)), *[[dense()] * 4] * 4],
    "another layer each time": [with_one(4, at, dense(down_us=90)) for at in range(4)],
    "a small difference": [with_one(4, 2, dense(down_us=40))] * 5,
    "too few passes": [with_one(4, 2, dense(down_us=90))] * 2,
    "another kind of layer": [with_one(4, 0, dense(down_us=200), sparse)] * 5,
    "one full attention among sliding windows": [with_one(6, 5, dense(attention_us=200))] * 5,
    "the same, repeated": [with_one(6, 5, dense(attention_us=200)) * 3] * 5,
    "other routing": [with_one(4, 1, sparse(200), sparse)] * 5,
    "waiting for other ranks": [[[*dense(), (ALL_REDUCE, wait)] for wait in (200, 10, 10, 10)]] * 5,
}


@pytest.mark.parametrize("name", NO_FINDING)
def test_noise_and_unlike_layers_are_no_finding(tmp_path, name):
    assert found(tmp_path, NO_FINDING[name]).empty


@pytest.mark.parametrize("name", ["vllm_gpt_oss_stock", "vllm_granite_hybrid_stock", "sglang_qwen3_moe_recorded"])
def test_healthy_servers_have_no_slow_layer(name):
    assert "slow_layer" not in set(case_report(name).priorities.kind)


def with_shapes(layers, width_of_slow):
    """Three eager steps whose GEMMs take 2e9 FLOPs, 20 us at the roofline, but for the one that lasts 90 us."""
    events, at = [], 10
    for _ in range(3):
        events.append(decode(4, at - 5, 1))
        for name, dur in forward(layers):
            dims = [[1000, 1000], [1000, width_of_slow if dur == 90 else 1000]] if name == GEMM else None
            events += eager("aten::mm" if dims else "other", dims, name, at, at, max(dur, 20))
            at += 100
    return events


def test_a_wider_layer_is_not_alike(tmp_path):
    priorities = report_of(tmp_path, with_shapes(with_one(4, 2, dense(down_us=90)), 3000)).priorities
    assert "slow_layer" not in set(priorities.kind)


def test_a_slow_layers_time_is_not_counted_again_for_its_op(tmp_path):
    report = report_of(tmp_path, with_shapes(with_one(4, 2, dense(down_us=90)), 1000))
    gains = report.priorities[report.priorities.kernel == GEMM].groupby("kind").recoverable_us.sum()
    # A step's GEMMs are over their 20 us by 25 and 10 in each layer, 30 in the LM head, and 60 more in the slow layer.
    assert gains.to_dict() == pytest.approx({"slow_layer": 3 * 60, "compute_bound": 3 * (4 * 35 + 30)})
