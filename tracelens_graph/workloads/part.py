"""What the workload models return."""

from collections.abc import Callable
from dataclasses import dataclass

from tracelens_graph.base.estimate import Estimate
from tracelens_graph.servers.step_load import StepLoad

Work = Estimate | Callable[[StepLoad], Estimate]  # a function where the work depends on the step


@dataclass(frozen=True)
class Hints:
    """What the user's options and the model's config add to a call's own shapes."""

    context_length: float | None = None
    sliding_window: int | None = None  # of this call's layer; 0 means known to have none
    eager: bool = False  # the shapes are this very call's, not a capture's, whose buffers are sized for any step


@dataclass(frozen=True)
class Part:
    """Kernels of one call that share a row of the ops table, and the work that they do together."""

    positions: tuple[int, ...]  # in `Call.kernels`; the main kernel comes first
    category: str
    estimate: Work
