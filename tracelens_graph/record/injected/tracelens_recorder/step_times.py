"""The wall time of a server's steps, from the start of one to the start of the next."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from .loads import Load

_TOLERANCE = 0.1
_KEPT = 256


class Size(NamedTuple):
    phase: str
    requests: int
    tokens: int

    def is_like(self, other: Size) -> bool:
        """The same phase, and requests and tokens within a tenth."""
        return (
            self.phase == other.phase
            and abs(self.requests - other.requests) <= _TOLERANCE * self.requests
            and abs(self.tokens - other.tokens) <= _TOLERANCE * self.tokens
        )


class StepTimes:
    def __init__(self) -> None:
        self.sizes: deque[Size] = deque(maxlen=_KEPT)  # of the latest steps
        self._timed: deque[tuple[Size, float]] = deque(maxlen=_KEPT)
        self._began: float | None = None  # when the last step did, if it can be timed

    def note(self, load: Load, now: float) -> None:
        """Takes the start of a step.

        Only a step that follows a like one is timed: the host runs a step ahead of the GPU, so it spends a step waiting
        for the one before. It and the next must have decoding requests, or the server may have been idle around it.
        """
        size = Size(load.phase, load.requests, load.tokens)
        if self._began is not None and load.decode.requests:
            self._timed.append((self.sizes[-1], now - self._began))
        follows_like = bool(self.sizes) and size.is_like(self.sizes[-1])
        self._began = now if follows_like and load.decode.requests else None
        self.sizes.append(size)

    def interrupt(self) -> None:
        """The last step is not timed, since the server did something else after it."""
        self._began = None

    def like(self, size: Size) -> list[float]:
        """The seconds that each timed step like this one took."""
        return [seconds for timed, seconds in self._timed if size.is_like(timed)]


def compare(before: StepTimes, profiled: StepTimes) -> list[dict[str, Any]]:
    """For each phase of a profile, its median step's size and the median time of like steps before and in it."""
    rows = []
    for phase in dict.fromkeys(size.phase for size in profiled.sizes):
        sizes = sorted(size for size in profiled.sizes if size.phase == phase)
        typical = sizes[len(sizes) // 2]
        if timed := before.like(typical):
            times = {"wall_us": _median_us(timed), "profiled_wall_us": _median_us(profiled.like(typical))}
            rows.append({**typical._asdict(), "timed_steps": len(timed), **times})
    return rows


def _median_us(seconds: list[float]) -> float | None:
    import statistics  # slow to import, and every Python process of the program imports this module

    return round(statistics.median(seconds) * 1e6, 1) if seconds else None
