"""vLLM."""

import json
import re
from dataclasses import replace

from tracelens_graph.servers.action import (
    BLACKWELL,
    BLOCK_SCALES,
    BUSY_OP,
    COMPILED,
    DECODING,
    EXPERTS,
    FAR_TRITON_EXPERTS,
    HOPPER,
    MI300_AND_LATER,
    QUANTISABLE,
    SLOW_OP,
    TRITON_EXPERTS,
    WIDE_CACHE,
    Action,
    Facts,
)
from tracelens_graph.servers.server import (
    CaptureLabel,
    Ladder,
    Server,
    Startup,
    next_size,
    round_up,
    tokens_per_request,
)
from tracelens_graph.servers.step_load import NUMBER, Lengths, StepLoad

_STEP = re.compile(rf"execute_(?:\d+_)?context_{NUMBER}\(([^)]*)\)_generation_{NUMBER}\(([^)]*)\)")
_TOKENS = re.compile(NUMBER)
_SUMS = re.compile(rf"(sqsq|sqsk|sq|sk){NUMBER}")
_OLD_STEP = re.compile(rf"execute_new_{NUMBER}_cached_{NUMBER}")
_PLAIN_STEP = re.compile(r"execute_(?:diffusion_\d|.*context_\d.*generation_\d)")  # with no readable batch
_CAPTURE = re.compile(r"capture_(\d{1,9})(?:_(.*))?")  # the tokens, then a mode such as FULL or draft_PIECEWISE
_GRAPH_SIZES: Ladder = ((2, 1), (8, 4), (256, 8), (None, 16))
# On SM 10.x, release 0.35 has its own sizes for prefill, in tokens, and for decode, in requests.
_SM10_PREFILL_SIZES: Ladder = ((2, 1), (4, 4), *((64 << n, 8 << n) for n in range(5)), (7680, 256), (None, 512))
_SM10_DECODE_SIZES: Ladder = ((6, 1), (16, 2), (48, 4), (128, 8), (352, 16), (None, 32))
_CAPTURE_ADVICE = (
    "vLLM's capture_torch_profiler works only with its V1 model runner. The V2 model runner writes no capture at all: "
    "it is the default for dense models in 0.26, and from 0.34 the option has no effect. The recorder works with both."
)
_RANK_ADVICE = "vLLM's capture_torch_profiler writes a capture only on each host's first GPU."
_LAUNCH = Startup(
    package="vllm",
    commands=(
        r"vllm[\"']? (?:serve|run-batch|bench (?:latency|throughput))",
        r"vllm\.entrypoints\.[\w.]*_server",
    ),
    eager_flags={(): ("--enforce-eager",)},
    images=("vllm-openai",),
)


def _read_step(name: str) -> StepLoad | None:
    if found := _STEP.match(name):
        return StepLoad.of(_lengths(int(found[1]), found[2]), _lengths(int(found[3]), found[4]))
    if found := _OLD_STEP.match(name):
        # A cached request may still be in its prefill, so only a batch of new ones has a certain phase.
        new, cached = int(found[1]), int(found[2])
        return StepLoad("unknown" if cached else "prefill" if new else "idle", new + cached)
    return StepLoad() if _PLAIN_STEP.match(name) else None


def _lengths(requests: int, text: str) -> Lengths | None:
    """`text` is the group's tokens or, in a detailed annotation, its sums."""
    if not requests:
        return None
    if tokens := _TOKENS.match(text):
        return Lengths(requests, int(tokens[1]))
    return Lengths(requests, **{key: int(value) for key, value in _SUMS.findall(text)})


def _read_capture(name: str) -> CaptureLabel | None:
    if not (found := _CAPTURE.fullmatch(name)):
        return None
    mode = found[2] or ""
    return CaptureLabel(int(found[1]), mode, is_auxiliary=mode.endswith(("_FULL", "_PIECEWISE")))


def _padded_tokens(phase: str, tokens: int, requests: int) -> int:
    """With speculation, each graph size is rounded up to whole requests."""
    each = tokens_per_request(phase, tokens, requests)
    return round_up(next_size(tokens - each + 1, _GRAPH_SIZES), each)


def _padded_tokens_on_sm10(phase: str, tokens: int, requests: int) -> int:
    each = tokens_per_request(phase, tokens, requests)
    if phase in ("prefill", "mixed") or tokens != each * requests:
        return next_size(tokens, _SM10_PREFILL_SIZES)
    return each * next_size(requests, _SM10_DECODE_SIZES)


