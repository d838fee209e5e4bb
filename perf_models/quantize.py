"""Quantisation of activations."""

from dataclasses import dataclass

from perf_models.dtypes import DType, size_of
from perf_models.model import Model


@dataclass(frozen=True, kw_only=True)
class Quantize(Model):
    """Scales x into a narrow dtype."""

    rows: int
    width: int
    x: DType | str
    out: DType | str
    scale_bytes: float = 0  # of the scales that `out` does not include

    @property
    def flops(self) -> int:
        return 3 * self.rows * self.width

    @property
    def bytes(self) -> float:
        elements = self.rows * self.width
        return size_of(elements, self.x) + size_of(elements, self.out) + self.scale_bytes
