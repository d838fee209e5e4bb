"""Normalisation."""

from dataclasses import dataclass

from perf_models.dtypes import DType, size_of
from perf_models.model import Model


@dataclass(frozen=True, kw_only=True)
class Norm(Model):
    """RMSNorm of each row; when `centered`, a layer, group or batch norm."""

    rows: int
    width: int
    x: DType | str
    out: DType | str  # narrower than `x` where the norm also quantises
    centered: bool = False
    residual: bool = False  # adds a residual to x, and writes that sum as well
    backward: bool = False  # reads x and the output's gradient, and writes the gradient of x
    weight_bytes: float | None = None  # of weights, biases and statistics; None is one row in the dtype `x`
    scale_bytes: float = 0
    gated: bool = False  # multiplies by the activation of a second input, as after a recurrent layer

    @property
    def flops(self) -> int:
        per_element = (7 if self.centered else 4) + self.residual + self.gated
        return self.rows * self.width * per_element * (2 if self.backward else 1)

    @property
    def bytes(self) -> float:
        elements = self.rows * self.width
        weights = size_of(self.width, self.x) if self.weight_bytes is None else self.weight_bytes
        passes = 1 + 2 * self.residual + self.backward + self.gated
        return size_of(passes * elements, self.x) + size_of(elements, self.out) + weights + self.scale_bytes
