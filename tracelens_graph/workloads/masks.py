"""Which keys each query attends to, from an attention op's scalar arguments."""

from msgspec import Struct

from perf_models import AttentionLengths
from tracelens_graph.base.estimate import LengthGuess
from tracelens_graph.workloads.operands import Operands, require

_NO_MASK, _TOP_LEFT, _BOTTOM_RIGHT = range(3)  # `custom_mask_type` of torch and xFormers
_EQUAL = LengthGuess("requests of equal length assumed")
_ONE_LONGEST = LengthGuess("one request is taken to have the stated longest length, and the others equal ones")


class Mask(Struct, frozen=True):
    """A band around the diagonal: how many keys a query sees to the left and right of its own. None is all."""

    left: int | None = None
    right: int | None = None
    top_left: bool = False  # the first query's own key is the first; otherwise the last query's is the last

    @classmethod
    def of(cls, operands: Operands, causal_if_unknown: bool = False) -> "Mask":
        """Return the mask that the roles `causal`, `mask_type`, `top_left`, `window`, `right` and `span` state."""
        kind, causal = operands.integer("mask_type"), stated_causal(operands)
        require(kind in (None, _NO_MASK, _TOP_LEFT, _BOTTOM_RIGHT), "the op's mask type is unknown")
        left, right = stated_band(operands)
        is_causal = causal_if_unknown if causal is None else causal
        if is_causal or (right is None and left is not None and left >= 0 and causal is None):
            right = 0
        ends = (None if end is None or end < 0 else end for end in (left, right))
        return cls(next(ends), next(ends), kind == _TOP_LEFT or bool(operands.roles.get("top_left")))

    @property
    def is_a_decoders(self) -> bool:
        """Whether a step's annotation can give the lengths: no mask, or a causal one with or without a window."""
        return not self.top_left and (self.right == 0 or (self.left is None and self.right is None))

    def lengths(self, requests: float, queries: float, keys: float) -> AttentionLengths:
        """Return the lengths of requests that each have this many queries and keys."""
        own = 0 if self.top_left else keys - queries  # the first query's own key
        first = -queries if self.left is None else own - self.left
        end = keys if self.right is None else own + self.right + 1

        def before(bound: float) -> float:
            """The pairs whose key lies before a bound that moves on by one with each query."""
            return _clipped_sum(bound + queries, keys) - _clipped_sum(bound, keys)

        read = min(max(end + queries - 1, 0), keys) - min(max(first, 0), keys)
        pairs = max(before(end) - before(first), 0)
        return AttentionLengths(queries=requests * queries, keys=requests * max(read, 0), pairs=requests * pairs)

    def ragged_lengths(
        self, requests: int, totals: tuple[int, int], longest: tuple[int | None, int | None]
    ) -> tuple[AttentionLengths, tuple[str, ...]]:
        """Return the lengths of a packed batch and what they assume, from its total and longest queries and keys."""
        (queries, keys), (most_queries, most_keys) = totals, longest
        most_keys = most_keys or (most_queries if queries == keys else None)
        equal, others = self.lengths(requests, queries / requests, keys / requests), requests - 1
        if not others or (most_queries and most_keys and (requests * most_queries, requests * most_keys) == totals):
            return equal, ()
        # A caller may pass a mere limit, which no request can have.
        if not (most_queries and most_keys and queries / requests <= most_queries <= queries - others):
            return equal, (_EQUAL,) * (queries > requests)
        if not keys / requests <= most_keys <= keys - others:
            return equal, (_EQUAL,) * (queries > requests)
        rest = self.lengths(others, (queries - most_queries) / others, (keys - most_keys) / others)
        return self.lengths(1, most_queries, most_keys) + rest, (_ONE_LONGEST,) * (others > 1 or queries != keys)


def stated_causal(operands: Operands) -> bool | None:
    stated = operands.integer("mask_type" if "mask_type" in operands.roles else "causal")
    return None if stated is None else bool(stated)


def stated_band(operands: Operands) -> tuple[int | None, int | None]:
    """Return the keys to the left and right of a query: -1 for all, and None where the op does not say."""
    if "span" in operands.roles:  # it counts the query's own key
        return (operands.integer("span") or 0) - 1, None
    if len(pair := operands.sizes("window") or ()) == 2:
        return pair[0], pair[1]
    return operands.integer("window"), operands.integer("right")


def _clipped_sum(count: float, most: float) -> float:
    """Return the sum of min(n, most) for n from 0 to below `count`."""
    rising = min(max(count, 0), most)
    return rising * (rising - 1) / 2 + most * max(count - most, 0)
