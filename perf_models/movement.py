"""Moving data within one device."""

from dataclasses import dataclass

from perf_models.dtypes import DType, size_of
from perf_models.model import Model


@dataclass(frozen=True, kw_only=True)
class Movement(Model):
    @property
    def flops(self) -> int:
        return 0


@dataclass(frozen=True, kw_only=True)
class Copy(Movement):
    """A copy, cast, transpose or concatenation."""

    elements: int
    x: DType | str
    out: DType | str
    source_elements: int | None = None  # fewer than `elements` where the source is broadcast; 0 for a fill

    @property
    def bytes(self) -> float:
        read = self.elements if self.source_elements is None else self.source_elements
        return size_of(read, self.x) + size_of(self.elements, self.out)


@dataclass(frozen=True, kw_only=True)
class Gather(Movement):
    """Moves indexed rows out of a table or into it. The rest of the table is not touched."""

    rows: int
    width: int
    x: DType | str
    index_bytes: float = 0
    table_rows: int | None = None  # no more distinct rows than these
    accumulate: bool = False  # a scatter that adds to the table's rows

    @property
    def bytes(self) -> float:
        distinct = self.rows if self.table_rows is None else min(self.rows, self.table_rows)
        return size_of((self.rows + distinct * (1 + self.accumulate)) * self.width, self.x) + self.index_bytes


@dataclass(frozen=True, kw_only=True)
class KvCacheWrite(Movement):
    """Stores each new token in its slot of the cache."""

    tokens: int
    width: int  # a token's keys and values together
    x: DType | str
    cache: DType | str

    @property
    def bytes(self) -> float:
        elements = self.tokens * self.width
        return size_of(elements, self.x) + size_of(elements, self.cache)
