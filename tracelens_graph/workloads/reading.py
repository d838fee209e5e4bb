"""What a reader makes of a call's operands."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum

from tracelens_graph.base.estimate import Estimate
from tracelens_graph.workloads.operands import Operands, Roles, Unfit
from tracelens_graph.workloads.part import Work


class Slot(Enum):
    """Where a side kernel runs among the call's main kernels."""

    BEFORE = "before"
    BETWEEN = "between"
    AFTER = "after"


@dataclass(frozen=True)
class Reading:
    estimate: Work  # of all main kernels together
    category: str = ""  # where the operands say more than the names
    stages: tuple[Estimate, ...] = ()  # the same work, kernel by kernel
    sides: Mapping[tuple[str, Slot], Estimate] = field(default_factory=dict)  # by the side kernels' category


Reader = Callable[[Operands], Reading | Estimate]  # raises Unfit
Finder = Callable[[Operands], Iterable[Roles]]  # the roles that the operands may have, the likeliest first


def read_with(reader: Reader, operands: Operands) -> Reading:
    try:
        result = reader(operands)
    except (ValueError, OverflowError):  # a model refuses its sizes
        raise Unfit from None
    return result if isinstance(result, Reading) else Reading(result)
