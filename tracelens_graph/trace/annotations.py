"""The names that vLLM, SGLang and the profiler give to steps."""

import re
from dataclasses import replace

from tracelens_graph.trace.step_load import Lengths, StepLoad

_NUMBER = r"(\d{1,18})"
_VLLM = re.compile(rf"execute_(?:\d+_)?context_{_NUMBER}\(([^)]*)\)_generation_{_NUMBER}\(([^)]*)\)")
_VLLM_SUMS = re.compile(rf"(sqsq|sqsk|sq|sk){_NUMBER}")
_VLLM_COUNTS = re.compile(rf"execute_new_{_NUMBER}_cached_{_NUMBER}")
_SGLANG = re.compile(r"step\[(\w+)([^\]]*)\]?")
_SGLANG_FIELDS = re.compile(rf"(\w+)={_NUMBER}")
_SUMS = ("sq", "sk", "sqsq", "sqsk")
# The first word found in SGLang's forward mode decides.
_SGLANG_PHASES = {
    "DRAFT": "draft",
    "VERIFY": "verify",
    "MIXED": "mixed",
    "DECODE": "decode",
    "EXTEND": "prefill",
    "PREFILL": "prefill",
    "IDLE": "idle",
}
PHASES = ("prefill", "decode", "mixed", "draft", "verify", "idle", "train", "unknown")


def parse_server_step(name: str) -> StepLoad | None:
    """None for a name that marks no step of a server."""
    if found := _VLLM.match(name):
        return _load(_vllm_lengths(int(found[1]), found[2]), _vllm_lengths(int(found[3]), found[4]))
    if found := _VLLM_COUNTS.match(name):
        # A cached request may still be in its prefill, so only a batch of new ones has a certain phase.
        new, cached = int(found[1]), int(found[2])
        return StepLoad("unknown" if cached else "prefill" if new else "idle", new + cached)
    if found := _SGLANG.match(name):
        return _sglang_load(found[1].upper(), {key: int(value) for key, value in _SGLANG_FIELDS.findall(found[2])})
    return StepLoad() if name.startswith("execute_") else None


def merge(first: StepLoad, second: StepLoad) -> StepLoad:
    """Two annotations of one step: the lengths of the one that says more, and the more telling phase."""
    best, other = sorted((first, second), key=_detail, reverse=True)
    keep = best.phase != "unknown" and other.phase not in ("draft", "verify")
    return replace(best, phase=best.phase if keep else other.phase)


def _detail(load: StepLoad) -> int:
    sums = [getattr(group, name) for group in (load.prefill, load.decode) if group for name in _SUMS]
    return sum(value is not None for value in (load.requests, load.tokens, *sums))


def _vllm_lengths(requests: int, text: str) -> Lengths | None:
    if not requests:
        return None
    if tokens := re.match(_NUMBER, text):
        return Lengths(requests, int(tokens[1]))
    return Lengths(requests, **{key: int(value) for key, value in _VLLM_SUMS.findall(text)})


def _load(prefill: Lengths | None, decode: Lengths | None) -> StepLoad:
    present = [group for group in (prefill, decode) if group]
    tokens = None if any(group.sq is None for group in present) else sum(group.sq or 0 for group in present)
    if prefill:
        phase = "mixed" if decode else "prefill"
    elif decode:
        phase = "verify" if (decode.sq or 0) > decode.requests else "decode"
    else:
        phase = "idle"
    return StepLoad(phase, sum(group.requests for group in present), tokens, prefill, decode)


def _sglang_load(mode: str, fields: dict[str, int]) -> StepLoad:
    phase = next((phase for word, phase in _SGLANG_PHASES.items() if word in mode), "unknown")
    requests, tokens = fields.get("bs"), fields.get("toks")
    if not requests:
        return StepLoad(phase, requests, tokens)
    context, generation = ({name: fields.get(f"{group}_{name}") for name in _SUMS} for group in "cg")
    if context["sq"] or generation["sq"]:
        # In a mixed batch each decoding request has one token.
        decoding = (generation["sq"] or 0) if context["sq"] else requests
        prefill = Lengths(requests - decoding, **context) if context["sq"] and requests > decoding else None
        decode = Lengths(decoding, **generation) if decoding else None
        return replace(_load(prefill, decode), phase=phase)
    if phase == "decode":
        return StepLoad(phase, requests, tokens or requests, decode=Lengths(requests, tokens or requests))
    if phase == "prefill":
        return StepLoad(phase, requests, tokens, prefill=Lengths(requests, tokens))
    speculative = phase in ("draft", "verify") and tokens
    return StepLoad(phase, requests, tokens, decode=Lengths(requests, tokens) if speculative else None)
