"""Moving data between devices. A link is the limit, not the memory, so these have no roofline."""

from dataclasses import dataclass

from perf_models.model import Parameter
from perf_models.movement import Movement

# How often a message's share for the other ranks, (ranks - 1) / ranks, crosses a link; 0 where all of it does, once.
_CROSSINGS = {
    "all_reduce": 2,
    "all_gather": 1,
    "reduce_scatter": 1,
    "all_to_all": 1,
    "gather": 1,
    "scatter": 1,
    "broadcast": 0,
    "reduce": 0,
    "send_recv": 0,
}


@dataclass(frozen=True, kw_only=True)
class Transfer(Movement):
    """A copy to or from the host or another device."""

    message_bytes: float

    has_roofline = False

    @property
    def bytes(self) -> float:
        return self.message_bytes


@dataclass(frozen=True, kw_only=True)
class Collective(Transfer):
    """`message_bytes` is the larger of a rank's input and output. Over the time, it is the algorithm bandwidth."""

    kind: str
    ranks: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.kind in _CROSSINGS, f"kind must be one of {', '.join(_CROSSINGS)}, not {self.kind!r}")
        self._require(self.ranks != 0, "ranks must be at least 1")

    @property
    def bus_factor(self) -> float | None:
        """Bus bandwidth over algorithm bandwidth, as nccl-tests defines them; None where it needs `ranks`."""
        crossings = _CROSSINGS[self.kind]
        if not crossings:
            return 1.0
        return crossings * (self.ranks - 1) / self.ranks if self.ranks else None

    def parameters(self) -> dict[str, Parameter]:
        return {**super().parameters(), "bus_factor": self.bus_factor}
