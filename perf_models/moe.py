"""Mixtures of experts. The weights read depend on the routing, so bytes have a range unless it was counted."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

from perf_models.dtypes import DType, executing_precision, size_of
from perf_models.model import Model, Parameter


@dataclass(frozen=True, kw_only=True)
class Routed(Model):
    """Tokens that each go to `top_k` of `experts` experts, and to every shared expert."""

    tokens: int
    experts: int  # routed ones, over all ranks
    top_k: int  # routed ones
    shared_experts: int = 0  # as wide as the others, and computed by the same kernels
    local_experts: int | None = None  # the routed ones on this rank, under expert parallelism
    scale_bytes: float = 0  # per expert, of the scales that the weights' dtype does not include
    # What one call really did on this rank, shared experts included. They replace the assumption of uniform routing.
    counted_experts: int | None = None
    counted_rows: int | None = None

    needs_peak = True

    def __post_init__(self) -> None:
        super().__post_init__()
        fit = all(0 < count <= self.experts for count in (self.top_k, self._local))
        self._require(fit, "top_k and local_experts must be from 1 to experts")

    @property
    def rows(self) -> float:
        """Pairs of a token and an expert that this rank computes."""
        if self.counted_rows is not None:
            return self.counted_rows
        return self.tokens * (self.top_k * self._local / self.experts + self.shared_experts)

    @property
    def held_experts(self) -> int:
        """The experts on this rank, shared ones included."""
        return self._local + self.shared_experts

    @property
    def active_experts(self) -> float:
        """The number of distinct experts on this rank: as counted, or as expected under uniform routing."""
        if self.counted_experts is not None:
            return self.counted_experts
        return self._local * (1 - (1 - self.top_k / self.experts) ** self.tokens) + self._active_shared

    @property
    def active_experts_range(self) -> tuple[int, int]:
        if self.counted_experts is not None:
            return self.counted_experts, self.counted_experts
        fewest = max(self.top_k - (self.experts - self._local), 0) if self.tokens else 0
        return fewest + self._active_shared, min(self._local, self.tokens * self.top_k) + self._active_shared

    @property
    def bytes(self) -> float:
        return self._bytes_with(self.active_experts)

    @property
    def bytes_range(self) -> tuple[float, float]:
        fewest, most = self.active_experts_range
        return self._bytes_with(fewest), self._bytes_with(most)

    def parameters(self) -> dict[str, Parameter]:
        return {**super().parameters(), "active_experts": self.active_experts}

    @property
    def _local(self) -> int:
        return self.experts if self.local_experts is None else self.local_experts

    @property
    def _active_shared(self) -> int:
        return self.shared_experts if self.tokens else 0

    @abstractmethod
    def _bytes_with(self, active_experts: float) -> float: ...


@dataclass(frozen=True, kw_only=True)
class GroupedGemm(Routed):
    """Each row of A[tokens * top_k, k] times its expert's B[k, n]."""

    n: int
    k: int
    a: DType | str
    b: DType | str
    out: DType | str
    compute: DType | str | None = None

    @property
    def flops(self) -> float:
        return 2 * self.rows * self.n * self.k

    @property
    def precision(self) -> str:
        return executing_precision(self.a, self.b, self.compute)

    def _bytes_with(self, active_experts: float) -> float:
        weights = active_experts * (size_of(self.k * self.n, self.b) + self.scale_bytes)
        return weights + size_of(self.rows * self.k, self.a) + size_of(self.rows * self.n, self.out)


@dataclass(frozen=True, kw_only=True)
class Moe(Routed):
    """The experts' products: `up` from hidden to intermediate (twice that when gated), and `down` back."""

    hidden: int
    intermediate: int
    x: DType | str
    weights: DType | str
    out: DType | str
    gated: bool = True
    stage: Literal["both", "up", "down"] = "both"
    fused: bool = False  # the activation and the sum over experts happen in the same kernels, which saves traffic
    compute: DType | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.stage in ("both", "up", "down"), f"stage must be 'both', 'up' or 'down', not {self.stage!r}")

    @property
    def flops(self) -> float:
        return 2 * self.rows * self._expert_elements

    @property
    def precision(self) -> str:
        return executing_precision(self.x, self.weights, self.compute)

    @property
    def _expert_elements(self) -> int:
        up = 2 if self.gated else 1
        return {"up": up, "down": 1, "both": up + 1}[self.stage] * self.hidden * self.intermediate

    def _bytes_with(self, active_experts: float) -> float:
        between = 0 if self.fused and self.stage == "both" else self.rows * self.intermediate
        up_out = 2 * between if self.gated and not self.fused else between
        up = size_of(self.tokens * self.hidden, self.x) + size_of(up_out, self.out)
        down = size_of(between, self.x) + size_of((self.tokens if self.fused else self.rows) * self.hidden, self.out)
        weights = active_experts * (size_of(self._expert_elements, self.weights) + self.scale_bytes)
        return weights + {"up": up, "down": down, "both": up + down}[self.stage]
