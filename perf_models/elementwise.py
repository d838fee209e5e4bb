"""Kernels that stream through their operands with little arithmetic."""

from dataclasses import dataclass

from perf_models.dtypes import DType, size_of
from perf_models.model import Model


@dataclass(frozen=True, kw_only=True)
class Elementwise(Model):
    """One pass over its operands, as in an activation or a compiler's fused kernel."""

    elements: int
    operand_bytes: float  # read and written; a broadcast operand counts once, and one changed in place twice
    flops_per_element: int = 1

    @property
    def flops(self) -> int:
        return self.elements * self.flops_per_element

    @property
    def bytes(self) -> float:
        return self.operand_bytes


@dataclass(frozen=True, kw_only=True)
class Reduction(Model):
    """A sum, maximum or top-k; with as many outputs as elements, a softmax, scan or sort."""

    elements: int
    outputs: int
    x: DType | str
    out: DType | str
    indices: DType | str | None = None  # where an index is written beside each output
    flops_per_element: int = 1

    @property
    def flops(self) -> int:
        return self.elements * self.flops_per_element

    @property
    def bytes(self) -> float:
        indices = size_of(self.outputs, self.indices) if self.indices else 0
        return size_of(self.elements, self.x) + size_of(self.outputs, self.out) + indices


@dataclass(frozen=True, kw_only=True)
class OptimizerStep(Model):
    """Reads each gradient, and updates the weight and its states in place."""

    elements: int
    x: DType | str
    states: int  # per weight: 0 for plain SGD, 1 with momentum, 2 for Adam

    @property
    def flops(self) -> int:
        return self.elements * (2 + 5 * self.states)

    @property
    def bytes(self) -> float:
        return size_of(self.elements * (3 + 2 * self.states), self.x)
