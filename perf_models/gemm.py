"""Dense matrix products."""

from dataclasses import dataclass

from perf_models.dtypes import DType, executing_precision, size_of
from perf_models.model import Model


@dataclass(frozen=True, kw_only=True)
class Gemm(Model):
    """C[m, n] = A[m, k] @ B[k, n], `batch` times over."""

    m: int
    n: int
    k: int
    a: DType | str
    b: DType | str
    out: DType | str
    batch: int = 1
    bias_elements: int = 0  # of a vector or matrix that is added, in the dtype `out`
    scale_bytes: float = 0  # of scales and zero points that the dtypes do not include
    compute: DType | str | None = None  # where it is not the wider of `a` and `b`: tf32 for fp32 operands

    needs_peak = True

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def bytes(self) -> float:
        one = size_of(self.m * self.k, self.a) + size_of(self.k * self.n, self.b) + size_of(self.m * self.n, self.out)
        return self.batch * one + size_of(self.bias_elements, self.out) + self.scale_bytes

    @property
    def precision(self) -> str:
        return executing_precision(self.a, self.b, self.compute)
