"""Softmax attention that keeps its scores on the chip."""

from dataclasses import dataclass

from perf_models.dtypes import DType, executing_precision, size_of
from perf_models.model import Checked, Model, check_size


@dataclass(frozen=True, kw_only=True)
class AttentionLengths(Checked):
    """Sums over a batch's requests. Add two for a mixed batch."""

    queries: float  # new tokens
    keys: float  # tokens whose keys and values are read
    pairs: float  # of a query and a key that it attends to

    @classmethod
    def uniform(
        cls, *, batch: float, query_length: float, kv_length: float, causal: bool = False, window: int | None = None
    ) -> "AttentionLengths":
        """Requests of one size, whose queries are their last tokens. A window counts the query and is causal."""
        sizes = {"batch": batch, "query_length": query_length, "kv_length": kv_length, "window": window or 0}
        for name, size in sizes.items():
            check_size(cls.__name__, name, size)
        keys, pairs = kv_length, query_length * kv_length
        if causal or window:
            reach = min(window or kv_length, kv_length)
            attending = min(query_length, kv_length)
            short = max(reach - (kv_length - attending) - 1, 0)  # queries with fewer than `reach` keys before them
            pairs = attending * reach - short * (short + 1) / 2
            keys = min(kv_length, max(reach + query_length - 1, 0))
        return cls(queries=batch * query_length, keys=batch * keys, pairs=batch * pairs)

    def __add__(self, other: "AttentionLengths") -> "AttentionLengths":
        return AttentionLengths(
            queries=self.queries + other.queries, keys=self.keys + other.keys, pairs=self.pairs + other.pairs
        )


@dataclass(frozen=True, kw_only=True)
class Attention(Model):
    """softmax(Q K^T) V for prefill, decode or a mixed batch. MLA with its latents expanded is one too."""

    lengths: AttentionLengths
    heads: int
    kv_heads: int
    head_dim: int
    q: DType | str
    kv: DType | str
    out: DType | str
    v_head_dim: int | None = None  # where it is not `head_dim`
    backward: bool = False  # recomputes the scores, and gives the gradients of Q, K and V
    compute: DType | str | None = None

    needs_peak = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(min(self.heads, 1) <= self.kv_heads <= self.heads, "kv_heads must be from 1 to heads")

    @property
    def flops(self) -> float:
        qk, v = self.head_dim, self.v_head_dim or self.head_dim
        return 2 * self.heads * self.lengths.pairs * (3 * qk + 2 * v if self.backward else qk + v)

    @property
    def bytes(self) -> float:
        qk, v = self.head_dim, self.v_head_dim or self.head_dim
        per_query = self.heads * (size_of(qk, self.q) + size_of(v, self.out))
        forward = self.lengths.queries * per_query + size_of(self.lengths.keys * self.kv_heads * (qk + v), self.kv)
        return 2 * forward if self.backward else forward

    @property
    def precision(self) -> str:
        return executing_precision(self.q, self.kv, self.compute)


@dataclass(frozen=True, kw_only=True)
class Mla(Model):
    """Latent attention with absorbed weights: all heads read one row per token, which is both key and value."""

    lengths: AttentionLengths
    heads: int
    latent_dim: int
    rope_dim: int
    q: DType | str
    kv: DType | str
    out: DType | str
    compute: DType | str | None = None
    key_bytes: float | None = None  # of a row of the cache, where it also holds scales or mixes dtypes

    needs_peak = True

    @property
    def flops(self) -> float:
        return 2 * self.heads * self.lengths.pairs * (2 * self.latent_dim + self.rope_dim)

    @property
    def bytes(self) -> float:
        row = self.latent_dim + self.rope_dim
        per_query = self.heads * (size_of(row, self.q) + size_of(self.latent_dim, self.out))
        return self.lengths.queries * per_query + self.lengths.keys * (self.key_bytes or size_of(row, self.kv))

    @property
    def precision(self) -> str:
        return executing_precision(self.q, self.kv, self.compute)


@dataclass(frozen=True, kw_only=True)
class Indexer(Model):
    """Sparse attention's indexer: small heads score every key, and each query keeps the `top_k` best.

    Scores pass through memory in fp32. With no `top_k` this is the scoring alone, and with no `heads` the choice alone.
    """

    lengths: AttentionLengths
    heads: int
    head_dim: int
    q: DType | str
    key_bytes: float  # of a key, which all heads share, and its scale
    top_k: int = 0

    needs_peak = True

    @property
    def flops(self) -> float:
        return 2 * self.heads * self.head_dim * self.lengths.pairs

    @property
    def bytes(self) -> float:
        lengths, scores = self.lengths, size_of(self.lengths.pairs, DType.FP32)
        per_query = self.heads * (size_of(self.head_dim, self.q) + size_of(1, DType.FP32))  # each head has a weight
        scoring = lengths.queries * per_query + lengths.keys * self.key_bytes + scores
        choosing = scores + size_of(lengths.queries * self.top_k, DType.INT32)
        return (scoring if self.heads else 0) + (choosing if self.top_k else 0)

    @property
    def precision(self) -> str:
        return DType(self.q).precision
