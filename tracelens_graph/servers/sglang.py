"""SGLang."""

import re
from dataclasses import replace

from tracelens_graph.servers.server import Label, Ladder, Launch, Server, next_size, tokens_per_request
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
    "SGLang writes a capture with --enable-profile-cuda-graph and SGLANG_ENABLE_CUDA_GRAPH_CAPTURE_TRACE=1. Its "
    "pipeline stages write under one name, so only the last one written is kept."
)
_LAUNCH = Launch(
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


def _read_capture(name: str) -> Label | None:
    if not (found := _CAPTURE.fullmatch(name)):
        return None
    requests, mode = int(found[1]), found[2]
    return Label(requests if mode == "DECODE" else None, mode, requests)


def _padded_tokens(phase: str, tokens: int, requests: int) -> int:
    if phase in ("prefill", "mixed"):
        return next_size(tokens, _PREFILL_SIZES)
    each = tokens_per_request(phase, tokens, requests)
    return each * next_size(tokens // each, _SPECULATIVE_SIZES if each > 1 else _DECODE_SIZES)


SERVER = Server(
    name="SGLang",
    read_step=_read_step,
    read_capture=_read_capture,
    name_prefixes=("step[", "sglang::"),
    draft_spans={"draft": "before", "draft_extend": "after"},
    token_kernels="ArgMaxOps|cunn_SoftMaxForward",  # ATen's, over a verify step's logits
    capture_advice=_CAPTURE_ADVICE,
    capture_folders=("capture_traces", "graph_capture_profile"),
    rank_pattern="TP-",
    padded_tokens=_padded_tokens,
    padded_requests=lambda requests: next_size(requests, _SPECULATIVE_SIZES),
    runs_query_projection_first=True,
    keeps_states_in_fp32=True,
    launch=_LAUNCH,
)
