"""Whether a step's batch would have replayed a captured graph."""

from bisect import bisect_left
from enum import IntEnum
from typing import NamedTuple

from tracelens_graph.graphs.captures.labels import Label

# The sizes that vLLM and SGLang both capture unless told otherwise, and the coarsest set in common use.
_DEFAULT_SIZES = (1, 2, 4, *range(8, 256, 8), *range(256, 513, 16))
_POWERS_OF_TWO = tuple(1 << power for power in range(20))


class StepHint(NamedTuple):
    """What the annotation of a replay's step says."""

    tokens: int | None = None
    requests: int | None = None
    phase: str = "unknown"
    inside: bool = True  # False for a launch after the annotation has ended, such as a drafter's

    def needs(self, label: Label) -> set[int]:
        """The batches that a graph of this kind may have had to hold."""
        known = [self.tokens, self.requests]
        if self.inside and not label.is_auxiliary:
            known = known[:1] if label.counts_tokens else known[1:]
        return {size for size in known if size}

    def is_of_phase(self, label: Label) -> bool:
        """SGLang names a speculative step and its graphs alike."""
        return self.phase in ("draft", "verify") and self.phase in label.mode.lower()


class Padding(IntEnum):
    """Better first."""

    EXPECTED = 0  # the server's next size up
    PLAUSIBLE = 1  # the next size up, unless the capture lacks one between
    SKIPPING = 2  # a smaller graph would have done, as when data-parallel ranks pad to the largest batch
    UNKNOWN = 3  # the annotations do not say
    UNLIKELY = 4  # sizes that servers capture lie between, and the capture lacks them
    TOO_SMALL = 5


def padding(batch: StepHint, label: Label | None, captured: list[int]) -> Padding:
    """`captured` are the sorted sizes of the graphs of that kind."""
    needs = batch.needs(label) if label else ()
    return min((_padding(need, label.size, captured) for need in needs if label), default=Padding.UNKNOWN)


def _padding(need: int, size: int, captured: list[int]) -> Padding:
    if need > size:
        return Padding.TOO_SMALL

    def between(sizes: tuple[int, ...] | list[int]) -> set[int]:
        return set(sizes[bisect_left(sizes, need) : bisect_left(sizes, size)])

    smaller = between(captured)
    by_default = need == size or (size <= _DEFAULT_SIZES[-1] and between(_DEFAULT_SIZES) <= smaller)
    if not (by_default or (captured[0] < size and between(_POWERS_OF_TWO) <= smaller)):
        return Padding.UNLIKELY
    return Padding.SKIPPING if smaller else Padding.EXPECTED if by_default else Padding.PLAUSIBLE
