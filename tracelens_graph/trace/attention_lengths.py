"""From what a step says about its requests to the lengths that attention works on."""

from perf_models import AttentionLengths
from tracelens_graph.base.estimate import LengthGuess
from tracelens_graph.servers.step_load import Lengths, StepLoad

NO_LENGTHS = (
    "the trace gives no KV length: pass --context-length (context_length= in Python), or profile with the server's "
    "detailed step annotations"
)
NO_WINDOW = LengthGuess("no sliding window assumed")
GIVEN_LENGTH = LengthGuess("KV length from context_length")
_EQUAL = LengthGuess("requests of equal length assumed")
_DRAFT = LengthGuess("each draft pass assumed to have the step's KV lengths, and its tokens or one a request")
_NONE = AttentionLengths(queries=0, keys=0, pairs=0)


def step_lengths(
    load: StepLoad, *, context_length: float | None = None, window: int | None = None, causal: bool = True
) -> tuple[AttentionLengths, tuple[str, ...]] | None:
    """The lengths and what they assume; None where neither the step nor `context_length` gives them.

    A window of 0 means that there is none, and None that this is not known.
    """
    groups = groups_of(load)
    total = _NONE
    assumptions: list[str] = [NO_WINDOW] if window is None else []
    assumptions += [_DRAFT] * (load.phase == "draft")
    for group in groups:
        found = _group_lengths(group, context_length, window or 0, causal)
        if found is None:
            return None
        total += found[0]
        assumptions += found[1]
    return (total, tuple(dict.fromkeys(assumptions))) if groups else None


def groups_of(load: StepLoad) -> list[Lengths]:
    """The step's prefill and decode requests; all as one group where the annotation does not part them."""
    groups = [group for group in (load.prefill, load.decode) if group and group.requests > 0]
    if not groups and load.requests:
        groups = [Lengths(load.requests, load.tokens)]
    return [
        Lengths(group.requests, group.requests, group.sk)
        if group.sq is None and load.phase in ("decode", "mixed") and (group is load.decode or load.phase == "decode")
        else group
        for group in groups
    ]


def draft_pass(load: StepLoad, queries: int) -> StepLoad:
    """The load of a draft model's pass with this many query rows. After its first, a pass has one token a request."""
    groups = groups_of(load)
    if sum(group.sq or 0 for group in groups) <= queries:
        return load
    requests, keys = sum(group.requests for group in groups), [group.sk for group in groups]
    return StepLoad("draft", decode=Lengths(requests, requests, None if None in keys else sum(filter(None, keys))))


def _group_lengths(
    group: Lengths, context_length: float | None, window: int, causal: bool
) -> tuple[AttentionLengths, list[str]] | None:
    requests, queries = group.requests, group.sq
    if not queries or (group.sk is None and context_length is None):
        return None
    assumptions: list[str] = []
    keys: float | None = group.sk
    if keys is None:
        keys = max(requests * (context_length or 0), queries)
        assumptions.append(GIVEN_LENGTH)
    if window and keys > window:
        if requests > 1:
            assumptions.append(LengthGuess("sliding window applied to the mean length"))
    elif group.sk is not None and group.sqsk is not None and group.sqsq is not None:
        pairs = group.sqsk - (group.sqsq - queries) / 2 if causal else group.sqsk
        return AttentionLengths(queries=queries, keys=keys, pairs=max(pairs, 0)), assumptions
    elif requests > 1 and queries > requests:
        assumptions.append(_EQUAL)
    lengths = AttentionLengths.uniform(
        batch=requests, query_length=queries / requests, kv_length=keys / requests, causal=causal, window=window
    )
    return lengths, assumptions
