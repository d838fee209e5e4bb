"""One call of an op: what the workload models are given."""

from dataclasses import dataclass

from tracelens_graph.trace.ops import OpSite


@dataclass(frozen=True)
class Kernel:
    """A GPU event of a call: a kernel, memcpy or memset."""

    name: str
    category: str  # by its name alone
    helper: bool = False  # a split-K reduction, attention's merge stage and the like
    bytes: int | None = None  # of a memcpy or memset


@dataclass(frozen=True)
class Call:
    site: OpSite
    kernels: tuple[Kernel, ...]  # in launch order; those of nested ops with tensor inputs are calls of their own
