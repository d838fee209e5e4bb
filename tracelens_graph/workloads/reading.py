"""What a reader makes of a call's operands."""

from collections.abc import Callable, Mapping
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from perf_models import Model
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.workloads.operands import Operands, Unfit

Work = Estimate | Callable[[StepLoad], Estimate]  # a function where the work depends on the step


class Slot(Enum):
    """Where a side kernel runs among the call's main kernels."""

    BEFORE = "before"
    BETWEEN = "between"
    AFTER = "after"


class Reading(Struct, frozen=True):
    estimate: Work  # of all main kernels together
    category: str = ""  # where the operands say more than the names
    stages: tuple[Work, ...] = ()  # the same work, kernel by kernel
    sides: Mapping[tuple[str, Slot], Work] = {}  # by the side kernels' category


Reader = Callable[[Operands], Reading | Work | Model]  # raises Unfit


def at_step(work: Work, load: StepLoad) -> Estimate:
    try:
        return work(load) if callable(work) else work
    except (ValueError, OverflowError) as refusal:
        return Estimate(missing=f"the step's sizes cannot be right ({refusal})")


class _Assuming(Struct, frozen=True):
    work: Callable[[StepLoad], Estimate]
    assumption: str

    def __call__(self, load: StepLoad) -> Estimate:
        return at_step(assuming(self.work(load), self.assumption), load)


def assuming(work: Work, assumption: str) -> Work:
    """The same work, with this assumption first wherever there is a model."""
    if callable(work):
        return _Assuming(work, assumption)
    return replace(work, assumptions=(assumption, *work.assumptions)) if work.model and assumption else work


def read_with(reader: Reader, operands: Operands) -> Reading:
    try:
        result = reader(operands)
    except (ValueError, OverflowError):  # a model refuses its sizes
        raise Unfit from None
    return result if isinstance(result, Reading) else Reading(Estimate(result) if isinstance(result, Model) else result)
