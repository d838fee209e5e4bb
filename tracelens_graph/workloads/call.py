"""One call of an op, and what is known about it beyond its operands."""

from msgspec import Struct

from tracelens_graph.classify import NameFacts, name_facts
from tracelens_graph.trace.ops import OpSite


class Kernel(Struct, frozen=True):
    """A GPU event of a call: a kernel, memcpy or memset."""

    name: str
    category: str  # by its name alone, with the user's rules
    helper: bool = False  # a split-K reduction, attention's merge stage and the like
    bytes: int | None = None  # of a memcpy or memset

    @property
    def facts(self) -> NameFacts:
        return name_facts(self.name)


class Call(Struct, frozen=True):
    site: OpSite
    kernels: tuple[Kernel, ...]  # in launch order; those of nested ops with tensor inputs are calls of their own


class Hints(Struct, frozen=True):
    """What the user's options and the model's config add to a call's own shapes."""

    context_length: float | None = None
    sliding_window: int | None = None  # of this call's layer; 0 means known to have none
    eager: bool = False  # the shapes are this very call's, not a capture's, whose buffers are sized for any step
