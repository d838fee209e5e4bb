"""The steps of a trace, and the step in which the CPU launched each GPU event."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Ints
from tracelens_graph.servers import Server
from tracelens_graph.servers.step_load import StepLoad

INFERRED = "(inferred)"  # in place of the annotation of a step that only the kernels show


class Steps(Struct, frozen=True, dict=True):
    """One entry per step, by rank and time. `of_api` and `of_event` are NONE before the first step."""

    server: Server  # that wrote the trace
    rank: Ints
    number: Ints  # from 0 within its rank
    start: Ints
    end: Ints
    load: Ints  # into `loads`
    annotation: list[str]
    loads: list[StepLoad]
    of_api: Ints
    of_event: Ints
    is_training: bool = False

    def __len__(self) -> int:
        return len(self.start)

    @property
    def are_inferred(self) -> bool:
        return INFERRED in self.annotation

    @cached_property
    def phase(self) -> np.ndarray:
        return np.array([load.phase for load in self.loads], object)[self.load]

    def load_of(self, step: int) -> StepLoad:
        return StepLoad() if step == NONE else self.loads[self.load[step]]
