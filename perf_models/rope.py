"""Rotary position embedding."""

from dataclasses import dataclass

from perf_models.dtypes import DType, size_of
from perf_models.model import Model


@dataclass(frozen=True, kw_only=True)
class Rope(Model):
    """Rotates `rotary_dim` elements of each head, by one row of a cos and sin table per token."""

    tokens: int
    heads: int  # of queries and keys together
    rotary_dim: int
    x: DType | str
    table: DType | str

    @property
    def flops(self) -> int:
        return 3 * self.tokens * self.heads * self.rotary_dim

    @property
    def bytes(self) -> float:
        row = self.tokens * self.rotary_dim
        return size_of(2 * self.heads * row, self.x) + size_of(row, self.table)
