"""Stand-alone calls of vLLM 0.26's kernels, for `measure_bytes_gpu.py`. Operands far exceed the L2 cache.

Each case returns its step's mark and a function that launches the kernels.
"""

from importlib import import_module

import torch

CASES = {}
FLA, MAMBA = "vllm.third_party.flash_linear_attention.ops", "vllm.model_executor.layers.mamba.ops"
FP32, FP8 = torch.float32, torch.float8_e4m3fn
PROMPTS, PROMPT = 8, 4096
TOKENS = PROMPTS * PROMPT


def case(function):
    CASES[function.__name__] = function
    return function


def values(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16).mul_(0.1).to(dtype)


def integers(*bounds):
    return torch.arange(*bounds, device="cuda", dtype=torch.int32)


def slots(requests):
    """Every other slot of a pool twice as large, so that the pool's size cannot pass for the traffic. 0 is padding."""
    return integers(1, 2 * requests, 2)


def step(phase, requests, queries, keys):
    sums = {"n": 1, "sq": queries, "sk": keys, "sqsq": queries**2, "sqsk": queries * keys}
    return f"tracelens_step[phase={phase} {' '.join(f'{phase[0]}_{k}={requests * v}' for k, v in sums.items())}]"


def prefill():
    """Return the mark of the prompts, and their bounds."""
    return step("prefill", PROMPTS, PROMPT, PROMPT), integers(0, TOKENS + 1, PROMPT)


def tune_only_tiles(*modules):
    """Keep the tile sizes that Triton tries, but one number of warps and stages. All would take minutes to compile."""
    from triton.runtime import Autotuner, Heuristics

    for module in modules:
        for kernel in vars(import_module(module)).values():
            tuner = kernel.fn if isinstance(kernel, Heuristics) else kernel
            if isinstance(tuner, Autotuner):
                usual = [config for config in tuner.configs if (config.num_warps, config.num_stages) == (4, 3)]
                tuner.configs = usual or tuner.configs


@case
def delta_decode():
    run, n = import_module(f"{FLA}.fused_recurrent").fused_recurrent_gated_delta_rule_packed_decode, 256
    gates = values(n, 32), values(n, 32), values(32, dtype=FP32), values(32)
    state, out = values(2 * n, 32, 128, 128, dtype=FP32), values(n, 1, 32, 128)
    arguments = (values(n, 64 * 128), *gates, 0.1, state, out, slots(n), True)
    return step("decode", n, 1, 1000), lambda: run(*arguments)


@case
def delta_prefill():
    run, (mark, bounds) = import_module(f"{FLA}.chunk").chunk_gated_delta_rule, prefill()
    stages = "cumsum", "chunk_scaled_dot_kkt", "solve_tril", "wy_fast", "chunk_delta_h", "chunk_o"
    tune_only_tiles(*(f"{FLA}.{stage}" for stage in stages))
    qkv = values(1, TOKENS, 16, 128), values(1, TOKENS, 16, 128), values(1, TOKENS, 32, 128)
    gates = -values(1, TOKENS, 32, dtype=FP32).abs(), values(1, TOKENS, 32, dtype=FP32).sigmoid()
    state = values(PROMPTS, 32, 128, 128, dtype=FP32)
    return mark, lambda: run(*qkv, *gates, initial_state=state, output_final_state=True, cu_seqlens=bounds)


@case
def kda_decode():
    run, n = import_module(f"{FLA}.kda").fused_recurrent_kda, 256
    qkv = [values(1, n, 32, 128) for _ in range(3)]
    gates = -values(1, n, 32, 128, dtype=FP32).abs(), values(1, n, 32, dtype=FP32).sigmoid()
    state = values(2 * n, 32, 128, 128, dtype=FP32)
    more = {"initial_state": state, "cu_seqlens": integers(n + 1), "ssm_state_indices": slots(n)}
    return step("decode", n, 1, 1000), lambda: run(*qkv, *gates, **more)


@case
def mamba2_decode():
    run, n = import_module(f"{MAMBA}.mamba_ssm").selective_state_update, 256
    x, dt, decay = values(n, 64, 64), values(n, 64, 1).expand(-1, -1, 64), -values(64, 1, 1, dtype=FP32).abs()
    per_head = [values(64, 1).expand(-1, 64) for _ in range(2)]
    arguments = values(2 * n, 64, 64, 128), x, dt, decay.expand(-1, 64, 128), values(n, 8, 128), values(n, 8, 128)
    more = {"dt_softplus": True, "state_batch_indices": slots(n), "out": torch.empty_like(x)}
    return step("decode", n, 1, 1000), lambda: run(*arguments, *per_head, **more)


@case
def mamba1_decode():
    run, n, width = import_module(f"{MAMBA}.mamba_ssm").selective_state_update, 1024, 8192
    x, decay = values(n, width), -values(width, 16, dtype=FP32).abs()
    arguments = values(2 * n, width, 16), x, values(n, width), decay, values(n, 16), values(n, 16)
    per_channel = [values(width, dtype=FP32) for _ in range(2)]
    more = {"z": values(n, width), "dt_softplus": True, "state_batch_indices": slots(n), "out": torch.empty_like(x)}
    return step("decode", n, 1, 1000), lambda: run(*arguments, *per_channel, **more)


