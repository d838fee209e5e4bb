"""The work of every GPU event: one entry per distinct call, step load and GPU."""

from functools import cached_property
from math import inf

from msgspec import Struct

from perf_models import Device, Model
from tracelens_graph.base.arrays import Bools, Ints
from tracelens_graph.base.estimate import Estimate, Guess
from tracelens_graph.shapes.costs import Cost, Limit
from tracelens_graph.shapes.cuts import Cut
from tracelens_graph.trace.ops import OpSite
from tracelens_graph.workloads.reading import Work

BY_CONFIG = Guess("sizes from the model's config, since the recorded shapes lack them")
SYNTHETIC = "(Synthetic Op)"


class Label(Struct, frozen=True, gc=False):
    """What names a row of the ops table, with the phase."""

    op: str
    category: str
    kernel: str
    input_dims: str | None
    dtypes: str | None
    shape_provenance: str
    role: str | None


class Entry(Struct, frozen=True):
    """The work of one call, or of the part of it that shares a row."""

    label: Label
    category: str  # a built-in one, which decisions go by. Tables show the label's, which may be a plugin's
    phase: str
    site: OpSite | None
    estimate: Estimate
    device: Device | None
    cost: Cost | None  # of `work`
    roofline: Limit | None
    by_step: Work | None = None  # the estimate for any step, where it depends on the step
    cut: Cut | None = None  # where the calls' time refutes the estimate
    most_bytes: float = inf  # where their time rules out the top of its range

    @property
    def work(self) -> Model | None:
        """Return the work that the tables count."""
        return self.cut or self.estimate.model


class Ledger(Struct, frozen=True, dict=True):
    entries: list[Entry]
    of_event: Ints
    is_main: Bools  # one event of each call stands for the entry's work
    part_of_event: Ints  # shared by the events of one call that have one entry
    first_of_part: Ints  # its first event

    @cached_property
    def main_kernels(self) -> set[str]:
        return {entry.label.kernel for entry in self.entries}


def is_synthetic(op: object) -> bool:
    """Whether a name in the `op` column stands for a kernel that no op owns."""
    return str(op).endswith(SYNTHETIC)
