"""The lengths of one attention call in a step: from the annotation, else the shapes, else `context_length`."""

from dataclasses import replace
from typing import Literal

from msgspec import Struct, structs

from perf_models import Attention, AttentionLengths, Indexer, Mla
from tracelens_graph.base.estimate import Estimate, LengthGuess
from tracelens_graph.servers.step_load import Lengths, StepLoad
from tracelens_graph.trace.attention_lengths import (
    GIVEN_LENGTH,
    NO_LENGTHS,
    NO_WINDOW,
    draft_pass,
    groups_of,
    step_lengths,
)

NO_LENGTHS_YET = AttentionLengths(queries=0, keys=0, pairs=0)  # `ByStep` fills them in
_Found = tuple[AttentionLengths, tuple[str, ...]]
_CAUSES = {
    GIVEN_LENGTH: "a --context-length that is too long",
    NO_WINDOW: "a sliding window (--model-config would supply it)",
}
_PART_OF_STEP = "the call attends to a part of the step's requests, and the trace does not say which"
_NO_REQUESTS = "the trace does not say how many requests the queries are: profile with the server's step annotations"


class CallRequests(Struct, frozen=True):
    """What a call's shapes say of its requests."""

    queries: int  # with any padding
    requests: int | None = None
    keys: int | None = None  # the real total, never a pool's capacity
    holds_keys: bool = False  # K and V are operands, so an annotation with other totals is about another call
    by_shapes: _Found | None = None  # the lengths, should the annotation not give them
    causal: bool = True
    window: int | None = None
    top_k: int | None = None  # the most keys that sparse attention picks for a query, besides those of a window
    compression: int = 1  # tokens per key
    context_length: float | None = None
    group: Literal["prefill", "decode"] | None = None  # where the call serves only those requests of a mixed step
    shares_mixed_steps: bool = False  # another op or kernel may take the prefill or the decode requests


class ByStep(Struct, frozen=True):
    """The model, with each step's lengths in place of its own. Unlike a closure, it can be run over arrays."""

    model: Attention | Mla | Indexer
    batch: CallRequests
    assumptions: tuple[str, ...] = ()

    def __call__(self, load: StepLoad) -> Estimate:
        batch = self.batch
        own = _own_requests(batch, load)
        found = _sparse_lengths(batch, own) if batch.top_k or batch.compression > 1 else _lengths(batch, own)
        if found is None:
            missing = _NO_REQUESTS if batch.context_length or batch.keys else NO_LENGTHS
            return Estimate(missing=_PART_OF_STEP if own is None else missing)
        cause = " or ".join(cause for guess, cause in _CAUSES.items() if guess in found[1])
        return Estimate(replace(self.model, lengths=found[0]), (*self.assumptions, *found[1]), above_cause=cause)


def _own_requests(batch: CallRequests, load: StepLoad) -> StepLoad | None:
    """The requests that this call serves, or None if unknown. Some backends split a mixed step between calls."""
    if load.phase == "draft":
        load = draft_pass(load, batch.queries)
    groups = groups_of(load)
    if len(groups) == 2:
        prefill, decode = groups
        if batch.group == "decode" or (not batch.group and batch.queries == decode.sq != prefill.sq):
            return None if batch.shares_mixed_steps else StepLoad("decode", decode=decode)
        if batch.group == "prefill" or batch.queries == prefill.sq != decode.sq:
            return StepLoad("prefill", prefill=prefill) if (prefill.sq or 0) <= batch.queries else None
        if batch.shares_mixed_steps:
            return None
    elif batch.group == "decode" and load.phase == "prefill":
        return None
    return load if sum(group.sq or 0 for group in groups) <= batch.queries else None


def _sparse_lengths(batch: CallRequests, load: StepLoad | None) -> _Found | None:
    """The lengths when each query picks its top-k keys. Those are as many as in a window of that size."""
    ratio, dense = batch.compression, _lengths(structs.replace(batch, window=0), load)
    picked = _lengths(structs.replace(batch, window=(batch.top_k or 0) * ratio), load)
    if not dense or not picked:
        return None
    lengths, assumptions = dense
    if picked[0].pairs < 0.999 * lengths.pairs:  # the top-k matters, by more than rounding
        lengths = picked[0]
        assumptions += (LengthGuess(f"each query attends to at most {batch.top_k} keys, applied to the mean length"),)
    lengths = replace(lengths, keys=lengths.keys / ratio, pairs=lengths.pairs / ratio)
    local = _lengths(batch, load) if batch.window else None
    return (lengths + replace(local[0], queries=0) if local else lengths), assumptions


def _lengths(batch: CallRequests, load: StepLoad | None) -> _Found | None:
    def of(load: StepLoad, context_length: float | None = None) -> _Found | None:
        return step_lengths(load, context_length=context_length, window=batch.window, causal=batch.causal)

    groups = groups_of(load) if load else []
    agrees = not batch.holds_keys or sum(group.sk or 0 for group in groups) == batch.keys
    found = of(load) if load and agrees else None
    found = found or batch.by_shapes
    if not found and batch.keys and batch.requests:
        found = of(StepLoad(prefill=Lengths(batch.requests, batch.queries, batch.keys)))
    if not found and load:
        found = of(load, batch.context_length)
    if not found and batch.requests and load:
        found = of(StepLoad(prefill=Lengths(batch.requests, batch.queries)), batch.context_length)
    return found