def _with_pass(name: str, *, partition: bool = False) -> str:
    """Return the flag that turns on a compiler pass. Passes over the cache write need Inductor's graph partition."""
    config = {"pass_config": {name: True}} | ({"use_inductor_graph_partition": True} if partition else {})
    return f"`--compilation-config '{json.dumps(config)}'`"


_HOST_WAITS = "between_launches|between_steps"
_GRAPHS = (
    Action(
        "Add $tokens to the graph sizes: `--cudagraph-capture-sizes` takes the whole list",
        Facts(kind="padding"),
        release="from vLLM 0.11.1",
    ),
    Action(
        "Decode steps run without graphs: drop `--enforce-eager`, or raise `--max-cudagraph-capture-size` to $tokens",
        Facts(cause=_HOST_WAITS, phase="decode|verify", graphs="none", tokens="."),
        release="from vLLM 0.11.1",
    ),
    Action(
        "These steps run without graphs: raise `--max-cudagraph-capture-size` to $tokens, without `--enforce-eager`",
        Facts(cause="between_launches", phase="prefill|mixed", graphs="none", tokens="."),
        release="from vLLM 0.11.1",
    ),
    Action(
        "Decode graphs run in pieces: they need `cudagraph_mode` FULL_AND_PIECEWISE, and an attention back end that "
        "allows it; the log says why vLLM lowered the mode",
        Facts(cause=f"{_HOST_WAITS}|between replays", phase="decode|verify", graphs="pieces"),
        release="in vLLM 0.10.1",
    ),
    Action(
        "The model runs neither compiled nor in graphs: drop `--enforce-eager`",
        Facts(kind="fusion|idle", graphs="none"),
        Facts(names=COMPILED),
        release="in vLLM 0.10",
    ),
    Action(
        "Prepare each step during the one before: `--async-scheduling`",
        Facts(cause=_HOST_WAITS, phase=DECODING, release=r"^0\.1[0-3]\."),
        release="in vLLM 0.10; the default from 0.14",
    ),
    Action(
        "Keep the RoPE table in bf16: VLLM_ROCM_USE_AITER_TRITON_ROPE=1 casts it once",
        Facts(cause="constant table", gpu="AMD", names="aiter"),
        Facts(names="aiter.*(rope|rotary)"),
        release="in vLLM 0.25",
    ),
    Action(
        "Build the RoPE table in the model's dtype: change `dtype` in the model's call of get_rope",
        Facts(cause="constant table"),
        release="in vLLM 0.26",
    ),
)
# A pass runs only in a compiled model. `names` is a single pattern, so two demands on it are two lookaheads.
_COMPILED_WITH_AITER = rf"\A(?=[\s\S]*{COMPILED})(?=[\s\S]*aiter)"
_PASSES = (
    Action(
        f"Fuse RoPE with the cache write: {_with_pass('fuse_rope_kvcache', partition=True)}",
        Facts(kind="fusion", gpu="AMD", kernel="(rotary|rope).* > reshape_and_cache", names=_COMPILED_WITH_AITER),
        Facts(names="rope.*(kv_?cache|reshape_and_cache)"),
        release="from vLLM 0.17",
    ),
    Action(
        f"Fuse the padding into the norm before it: {_with_pass('fuse_act_padding')}",
        Facts(kind="fusion|_bound", gpu="AMD", kernel="^triton_poi_fused_constant_pad_nd", names="aiter.*rms_?norm"),
        Facts(names="rms_?norm_pad"),
        release="from vLLM 0.16",
    ),
    Action(
        f"Fuse RoPE with the cache write: {_with_pass('fuse_rope_kvcache_cat_mla', partition=True)}",
        Facts(kind="fusion", kernel="(rotary|rope|triton_poi).* > concat_and_cache_mla", names=COMPILED),
        Facts(names="concat_and_cache_mla_rope|indexer"),
        release="from vLLM 0.22",
    ),
    Action(
        f"If Q and K are normalised per head, fuse that with RoPE: {_with_pass('enable_qk_norm_rope_fusion')}",
        Facts(
            kind="fusion",
            kernel=r"(rms_?norm|triton_red|triton_per)\S* > (rotary|triton_poi)\S* > (\S+ > )?reshape_and_cache",
            names=COMPILED,
        ),
        Facts(names="qk_?norm_?rope"),
        release="from vLLM 0.11.1",
    ),
    Action(
        f"Fuse the norm with the quantiser: {_with_pass('fuse_norm_quant')}",
        Facts(kind="fusion", kernel=r"rms_norm_kernel\S* > \S*(scaled_fp8|per_token_group)_quant", names=COMPILED),
        Facts(names="^(?!triton_).*rms_?norm.*quant"),
        release="from vLLM 0.12",
    ),
    Action(
        f"Fuse the activation with the quantiser: {_with_pass('fuse_act_quant')}",
        Facts(kind="fusion", kernel=r"act_and_mul\S* > \S*(scaled_fp8|per_token_group)_quant", names=COMPILED),
        Facts(names="^(?!triton_).*(act|silu)_(and_)?mul.*quant"),
        release="from vLLM 0.12",
    ),
    Action(
        f"Fuse the all-reduce with the norm after it, with FlashInfer installed: {_with_pass('fuse_allreduce_rms')}",
        Facts(
            kind="communication",
            gpu=f"{HOPPER}|{BLACKWELL}",
            kernel="all_?reduce|cross_device_reduce",
            phase=DECODING,
            names=COMPILED,
        ),
        Facts(names="all_?reduce.*(fusion|norm)"),
        release="from vLLM 0.12",
    ),
    Action(
        "Send large all-reduces in 8 bits, and check the accuracy: VLLM_ROCM_QUICK_REDUCE_QUANTIZATION=INT8",
        Facts(kind="communication", gpu=MI300_AND_LATER, kernel="nccl|rccl|cross_device_reduce", phase="prefill|mixed"),
        Facts(names="quick_?reduce|allreduce_prototype"),
        release="in vLLM 0.10",
    ),
)
_MXFP4_IN_TRITON = Facts(kind=SLOW_OP, kernel="matmul_ogs.*mxfp4")
_EXPERTS = (
    Action(
        "Use AITER's kernels for experts, norms and attention: VLLM_ROCM_USE_AITER=1",
        TRITON_EXPERTS | Facts(gpu=MI300_AND_LATER),
        Facts(names="aiter", speed="near"),
        release="in vLLM 0.10",
    ),
    Action(
        "Compare with DeepGEMM's experts: `--moe-backend deep_gemm`",
        TRITON_EXPERTS | Facts(kind="compute_bound", gpu=HOPPER, dtype="^fp8", names=BLOCK_SCALES),
        release="from vLLM 0.17",
    ),
    Action(
        "Compare with TensorRT-LLM's experts: `--moe-backend flashinfer_trtllm`",
        Facts(kind=SLOW_OP, gpu=BLACKWELL, category=EXPERTS, kernel="^fused_moe_kernel|matmul_ogs|marlin"),
        Facts(speed="near", dtype="int|fp16"),
        release="from vLLM 0.17",
    ),
    Action(
        "Tune the MoE config for $shape on $device: run benchmark_moe.sh from `--format tuning`, then set "
        "VLLM_TUNED_CONFIG_FOLDER",
        FAR_TRITON_EXPERTS,
        release="in vLLM 0.10.2",
    ),
    Action(
        'If the log says "Using default MoE config", tune one with benchmark_moe.py and set VLLM_TUNED_CONFIG_FOLDER',
        TRITON_EXPERTS | Facts(kind="no_roofline"),
        release="in vLLM 0.10.2",
    ),
    Action(
        "Compare with the other MXFP4 experts: `--moe-backend flashinfer_cutlass`, or `marlin` for small batches",
        _MXFP4_IN_TRITON | Facts(gpu=HOPPER),
        release="in vLLM 0.26",
    ),
    Action(
        "Compare with AITER's MXFP4 experts: VLLM_ROCM_USE_AITER=1 and `--moe-backend aiter`",
        _MXFP4_IN_TRITON | Facts(gpu=r"AMD 9\.5"),
        release="in vLLM 0.26",
    ),
    Action(
        "Compare with AITER's MXFP4 experts: VLLM_ROCM_USE_AITER=1 and `--moe-backend aiter_triton_mxfp4_bf16`",
        _MXFP4_IN_TRITON | Facts(gpu=r"AMD 9\.4"),
        release="from vLLM 0.30",
    ),
)
_PRODUCTS = (
    Action(
        "Compare with DeepGEMM for these block-scaled weights: `--linear-backend deep_gemm`",
        Facts(kind=BUSY_OP, gpu=HOPPER, category="GEMM", kernel="fp8_blockwise|w8a8.*block", speed="far"),
        release="from vLLM 0.22",
    ),
    Action(
        "Compare with Marlin, which is made for small batches: `--linear-backend marlin`",
        Facts(kind="memory_bound", category="GEMM", dtype="int4", names="machete", speed="far"),
        Facts(kernel="marlin"),
        release="from vLLM 0.22",
    ),
    *(
        Action(
            "Quantise the weights, and check the accuracy: `--quantization fp8`",
            *case,
            release="in vLLM 0.10; 0.35 prefers the name fp8_per_tensor",
        )
        for case in QUANTISABLE
    ),
)
_TRITON_ATTENTION = Facts(kind=SLOW_OP, category="SDPA_fwd", kernel="^kernel_unified_attention")
_ATTENTION = (
    Action(
        "Compare with FlashAttention 3, if it takes this model: `--attention-backend FLASH_ATTN`",
        _TRITON_ATTENTION | Facts(gpu=HOPPER),
        Facts(speed="near"),
        release="from vLLM 0.13",
    ),
    Action(
        "Compare with FlashInfer, if it takes this model: `--attention-backend FLASHINFER`",
        _TRITON_ATTENTION | Facts(gpu=BLACKWELL),
        Facts(speed="near"),
        release="from vLLM 0.13",
    ),
    Action(
        "Compare with FlashMLA: `--attention-backend FLASHMLA`",
        Facts(kind=SLOW_OP, gpu=HOPPER, category="MLA", kernel="^_fwd_(grouped_)?kernel"),
        Facts(speed="near"),
        release="from vLLM 0.13",
    ),
    Action(
        "Halve the KV cache's bytes, and check the accuracy: `--kv-cache-dtype fp8`",
        WIDE_CACHE,
        Facts(quantised="cache"),
        release="in vLLM 0.10",
    ),
    Action(
        "Compare with FlashInfer, if it takes this model: `--attention-backend FLASHINFER`",
        Facts(kind=BUSY_OP, gpu="NVIDIA", category="SDPA_fwd", kernel="flash_?(attn_?)?fwd", speed="far"),
        Facts(names="matmul_ogs|swiglu_?oai|Batch(Prefill|Decode)With|fmhaSm10"),  # gpt-oss's sinks rule it out
        release="from vLLM 0.13",
    ),
    Action(
        "Compare with FlashInfer's gated delta rule: `--gdn-prefill-backend flashinfer`",
        Facts(kind=SLOW_OP, gpu=HOPPER, category="LinearAttention", phase="prefill|mixed", names="^chunk_fwd_kernel_o"),
        Facts(kernel="^_?causal_conv|recurrent|update", names="kda"),
        release="from vLLM 0.18",
    ),
    Action(
        "Halve the recurrent state's bytes, and check the accuracy: `--mamba-ssm-cache-dtype float16`",
        Facts(kind="memory_bound", category="LinearAttention", phase=DECODING, dtype="fp32"),
        Facts(names="kda"),
        release="in vLLM 0.26",
    ),
)

