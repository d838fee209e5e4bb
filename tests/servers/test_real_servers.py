"""Profiles of real vLLM and SGLang servers, against arithmetic on their config.json."""

import shutil
from functools import cache

import pytest

from tests.cases import case_folder, read_json
from tests.reports import quietly

REQUESTS, CONTEXT, DRAFT_TOKENS = 24, 1665, 4
PROMPT_TOKENS = sum(1200 + 40 * request for request in range(REQUESTS))
SPECULATIVE = ["vllm_llama_eagle_recorded", "sglang_llama_eagle_own"]
# The graph that held 24 requests. The servers captured graphs for 8 and 32, and vLLM's speculative one also for 24.
PADDED_TOKENS = {
    "vllm_qwen3_moe_own": 32,
    "vllm_llama_breakable_recorded": 32,
    "sglang_qwen3_moe_recorded": 32,
    "vllm_llama_eagle_recorded": 24 * DRAFT_TOKENS,
    "sglang_llama_eagle_own": 32 * DRAFT_TOKENS,
}


@cache
def report_of(case, **options):
    folder = case_folder(case)
    if not case.endswith("recorded"):
        options["model_config"] = folder
    if case.startswith("sglang"):
        options["context_length"] = CONTEXT
    return quietly(folder / "replay.json.gz", **options)


def full_step(case):
    steps = report_of(case).steps
    return steps[steps.phase.isin(["decode", "verify"]) & (steps.requests == REQUESTS)].iloc[1]


def weights_per_token(config):
    """The weights of the layers that one token is multiplied by."""
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    attention = hidden * config.get("head_dim", hidden // heads) * 2 * (heads + config["num_key_value_heads"])
    if experts := config.get("num_local_experts", config.get("num_experts")):
        mlp = hidden * (experts + 3 * config["num_experts_per_tok"] * config["moe_intermediate_size"])
    else:
        mlp = 3 * hidden * config["intermediate_size"]
    return config["num_hidden_layers"] * (attention + mlp)


@pytest.mark.parametrize("case", PADDED_TOKENS)
def test_a_step_has_the_flops_of_its_padded_batch(case):
    config, step = read_json(case_folder(case) / "config.json"), full_step(case)
    logit_rows = PADDED_TOKENS[case] if case.startswith("sglang") else step.tokens  # vLLM's LM head is not in the graph
    head = logit_rows * config["hidden_size"] * config["vocab_size"]
    ops = report_of(case, steps=int(step.step)).ops
    flops = ops.flops[ops.category.isin(["GEMM", "MoE_fused", "MoE_unfused"])].sum()
    assert step.padded_tokens == PADDED_TOKENS[case]
    assert flops == pytest.approx(2 * (PADDED_TOKENS[case] * weights_per_token(config) + head), rel=0.002)
    assert report_of(case).graphs.padded_tokens.notna().all()


@pytest.mark.parametrize("case", SPECULATIVE)
def test_a_verify_step_has_its_tokens_and_reads_the_kv_cache_once(case):
    step = full_step(case)
    ops = report_of(case, steps=int(step.step)).ops
    layers, bytes_per_token = 4, 2 * 8 * 128 * 2  # K and V of 8 heads of 128, in bf16
    assert (step.phase, step.tokens) == ("verify", REQUESTS * DRAFT_TOKENS)
    assert ops.bytes[ops.category == "SDPA_fwd"].sum() == pytest.approx(
        layers * REQUESTS * CONTEXT * bytes_per_token, rel=0.03
    )


@pytest.mark.parametrize("case", SPECULATIVE)
def test_the_draft_models_prefill_is_a_draft_step_without_tokens(case):
    steps = report_of(case).steps
    prompts = steps[steps.phase.isin(["prefill", "mixed"])]
    assert prompts.tokens.sum() == pytest.approx(PROMPT_TOKENS, rel=0.01)  # vLLM's mixed steps also verify some
    assert set(steps.phase[prompts.index + 1]) == {"draft"}
    assert steps.tokens[steps.phase == "draft"].isna().all()


def test_each_pass_of_the_draft_model_reads_its_kv_cache():
    case = "vllm_llama_eagle_recorded"
    ops = report_of(case, steps=int(full_step(case).step) + 1).ops
    passes, bytes_per_token = DRAFT_TOKENS - 1, 2 * 8 * 128 * 2  # of its one layer
    assert set(ops.phase) == {"draft"}
    assert ops.bytes[ops.category == "SDPA_fwd"].sum() == pytest.approx(
        passes * REQUESTS * CONTEXT * bytes_per_token, rel=0.03
    )


def test_a_vllm_trace_without_a_capture_names_the_v2_runner():
    messages = report_of("vllm_gpt_oss_stock").diagnostics.set_index("code").message
    assert "V2 model runner writes no capture" in messages["no_capture"]
    assert "tracelens-graph record" in messages["no_capture"]


def test_the_names_of_capture_files_change_no_link(tmp_path):
    case = "sglang_llama_eagle_own"
    (tmp_path / "capture").mkdir()
    names = ["sweep_bs256.json.gz", "bs_8.json.gz", "stage_rank3.json.gz"]
    for path, name in zip(sorted(case_folder(case).glob("graph_capture_profile/*")), names, strict=True):
        shutil.copy(path, tmp_path / "capture" / name)
    renamed = quietly(case_folder(case) / "replay.json.gz", capture=tmp_path / "capture").graphs
    assert renamed.drop(columns="capture").equals(report_of(case).graphs.drop(columns="capture"))
