"""Each request's lengths for an attention call. A trace has only their sums, so the requests of a group are alike."""

from itertools import groupby
from typing import NamedTuple

from perf_models import AttentionLengths
from tracelens_graph.render.handover.calls import LeftOut, TracedCall, need
from tracelens_graph.servers.step_load import Lengths

EVEN_LENGTHS = "the requests have the mean lengths of the traced step"
_MOST_REQUESTS = 1 << 20
_TOLERANCE = 0.15  # of the pairs of a query and a key


class Requests(NamedTuple):
    queries: list[int]
    keys: list[int]  # with the new tokens

    def statements(self) -> list[str]:
        return [f"query_lengths = {_runs(self.queries)}", f"kv_lengths = {_runs(self.keys)}"]


def requests_of(call: TracedCall, slots: int) -> Requests:
    """Return the lengths of the requests that the call served, which are at most `slots`."""
    slots = min(slots, _MOST_REQUESTS)
    total, prefill, decode = _totals(call), call.load.prefill, call.load.decode
    for chosen in ((decode, prefill), (decode,), (prefill,)):  # a mixed step may be split between kernels
        groups = [group for group in chosen if group]
        if groups and all(g.sq and g.sk for g in groups) and sum(g.sq or 0 for g in groups) == total.queries:
            need(sum(group.requests for group in groups) <= slots, "the step has more requests than its tensors")
            spread = [_evenly(group) for group in groups]
            return Requests([q for each in spread for q in each.queries], [k for each in spread for k in each.keys])
    return decoding_requests(call, slots)


def decoding_requests(call: TracedCall, slots: int) -> Requests:
    """Return requests of one query each, with the keys that the call's model counts: in a window, only those."""
    total = _totals(call)
    need(total.pairs == total.keys >= total.queries >= 1, "the trace does not give the lengths of its requests")
    need(total.queries <= min(slots, _MOST_REQUESTS), "the step has more requests than its tensors")
    count = round(total.queries)
    return Requests([1] * count, _shares(round(total.keys), count))


def _totals(call: TracedCall) -> AttentionLengths:
    lengths = getattr(call.model, "lengths", None)
    if not isinstance(lengths, AttentionLengths):
        raise LeftOut(f"its lengths are unknown: {call.entry.estimate.missing or 'it has no attention model'}")
    return lengths


def _evenly(group: Lengths) -> Requests:
    need(0 < group.requests <= (group.sq or 0) <= (group.sk or 0), "the step's lengths are impossible")
    even = Requests(_shares(group.sq or 0, group.requests), _shares(group.sk or 0, group.requests))
    pairs = sum(q * k for q, k in zip(*even, strict=True))
    is_alike = not group.sqsk or abs(pairs / group.sqsk - 1) <= _TOLERANCE
    need(is_alike, "its requests differ much in length, and the trace has only the sums")
    return even


def _shares(total: int, count: int) -> list[int]:
    each, left = divmod(total, count)
    return [each + 1] * left + [each] * (count - left)


def _runs(values: list[int]) -> str:
    return " + ".join(f"[{value:d}] * {len(list(run))}" for value, run in groupby(values))