@case
def mamba1_prefill():
    run, (mark, bounds), width = import_module(f"{MAMBA}.mamba_ssm").selective_scan_fn, prefill(), 4096
    x, dt, z = (values(width, TOKENS) for _ in range(3))
    arguments = x, values(2 * PROMPTS, width, 16), dt, -values(width, 16, dtype=FP32).abs()
    arguments += values(16, TOKENS), values(16, TOKENS), values(width, dtype=FP32), z, values(width, dtype=FP32), True
    more = {"cache_indices": slots(PROMPTS), "has_initial_state": slots(PROMPTS) > 0}
    return mark, lambda: run(*arguments, query_start_loc=bounds, **more)


@case
def mamba2_prefill():
    run, (mark, bounds), chunk = import_module(f"{MAMBA}.ssd_combined").mamba_chunk_scan_combined_varlen, prefill(), 256
    x, per_prompt = values(TOKENS, 64, 64), PROMPT // chunk
    arguments = x, values(TOKENS, 64), -values(64, dtype=FP32).abs(), values(TOKENS, 8, 128), values(TOKENS, 8, 128)
    chunks = integers(0, TOKENS + 1, chunk), integers(per_prompt - 1, TOKENS // chunk, per_prompt)
    arguments += chunk, bounds, *chunks, integers(TOKENS // chunk) // per_prompt, torch.empty_like(x)
    more = {"D": values(64), "dt_bias": values(64), "dt_softplus": True, "state_dtype": torch.bfloat16}
    return mark, lambda: run(*arguments, **more)


@case
def conv_decode():
    run, n, width = import_module(f"{MAMBA}.causal_conv1d").causal_conv1d_update, 4096, 8192
    arguments = values(n, width), values(2 * n, 3, width).transpose(1, 2), values(width, 4), None, "silu", slots(n)
    return step("decode", n, 1, 1000), lambda: run(*arguments)


@case
def conv_prefill():
    run, (mark, bounds), width = import_module(f"{MAMBA}.causal_conv1d").causal_conv1d_fn, prefill(), 8192
    arguments = values(TOKENS, width).t(), values(width, 4), None, values(2 * PROMPTS, 3, width).transpose(1, 2)
    arguments += bounds, slots(PROMPTS), slots(PROMPTS) > 0
    return mark, lambda: run(*arguments)


@case
def gated_norm():
    run = import_module(f"{FLA}.layernorm_guard").rmsnorm_fn
    arguments = values(TOKENS * 32, 128), values(128), None, values(TOKENS * 32, 128)
    return prefill()[0], lambda: run(*arguments)


@case
def sparse_mla():
    run, n, keys = import_module("vllm.v1.attention.ops.flashmla").flash_mla_sparse_fwd, 128, 8192
    picked = torch.rand(n, keys, device="cuda").topk(2048).indices.int() + integers(n)[:, None] * keys
    arguments = values(n, 128, 576), values(n * keys, 1, 576), picked[:, None], 0.1
    return step("decode", n, 1, keys), lambda: run(*arguments)


@case
def indexer():
    deep_gemm, n, keys, page = import_module("vllm.utils.deep_gemm"), 128, 32768, 64
    cache = torch.randint(64, (n * keys // page, page, 1, 132), device="cuda", dtype=torch.uint8)
    lengths, pages = torch.full((n, 1), keys, device="cuda", dtype=torch.int32), integers(len(cache)).view(n, -1)
    units = torch.cuda.get_device_properties(0).multi_processor_count
    schedule = deep_gemm.get_paged_mqa_logits_metadata(lengths, page, units)
    arguments = (values(n, 1, 64, 128, dtype=FP8), None), cache, values(n, 64, dtype=FP32), lengths, pages, schedule
    return step("decode", n, 1, keys), lambda: deep_gemm.fp8_fp4_paged_mqa_logits(*arguments, keys, False)


@case
def grouped_gemm():
    """256 tokens go to 8 of 64 experts. Each expert's 32 rows are padded to 128."""
    deep_gemm, experts, n, k = import_module("vllm.utils.deep_gemm"), 64, 2048, 7168
    rows, ids = integers(experts * 128), integers(256 * 8).view(256, 8) % experts
    x = values(len(rows), k, dtype=FP8), torch.ones(len(rows), k // 128, device="cuda")
    weights = values(experts, n, k, dtype=FP8), torch.ones(experts, n // 128, k // 128, device="cuda")
    arguments = x, weights, values(len(rows), n), torch.where(rows % 128 < 32, rows // 128, -1)

    def run():
        with torch._C._profiler._RecordFunctionFast("moe_layer", [ids]):  # a server's op shows the ids in this way
            deep_gemm.m_grouped_fp8_gemm_nt_contiguous(*arguments)

    return step("decode", 256, 1, 1000), run


@case
def inductor_slice():
    run, x = torch.compile(lambda x: x[:, :2048] * 2), values(2 * TOKENS, 8192)
    return prefill()[0], lambda: run(x)