_SERVER = Server(
    name="vLLM",
    read_step=_read_step,
    read_capture=_read_capture,
    name_prefixes=("execute_", "vllm::"),
    draft_spans={"gpu_model_runner: draft": "after"},  # of the V1 runner, with VLLM_CUSTOM_SCOPES_FOR_PROFILING=1
    token_kernels="reshape_and_cache_(?:flash_)?kernel|concat_and_cache_mla_kernel",
    capture_advice=_CAPTURE_ADVICE,
    rank_advice=_RANK_ADVICE,
    capture_folders=("capture_traces",),
    rank_pattern="rank[-_]?",
    padded_tokens=_padded_tokens,
    padded_requests=lambda requests: next_size(requests, _GRAPH_SIZES),
    experts_module="vllm.model_executor.layers.fused_moe.fused_moe",
    launch=_LAUNCH,
    actions=(*_GRAPHS, *_PASSES, *_EXPERTS, *_PRODUCTS, *_ATTENTION),
)
_ON_SM10 = replace(
    _SERVER,
    name="vLLM 0.35",
    padded_tokens=_padded_tokens_on_sm10,
    padded_requests=lambda requests: next_size(requests, _SM10_DECODE_SIZES),
)
SERVER = replace(_SERVER, by_compute_major={10: _ON_SM10})
