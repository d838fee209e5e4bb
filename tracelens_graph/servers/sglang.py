"""SGLang."""

import re

from msgspec.structs import replace

from tracelens_graph.servers.action import (
    ATTENTION,
    BLACKWELL,
    BUSY_OP,
    DECODING,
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
from tracelens_graph.servers.server import CaptureLabel, Ladder, Server, Startup, next_size, tokens_per_request
from tracelens_graph.servers.step_load import SUMS, Lengths, StepLoad, numbers_in

_STEP = re.compile(r"step\[(\w+)([^\]]*)\]?")
_CAPTURE = re.compile(r"capture_(\d{1,9})_(\w*(?:DECODE|VERIFY|DRAFT|IDLE)\w*)")  # the requests, then the mode
# The first word found in the forward mode decides.
_PHASES = {
    "DRAFT": "draft",
    "VERIFY": "verify",
    "MIXED": "mixed",
    "DECODE": "decode",
    "EXTEND": "prefill",
    "PREFILL": "prefill",
    "IDLE": "idle",
}
# Prefill graphs are sized in tokens, and the others in requests.
_PREFILL_SIZES: Ladder = ((32, 4), (256, 16), (512, 32), (1024, 64), (4096, 256), (None, 512))
_DECODE_SIZES: Ladder = ((2, 1), (16, 4), (256, 8), (512, 16), (None, 32))
_SPECULATIVE_SIZES: Ladder = ((8, 1), (32, 2), (64, 4), (256, 8), (None, 16))
_CAPTURE_ADVICE = (
    "SGLang writes a capture with --enable-profile-cuda-graph and SGLANG_ENABLE_CUDA_GRAPH_CAPTURE_TRACE=1, in "
    "releases since June 2026."
)
_RANK_ADVICE = "SGLang's pipeline stages write their captures under one name, so only the last one written is kept."
_LAUNCH = Startup(
    package="sglang",
    commands=(
        r"sglang[\"']? serve",
        r"sglang\.(?:launch_server|bench_one_batch|bench_offline_throughput|benchmark\.one_batch)",
    ),
    eager_flags={
        (0, 5, 14): ("--disable-decode-cuda-graph", "--disable-prefill-cuda-graph"),  # 1.0 exits on the older flags
        (0, 5, 10): ("--disable-cuda-graph", "--disable-piecewise-cuda-graph"),
        (): ("--disable-cuda-graph",),
    },
)


def _read_step(name: str) -> StepLoad | None:
    if not (found := _STEP.match(name)):
        return None
    phase = next((phase for word, phase in _PHASES.items() if word in found[1].upper()), "unknown")
    fields = numbers_in(found[2])
    requests, tokens = fields.get("bs"), fields.get("toks")
    if requests is None and phase == "unknown":  # a user's, such as step[3]
        return None
    if not requests:
        return StepLoad(phase, requests, tokens)
    context, generation = ({name: fields.get(f"{group}_{name}") for name in SUMS} for group in "cg")
    if context["sq"] or generation["sq"]:
        # In a mixed batch each decoding request has one token.
        decoding = (generation["sq"] or 0) if context["sq"] else requests
        prefill = Lengths(requests - decoding, **context) if context["sq"] and requests > decoding else None
        decode = Lengths(decoding, **generation) if decoding else None
        return replace(StepLoad.of(prefill, _with_queries(decode) if phase == "verify" else decode), phase=phase)
    if phase == "decode":
        return StepLoad(phase, requests, tokens or requests, decode=Lengths(requests, tokens or requests))
    if phase == "prefill":
        return StepLoad(phase, requests, tokens, prefill=Lengths(requests, tokens))
    speculative = phase in ("draft", "verify") and tokens
    return StepLoad(phase, requests, tokens, decode=Lengths(requests, tokens) if speculative else None)


def _with_queries(group: Lengths | None) -> Lengths | None:
    """A verify step's KV lengths are written without the tokens that it verifies. Adds them."""
    if group is None or group.sk is None:
        return group
    sqsk = None if group.sqsk is None else group.sqsk + (group.sqsq or 0)
    return replace(group, sk=group.sk + (group.sq or 0), sqsk=sqsk)


def _read_capture(name: str) -> CaptureLabel | None:
    if not (found := _CAPTURE.fullmatch(name)):
        return None
    requests, mode = int(found[1]), found[2]
    return CaptureLabel(requests if mode == "DECODE" else None, mode, requests)


def _padded_tokens(phase: str, tokens: int, requests: int) -> int:
    if phase in ("prefill", "mixed"):
        return next_size(tokens, _PREFILL_SIZES)
    each = tokens_per_request(phase, tokens, requests)
    return each * next_size(tokens // each, _SPECULATIVE_SIZES if each > 1 else _DECODE_SIZES)


_GRAPHS = (
    Action(
        "Add $tokens to the prefill graphs' sizes: `--cuda-graph-bs-prefill` takes the whole list",
        Facts(kind="padding", phase="prefill|mixed"),
        release="from SGLang 0.5.14",
    ),
    Action(
        "Add $requests to the graph sizes: `--cuda-graph-bs-decode` takes the whole list",
        Facts(kind="padding", requests="."),
        release="from SGLang 0.5.14; `--cuda-graph-bs` before",
    ),
    Action(
        "Decode steps run without graphs: drop the flag that disables them, or raise `--cuda-graph-max-bs-decode` to "
        "$requests",
        Facts(cause="between_launches|between_steps", phase="decode|verify", graphs="none", requests="."),
        release="from SGLang 0.5.14; `--cuda-graph-max-bs` before",
    ),
    Action(
        "These prefill steps run without graphs: capture $tokens tokens with `--cuda-graph-bs-prefill`",
        Facts(cause="between_launches", phase="prefill|mixed", graphs="none", tokens="."),
        release="from SGLang 0.5.14",
    ),
    Action(
        "Nothing runs in a graph: drop `--disable-decode-cuda-graph`, if it is set",
        Facts(kind="idle", phase="unknown", graphs="none"),
        release="from SGLang 0.5.14; `--disable-cuda-graph` before",
    ),
)
_ALL_REDUCE = Facts(kind="communication", kernel="all_?reduce|cross_device_reduce", phase=DECODING)
_NORMS_AND_ROPE = Facts(kind="fusion", kernel=r"(qknorm|rms_?norm\S* > (\S+ > )?\S*rms_?norm)\S* > \S*(rope|rotary)")
_FUSIONS = (
    Action(
        "If the model is a Qwen3, fuse the norms of Q and K with RoPE: `--enable-fused-qk-norm-rope`",
        _NORMS_AND_ROPE | Facts(gpu="NVIDIA", names="moe"),
        Facts(names="qk_?norm_?rope|gatherTopK|grouped_topk|moe_fused_gate"),  # Qwen3's experts are in no groups
        release="in SGLang 0.5.13",
    ),
    Action(
        "If the model is a Qwen3, fuse the norms of Q and K with RoPE: `--enable-fused-qk-norm-rope`",
        _NORMS_AND_ROPE,
        Facts(names="qk_?norm_?rope|moe"),
        release="in SGLang 1.0; in 0.5.16 dense models ignore it",
    ),
    Action(
        "This RMSNorm runs as separate ops: call the fused kernel in the layer's forward_cuda",
        Facts(kind="fusion", kernel="pow_tensor.*MeanOps.*rsqrt"),
        release="Gemma 3's does in SGLang 1.0",
    ),
    Action(
        "Fuse the all-reduce with the norm after it: `--flashinfer-allreduce-fusion-backend auto`",
        _ALL_REDUCE | Facts(gpu=f"{HOPPER}|{BLACKWELL}"),
        Facts(names="all_?reduce.*(fusion|norm)"),
        release="from SGLang 0.5.14",
    ),
    Action(
        "Fuse the all-reduce with the norm after it: `--enable-aiter-allreduce-fusion`",
        _ALL_REDUCE | Facts(gpu=MI300_AND_LATER, names="aiter"),
        Facts(names="all_?reduce.*(fusion|norm)|fused_ar_|load_rmsnorm"),
        release="in SGLang 0.5.13",
    ),
)
_WEIGHTS = (
    Action(
        "Use AITER's kernels for experts and norms: SGLANG_USE_AITER=1",
        TRITON_EXPERTS | Facts(gpu=MI300_AND_LATER),
        Facts(names="aiter", speed="near"),
        release="in SGLang 0.5.16",
    ),
    Action(
        "Compare with TensorRT-LLM's experts: `--moe-runner-backend flashinfer_trtllm`",
        TRITON_EXPERTS | Facts(gpu=BLACKWELL),
        Facts(speed="near", dtype="int|fp16"),
        release="in SGLang 0.5.16",
    ),
    Action(
        "Tune the MoE config for $shape on $device with SGLang's benchmark/kernels/fused_moe_triton, then set "
        "SGLANG_MOE_CONFIG_DIR",
        FAR_TRITON_EXPERTS,
        release="in SGLang 0.5.3",
    ),
    Action(
        'If the log says "Using default MoE kernel config", tune one and set SGLANG_MOE_CONFIG_DIR',
        TRITON_EXPERTS | Facts(kind="no_roofline"),
        release="in SGLang 0.5.16",
    ),
    Action(
        "Compare with DeepGEMM for these block-scaled weights: `--fp8-gemm-backend deep_gemm`",
        Facts(kind=BUSY_OP, gpu=HOPPER, category="GEMM", kernel="fp8_blockwise|w8a8.*block", speed="far"),
        release="in SGLang 0.5.13",
    ),
    *(
        Action("Quantise the weights, and check the accuracy: `--quantization fp8`", *case, release="in SGLang 0.4.6")
        for case in QUANTISABLE
    ),
)
_TRITON_ATTENTION = Facts(kind=SLOW_OP, category=ATTENTION, kernel="^_fwd_(grouped_)?kernel")
_ATTENTION = (
    *(
        Action(
            f"Compare with {name}, if it takes this model: `--attention-backend {value}`",
            _TRITON_ATTENTION | facts,
            Facts(speed="near"),
            release=f"in SGLang {release}",
        )
        for name, value, release, facts in (
            ("FlashAttention 3", "fa3", "0.4.6", Facts(gpu=HOPPER)),
            ("TensorRT-LLM's attention", "trtllm_mha", "0.5.1", Facts(gpu=BLACKWELL, category="SDPA_fwd")),
            ("FlashInfer", "flashinfer", "0.4.6", Facts(gpu="NVIDIA")),
            ("AITER", "aiter", "0.5.1", Facts(gpu=MI300_AND_LATER)),
        )
    ),
    Action(
        "Halve the KV cache's bytes, and check the accuracy: `--kv-cache-dtype fp8_e4m3`",
        WIDE_CACHE,
        Facts(quantised="cache"),
        release="in SGLang 0.4.6",
    ),
    Action(
        "Halve the recurrent state's bytes, and check the accuracy: `--mamba-ssm-dtype bfloat16`",
        Facts(kind="memory_bound", category="LinearAttention", phase=DECODING, dtype="fp32"),
        release="from SGLang 0.5.2",
    ),
)

SERVER = Server(
    name="SGLang",
    read_step=_read_step,
    read_capture=_read_capture,
    name_prefixes=("step[", "sglang::", "sglang_profiler::", "sgl_kernel::"),
    borrows_names=True,  # some builds are patched to write vLLM's step marks
    draft_spans={"draft": "before", "draft_extend": "after"},
    token_kernels="ArgMaxOps|cunn_SoftMaxForward",  # ATen's, over a verify step's logits
    capture_advice=_CAPTURE_ADVICE,
    rank_advice=_RANK_ADVICE,
    capture_folders=("capture_traces", "graph_capture_profile"),
    rank_pattern="TP-",
    padded_tokens=_padded_tokens,
    padded_requests=lambda requests: next_size(requests, _SPECULATIVE_SIZES),
    runs_query_projection_first=True,
    keeps_states_in_fp32=True,
    launch=_LAUNCH,
    actions=(*_GRAPHS, *_FUSIONS, *_WEIGHTS, *_ATTENTION),
)
