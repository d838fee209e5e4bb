"""Small models, and the traces that a stock server leaves of them: replays with no shapes and no grids."""

import json
from dataclasses import dataclass

from tests.builders import annotation, api, kernel, write_trace
from tests.cases import write_json
from tests.reports import ROUND_GPU, quietly

GEMM = "Cijk_Alik_Bljk_BBS_BH_MT64x32x128"
PLAIN_GEMM = "matmul_kernel"  # says nothing of its dtypes
SPLIT_K = "void cublasLt::splitKreduce_kernel<32, 16>()"
NORM, ADD_NORM = "rms_norm_kernel", "fused_add_rms_norm_kernel"
ROPE, CACHE, ATTENTION = "rotary_embedding_kernel", "reshape_and_cache_kernel", "paged_attention_kernel"
MLA, ACT, TOP_K, EXPERTS = "flash_fwd_splitkv_mla_kernel", "act_and_mul_kernel", "topk_softmax", "fused_moe_kernel"
EMBEDDING = "void at::native::vectorized_gather_kernel<16, long>()"
ARGMAX = "void at::native::reduce_kernel<512, 1, at::native::ArgMaxOps<float>>()"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"

# Widths that all differ, so that a swapped role shows.
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 512,
    "intermediate_size": 1408,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 10000,
    "torch_dtype": "bfloat16",
}
QWEN3 = {**LLAMA, "model_type": "qwen3", "head_dim": 128}
MIXTRAL = {**LLAMA, "model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
QWEN3_MOE = {**QWEN3, "model_type": "qwen3_moe", "num_experts": 16, "num_experts_per_tok": 4}
QWEN3_MOE["moe_intermediate_size"] = 96
GPT_OSS = {**MIXTRAL, "model_type": "gpt_oss", "head_dim": 32, "sliding_window": 128}
GPT_OSS["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}
DEEPSEEK = {
    **LLAMA,
    "model_type": "deepseek_v3",
    "q_lora_rank": 192,
    "kv_lora_rank": 128,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 32,
    "v_head_dim": 48,
    "first_k_dense_replace": 1,
    "n_routed_experts": 16,
    "n_shared_experts": 2,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 160,
}

PLAIN = [GEMM, ROPE, CACHE, ATTENTION, GEMM]
QK_NORMED = [GEMM, NORM, NORM, ROPE, CACHE, ATTENTION, GEMM]
ABSORBED = [GEMM, NORM, NORM, GEMM, GEMM, ROPE, MLA, GEMM, GEMM]
DENSE = [GEMM, ACT, GEMM]
ROUTED = [GEMM, TOP_K, EXPERTS, ACT, EXPERTS]


CONV, SCAN, GATED_NORM = (
    "_causal_conv1d_update_kernel",
    "fused_recurrent_gated_delta_rule_fwd",
    "_layer_norm_fwd_kernel",
)
RECURRENT = [CONV, SCAN, GATED_NORM, GEMM]  # what follows a recurrent layer's first projections
DETAILED = (
    "execute_8_context_0(sq0sk0sqsq0sqsk0)_generation_8(sq8sk8000sqsq8sqsk8000)"  # vLLM; 8 requests of 1000 tokens
)


def blocks_in_turn(*blocks):
    """A pass's kernels, with a norm before each block."""
    return [EMBEDDING, *(kernel for block in blocks for kernel in (ADD_NORM, *block)), ADD_NORM, GEMM]


def forward(attention=PLAIN, blocks=(DENSE,) * 4, reduce=(), head=(GEMM,)):
    """A pass's kernels, with a layer for each feed-forward block. A kernel is a name, or a name and a duration."""
    kernels = [EMBEDDING]
    for number, block in enumerate(blocks):
        kernels += [ADD_NORM if number else NORM, *attention, *reduce, ADD_NORM, *block, *reduce]
    return [*kernels, ADD_NORM, *head]


def renamed(kernels, old, new):
    return [new if name == old else name for name in kernels]


@dataclass
class Eager:
    kernel: str


def step_events(steps):
    """A step is its annotation, then its launches: a graph's kernels or an eager one.

    A kernel takes 100 us, unless it is a tuple of its name, its duration and perhaps its `stream` and `grid`.
    """
    events, at, correlation = [], 10, 0
    for name, *launches in steps:
        events += [annotation(name, at, len(launches) + 1)] if name else []
        for host, launch in enumerate(launches, at + 1):
            correlation += 1
            is_eager = isinstance(launch, Eager)
            events.append(api(correlation, host, 0.5, "hipLaunchKernel" if is_eager else "hipGraphLaunch"))
            for each in [launch.kernel] if is_eager else launch:
                kernel_name, duration, *more = (each, 100) if isinstance(each, str) else each
                events.append(kernel(kernel_name, correlation, at + 50, duration, **{"stream": 0, **dict(*more)}))
                at += duration
    return events


def analyze_events(folder, config, events, world=None, **options):
    keys = {"distributedInfo": {"rank": 0, **world}} if world else {}
    return quietly(
        write_trace(folder / "trace.json", events, **keys),
        model_config=write_json(folder / "config.json", config),
        **{"device": write_json(folder / "gpu.txt", ROUND_GPU), "capture": False, **options},
    )


def serve(folder, config, *steps, **options):
    return analyze_events(folder, config, step_events(steps), **options)


def decode(folder, config, kernels, requests=8, **options):
    return serve(folder, config, (f"step[DECODE bs={requests}]", kernels), **options)


def gemms(report):
    """M, N and K by role."""
    rows = report.ops[(report.ops.category == "GEMM") & report.ops.role.notna()]
    pairs = zip(rows.role, map(json.loads, rows.input_dims), strict=True)
    found = {(role, *(dims[0][-2], *dims[1][:-3:-1])) for role, dims in pairs}
    assert len(found) == rows.role.nunique(), found
    return {role: tuple(sizes) for role, *sizes in found}


def rows_by_step(report, role):
    events = report.events[report.events.role == role].drop_duplicates(["step", "input_dims"])
    return [json.loads(dims)[0][0] for dims in events.input_dims]


def total(report, role, column):
    return report.ops[column][report.ops.role == role].sum(min_count=1)


def assumptions(report, role):
    return " ".join(report.ops.assumptions[report.ops.role == role].dropna())


def message(report, code):
    return " ".join(report.diagnostics.message[report.diagnostics.code == code])
