"""How likely a step's batch is to have replayed a graph of a given size."""

from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from math import inf
from typing import NamedTuple

from tracelens_graph.servers import CaptureLabel, Server

_POWERS_OF_TWO = [1 << power for power in range(20)]  # the coarsest set of graph sizes in common use


class StepHint(NamedTuple):
    """What is known about the step that launched a replay."""

    server: Server
    tokens: int | None = None
    requests: int | None = None
    phase: str = "unknown"
    inside: bool = True  # False for a launch after the annotation has ended, which may be another model's

    def needs(self, label: CaptureLabel) -> set[int]:
        """The batches, in the label's unit, that such a graph may have had to hold. Empty where that is unknown."""
        if label.requests:
            return {self.requests} if self.requests else set()
        # A draft pass has some tokens for each request, and so has a verify step whose annotation lacks them.
        if (self.phase == "verify" and not self.tokens) or (self.phase == "draft" and label.is_from_shapes):
            return set()
        is_own = self.inside and self.phase != "draft" and not label.is_auxiliary
        return {size for size in ([self.tokens or self.requests] if is_own else [self.tokens, self.requests]) if size}

    def is_of_phase(self, label: CaptureLabel) -> bool:
        """Whether the label names this step's speculative phase."""
        return self.phase in ("draft", "verify") and self.phase in label.mode.lower()

    def default_sizes(self, need: int, in_requests: bool) -> Iterator[int]:
        """The sizes from `need` upwards that the server captures by default, without end."""
        is_per_request = self.phase == "verify" and not in_requests and self.requests and need % self.requests == 0
        each = need // (self.requests or 1) if is_per_request else 1
        while True:
            yield (size := self.server.padded_tokens(self.phase, need, need // each))
            need = size + each


class Padding(IntEnum):
    """Better first."""

    EXPECTED = 0  # the server's next size up
    PLAUSIBLE = 1  # the next size up, unless the capture lacks one between
    SKIPPING = 2  # a smaller graph would have done, as when data-parallel ranks pad to the largest batch
    UNKNOWN = 3  # the annotations do not say
    UNLIKELY = 4  # sizes that servers capture lie between, and the capture lacks them
    TOO_SMALL = 5


def padding(step: StepHint, label: CaptureLabel | None, captured: dict[str, frozenset[int]]) -> Padding:
    """How a graph with this label suits the step. `captured` has the sizes of the graphs of each mode."""
    if label and (needs := step.needs(label)):
        return min(_padding(step, need, label, captured[label.mode]) for need in needs)
    fewest = (step.requests or 0) * (2 if step.phase == "verify" else 1)  # a verify step adds a draft token or more
    return Padding.TOO_SMALL if label and label.size < fewest else Padding.UNKNOWN


def _padding(step: StepHint, need: int, label: CaptureLabel, captured: frozenset[int]) -> Padding:
    size = label.size
    if need > size:
        return Padding.TOO_SMALL
    smallest, next_up, lacking_default, lacking_power = _landmarks(step, need, bool(label.requests), captured)
    by_default = lacking_default >= size
    if not (by_default or smallest < size <= lacking_power):
        return Padding.UNLIKELY
    return Padding.SKIPPING if next_up < size else Padding.EXPECTED if by_default else Padding.PLAUSIBLE


@lru_cache(64)
def _landmarks(step: StepHint, need: int, in_requests: bool, captured: frozenset[int]) -> tuple[int, int, int, float]:
    """Return the smallest captured size; and from `need` upwards the first captured one, the first default size that
    is not captured, and the first power of two that is not."""
    return (
        min(captured),
        min(size for size in captured if size >= need),
        next(size for size in step.default_sizes(need, in_requests) if size not in captured),
        next((size for size in _POWERS_OF_TWO if size >= need and size not in captured), inf),
    )
