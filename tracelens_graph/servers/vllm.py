"""vLLM."""

import re
from dataclasses import replace

from tracelens_graph.servers.server import Label, Ladder, Launch, Server, next_size, round_up, tokens_per_request
from tracelens_graph.servers.step_load import NUMBER, Lengths, StepLoad

_STEP = re.compile(rf"execute_(?:\d+_)?context_{NUMBER}\(([^)]*)\)_generation_{NUMBER}\(([^)]*)\)")
_SUMS = re.compile(rf"(sqsq|sqsk|sq|sk){NUMBER}")
_OLD_STEP = re.compile(rf"execute_new_{NUMBER}_cached_{NUMBER}")
_PLAIN_STEP = re.compile(r"execute_(?:diffusion_\d|.*context_\d.*generation_\d)")  # with no readable batch
_CAPTURE = re.compile(r"capture_(\d{1,9})(?:_(.*))?")  # the tokens, then a mode such as FULL or draft_PIECEWISE
_GRAPH_SIZES: Ladder = ((2, 1), (8, 4), (256, 8), (None, 16))
# On SM 10.x, release 0.35 has its own sizes for prefill, in tokens, and for decode, in requests.
_SM10_PREFILL_SIZES: Ladder = ((2, 1), (4, 4), *((64 << n, 8 << n) for n in range(5)), (7680, 256), (None, 512))
_SM10_DECODE_SIZES: Ladder = ((6, 1), (16, 2), (48, 4), (128, 8), (352, 16), (None, 32))
_CAPTURE_ADVICE = (
    "vLLM's capture_torch_profiler works only with its V1 model runner, on each host's first GPU. The V2 model runner "
    "writes no capture at all: it is the default for dense models in 0.26, and from 0.34 the option has no effect. "
    "The recorder works with both."
)
_LAUNCH = Launch(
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
    if tokens := re.match(NUMBER, text):
        return Lengths(requests, int(tokens[1]))
    return Lengths(requests, **{key: int(value) for key, value in _SUMS.findall(text)})


def _read_capture(name: str) -> Label | None:
    if not (found := _CAPTURE.fullmatch(name)):
        return None
    mode = found[2] or ""
    return Label(int(found[1]), mode, is_auxiliary=mode.endswith(("_FULL", "_PIECEWISE")))


def _padded_tokens(phase: str, tokens: int, requests: int) -> int:
    """With speculation, each graph size is rounded up to whole requests."""
    each = tokens_per_request(phase, tokens, requests)
    return round_up(next_size(tokens - each + 1, _GRAPH_SIZES), each)


def _padded_tokens_on_sm10(phase: str, tokens: int, requests: int) -> int:
    each = tokens_per_request(phase, tokens, requests)
    if phase in ("prefill", "mixed") or tokens != each * requests:
        return next_size(tokens, _SM10_PREFILL_SIZES)
    return each * next_size(requests, _SM10_DECODE_SIZES)


_SERVER = Server(
    name="vLLM",
    read_step=_read_step,
    read_capture=_read_capture,
    name_prefixes=("execute_", "vllm::"),
    draft_spans={"gpu_model_runner: draft": "after"},  # of the V1 runner, with VLLM_CUSTOM_SCOPES_FOR_PROFILING=1
    token_kernels="reshape_and_cache_(?:flash_)?kernel|concat_and_cache_mla_kernel",
    capture_advice=_CAPTURE_ADVICE,
    capture_folders=("capture_traces",),
    rank_pattern="rank[-_]?",
    padded_tokens=_padded_tokens,
    padded_requests=lambda requests: next_size(requests, _GRAPH_SIZES),
    launch=_LAUNCH,
)
_ON_SM10 = replace(
    _SERVER,
    name="vLLM 0.35",
    padded_tokens=_padded_tokens_on_sm10,
    padded_requests=lambda requests: next_size(requests, _SM10_DECODE_SIZES),
)
SERVER = replace(_SERVER, by_compute_major={10: _ON_SM10})
