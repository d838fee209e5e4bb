"""Projections of real servers' profiles. Expected sizes are arithmetic on each case's config."""

from functools import cache

import pytest
from pytest import approx

from tests.cases import case_folder, read_json
from tests.reports import case_report, quietly
from tracelens_graph import TraceError, project

GIB = 2**30


@cache
def with_config(name, context_length=1665):
    return quietly(case_folder(name), model_config=case_folder(name), context_length=context_length)


def row(projection, op):
    return projection.ops[projection.ops.op == op].iloc[0]


@pytest.mark.parametrize(
    "name", ["vllm_gpt_oss_stock", "vllm_granite_hybrid_stock", "vllm_qwen3_moe_own", "sglang_qwen3_moe_recorded"]
)
def test_no_change_gives_the_median_step_of_the_largest_batch(name):
    steps = with_config(name).steps.query("phase == 'decode' and not cut_off")
    assert project(with_config(name)).gpu_us == approx(steps.gpu_us[steps.requests == steps.requests.max()].median())


def test_a_capture_alone_is_enough():
    found = project(case_report("moe_mla_ops"), requests=8, context_length=1024, weights="int4", tensor_parallel=2)
    assert found.gpu_us_max < found.measured_gpu_us
    assert "MLA" in set(found.ops.category[found.ops.change_us < 0])


def test_a_small_batch_predicts_the_large_one_of_its_run():
    folder, truth = case_folder("vllm_llama_breakable_recorded"), project(with_config("vllm_llama_breakable_recorded"))
    small = with_config("vllm_llama_breakable_recorded").steps.query("phase == 'decode' and requests <= 8")
    found = project(quietly(folder, steps=small.step.tolist()), requests=24, context_length=truth.context_length)
    assert found.gpu_us == approx(truth.gpu_us, rel=0.15)
    assert found.gpu_us_min < truth.gpu_us < found.gpu_us_max


@pytest.mark.parametrize(
    ("change", "padded"),
    [
        ({}, 32),
        ({"requests": 30}, 32),
        ({"requests": 5}, 8),  # the trace shows graphs of 8 and 32
        ({"requests": 90}, 96),  # vLLM's default
        ({"requests": 90, "graph_sizes": [256, 128, 8]}, 128),
        ({"requests": 90, "graph_sizes": [8]}, 90),
    ],
)
def test_the_batch_is_padded_to_a_graph(change, padded):
    assert project(with_config("vllm_gpt_oss_stock"), **change).padded_tokens == padded


def test_a_sliding_window_caps_its_layers():
    """Two layers keep 128 tokens and two keep all. A token is 2 x 8 heads x 64 x 2 bytes."""
    found = project(with_config("vllm_gpt_oss_stock"), requests=10, context_length=10_000)
    assert found.cache_gib == approx(10 * 2 * (128 + 10_000) * 2048 / GIB, rel=1e-3)


def test_experts_that_beat_uniform_routing_keep_their_skew():
    found = project(with_config("vllm_gpt_oss_stock"), requests=96)
    assert any("too fast for uniform routing" in text for text in found.assumptions)
    assert row(found, "experts_gate_up").after_us < 1.5 * row(found, "experts_gate_up").before_us


def test_counted_experts_grow_with_the_batch():
    found = project(case_report("sglang_qwen3_moe_counted"), requests=256)
    assert any("as the recorder counted" in text for text in found.assumptions)
    assert found.ops.scaled.str.contains(r"experts read \d+ to 12[78]").any()


def test_a_format_applies_to_what_the_checkpoint_quantises():
    report = with_config("vllm_gpt_oss_stock")
    assert project(report, weights="mxfp4").gpu_us == approx(project(report).gpu_us)
    changed = project(report, weights="bf16").ops.query("change_us != 0")
    assert set(changed.op) == {"experts_gate_up", "experts_down"}


def test_all_experts_count_as_memory():
    config = read_json(case_folder("vllm_qwen3_moe_own") / "config.json")
    layer = 2048 * (5120 + 4096 + 128) + 128 * 3 * 2048 * 768
    weights = config["num_hidden_layers"] * layer + 2 * 2048 * config["vocab_size"]
    assert project(with_config("vllm_qwen3_moe_own"), requests=1).weights_gib == approx(2 * weights / GIB)


def test_more_ranks_than_kv_heads_copy_the_cache():
    four, eight = (project(with_config("vllm_qwen3_moe_own"), tensor_parallel=ranks) for ranks in (4, 8))
    assert four.cache_gib == eight.cache_gib == approx(project(with_config("vllm_qwen3_moe_own")).cache_gib / 4)
    assert row(eight, "router").change_us == 0


def test_states_follow_the_requests_and_not_the_context():
    report = with_config("vllm_granite_hybrid_stock")
    assert row(project(report, context_length=50_000), "linear_attention").change_us == 0
    assert row(project(report, requests=240), "linear_attention").scaled == "bytes x10.00"
    states = 3 * (64 * 128 * 64 + 4352 * 3) * 2
    assert project(report, requests=1, context_length=100).cache_gib == approx((states + 100 * 2048) / GIB, rel=1e-3)


def test_a_speculative_step_includes_its_draft():
    report = with_config("vllm_llama_eagle_recorded")
    found, verify = project(report, requests=48), report.steps.query("phase == 'verify' and requests == 24")
    assert set(found.ops.phase) == {"verify", "draft"}
    assert found.ops.before_us[found.ops.phase == "verify"].sum() == approx(verify.gpu_us.median(), rel=0.05)
    assert found.padded_tokens == 48 * 4
    assert any("includes the draft model" in text for text in found.assumptions)


def test_without_a_kv_length_only_the_context_cannot_change():
    report, informed = with_config("vllm_gpt_oss_stock", None), with_config("vllm_gpt_oss_stock")
    found = project(report, requests=96)
    assert found.gpu_us == approx(project(informed, requests=96).gpu_us, rel=0.1)
    assert (found.cache_gib, found.fits) == (None, None)
    with pytest.raises(TraceError, match="--measured-context-length"):
        project(report, context_length=4096)


def test_an_attention_with_no_model_refuses_another_context():
    with pytest.raises(TraceError, match="KV length"):
        project(case_report("sglang_llama_eagle_own"), context_length=4096)


def test_without_shapes_it_says_how_to_get_them():
    with pytest.raises(TraceError, match=r"needs shapes.*--model-config.*--capture.*record"):
        project(case_report("vllm_gpt_oss_stock"))


def test_training_is_refused():
    with pytest.raises(TraceError, match=r"no whole decode step.*train"):
        project(case_report("train"))


def test_a_wrong_measured_gpu_is_passed_on():
    found = project(quietly(case_folder("moe_mla_ops"), device="B200"))
    assert any("the trace ran on H200" in sentence for sentence in found.assumptions)


def test_the_refusal_names_a_config_that_does_not_fit():
    report = quietly(case_folder("vllm_gpt_oss_stock"), model_config=case_folder("vllm_granite_hybrid_stock"))
    with pytest.raises(TraceError, match=r"needs shapes.*config\.json does not fit this trace"):
        project(report)


def test_a_very_wide_range_begins_near_the_sum_of_its_ops_least_times():
    report = quietly(case_folder("moe_mla_streams"), context_length=1)
    found = project(report, context_length=300, weights="nvfp4")
    assert found.gpu_us > 10 * found.gpu_us_min
    assert found.gpu_us_min > 0.4 * found.ops.after_us_min.sum() > 0
    assert found.tokens_per_s_max > found.tokens_per_s
