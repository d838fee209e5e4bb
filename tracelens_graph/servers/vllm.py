"""vLLM."""

import re

from tracelens_graph.servers.server import Ladder, Server, next_size, round_up, tokens_per_request
from tracelens_graph.servers.step_load import NUMBER, Lengths, StepLoad

_STEP = re.compile(rf"execute_(?:\d+_)?context_{NUMBER}\(([^)]*)\)_generation_{NUMBER}\(([^)]*)\)")
_SUMS = re.compile(rf"(sqsq|sqsk|sq|sk){NUMBER}")
_OLD_STEP = re.compile(rf"execute_new_{NUMBER}_cached_{NUMBER}")
_GRAPH_SIZES: Ladder = ((2, 1), (8, 4), (256, 8), (None, 16))


def _read_step(name: str) -> StepLoad | None:
    if found := _STEP.match(name):
        return StepLoad.of(_lengths(int(found[1]), found[2]), _lengths(int(found[3]), found[4]))
    if found := _OLD_STEP.match(name):
        # A cached request may still be in its prefill, so only a batch of new ones has a certain phase.
        new, cached = int(found[1]), int(found[2])
        return StepLoad("unknown" if cached else "prefill" if new else "idle", new + cached)
    return StepLoad() if name.startswith("execute_") else None


def _lengths(requests: int, text: str) -> Lengths | None:
    """`text` is the group's tokens or, in a detailed annotation, its sums."""
    if not requests:
        return None
    if tokens := re.match(NUMBER, text):
        return Lengths(requests, int(tokens[1]))
    return Lengths(requests, **{key: int(value) for key, value in _SUMS.findall(text)})


def _padded_tokens(phase: str, tokens: int, requests: int) -> int:
    """With speculation, each graph size is rounded up to whole requests."""
    each = tokens_per_request(phase, tokens, requests)
    return round_up(next_size(tokens - each + 1, _GRAPH_SIZES), each)


SERVER = Server(
    name="vLLM",
    read_step=_read_step,
    name_prefixes=("execute_", "vllm::"),
    capture_folders=("capture_traces",),
    rank_pattern="rank[-_]?",
    padded_tokens=_padded_tokens,
    padded_requests=lambda requests: next_size(requests, _GRAPH_SIZES),
)
