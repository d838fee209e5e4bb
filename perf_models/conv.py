"""Convolution."""

from dataclasses import dataclass
from math import prod

from perf_models.dtypes import DType, size_of
from perf_models.model import Model


@dataclass(frozen=True, kw_only=True)
class Conv(Model):
    """A direct convolution over any number of axes. The gradient of the input or the weights costs the same."""

    batch: int
    in_channels: int
    out_channels: int
    input_size: tuple[int, ...]
    output_size: tuple[int, ...]
    kernel_size: tuple[int, ...]
    x: DType | str
    groups: int = 1
    transposed: bool = False
    gradients: int = 0  # of a backward pass: 1 for the input's or the weights', 2 for both
    compute: DType | str | None = None

    needs_peak = True

    def __post_init__(self) -> None:
        super().__post_init__()
        divides = self.groups and self.in_channels % self.groups == self.out_channels % self.groups == 0
        self._require(divides, f"groups ({self.groups}) must divide in_channels and out_channels")
        axes = {len(self.input_size), len(self.output_size), len(self.kernel_size)}
        self._require(len(axes) == 1, "input_size, output_size and kernel_size must have the same axes")
        self._require(self.gradients <= 2, "gradients must be 0, 1 or 2")

    @property
    def flops(self) -> int:
        positions = prod(self.input_size if self.transposed else self.output_size)
        return 2 * self.batch * positions * self._weights * max(self.gradients, 1)

    @property
    def bytes(self) -> float:
        inputs, outputs = prod(self.input_size), prod(self.output_size)
        if not self.transposed and not self.gradients:
            inputs = min(inputs, outputs * prod(self.kernel_size))  # a stride beyond the kernel skips inputs
        operands = (self.batch * self.in_channels * inputs + self._weights) * max(self.gradients, 1)
        return size_of(operands + self.batch * self.out_channels * outputs, self.x)

    @property
    def precision(self) -> str:
        return DType(self.compute or self.x).precision

    @property
    def _weights(self) -> int:
        return self.out_channels * (self.in_channels // self.groups) * prod(self.kernel_size)
