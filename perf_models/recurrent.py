"""Layers that carry a state of fixed size from token to token. Only the step's requests touch their states."""

from dataclasses import dataclass

from perf_models.dtypes import DType, size_of
from perf_models.model import Model


@dataclass(frozen=True, kw_only=True)
class Recurrence(Model):
    """Each head decays a state [key_dim, value_dim], adds k v^T to it, and multiplies it by q.

    The gated delta rule and KDA set `delta`. In Mamba 2, B is k, C is q, x is v, and a group is a key head.
    Mamba is one head whose `value_dim` is the channels.
    """

    tokens: int
    requests: int
    heads: int
    key_heads: int
    key_dim: int
    value_dim: int
    x: DType | str
    state: DType | str
    delta: bool = False  # first subtracts from v what the state already holds for k
    gate_bytes: float = 0  # per token, of all heads' decays, step sizes and gates
    chunk: int | None = None  # tokens per chunk, where a prefill runs as matrix products
    state_writes: int | None = None  # where it is not one per request: speculation keeps a state for each token

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.requests <= self.tokens, "requests must be at most tokens")
        self._require(self.key_heads <= self.heads, "key_heads must be at most heads")

    @property
    def flops(self) -> int:
        if not self.chunk:
            return self.tokens * self._state_elements * (5 + 2 * self.delta)
        # Within a chunk, tokens attend to each other under a causal mask.
        within = min(self.chunk, self.tokens) * (self.key_heads * self.key_dim + self.heads * self.value_dim)
        return self.tokens * (self._state_elements * (4 + 2 * self.delta) + within * (1 + self.delta))

    @property
    def bytes(self) -> float:
        per_token = size_of(2 * (self.key_heads * self.key_dim + self.heads * self.value_dim), self.x) + self.gate_bytes
        states = self.requests + (self.requests if self.state_writes is None else self.state_writes)
        return self.tokens * per_token + size_of(states * self._state_elements, self.state)

    @property
    def precision(self) -> str:
        return DType(self.x).precision if self.chunk else "fp32"

    @property
    def _state_elements(self) -> int:
        return self.heads * self.key_dim * self.value_dim


@dataclass(frozen=True, kw_only=True)
class CausalConv(Model):
    """A short convolution of each channel over the tokens. A request's state is its last `width` - 1 inputs."""

    tokens: int
    requests: int
    channels: int
    width: int
    x: DType | str
    state: DType | str
    weights: DType | str

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.width > 0, "width must be at least 1")
        self._require(self.requests <= self.tokens, "requests must be at most tokens")

    @property
    def flops(self) -> int:
        return 2 * self.tokens * self.channels * self.width

    @property
    def bytes(self) -> float:
        states = size_of(2 * self.requests * (self.width - 1), self.state)
        return self.channels * (size_of(2 * self.tokens, self.x) + states + size_of(self.width, self.weights))
