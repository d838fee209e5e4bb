"""What a model's config says about the GPU events: the hand-over to the later stages."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Ints
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.servers.step_load import StepLoad

PARTS = ("input", "attention", "linear_attention", "mlp", "experts", "lm_head", "sampling")


class RoleWork(Struct, frozen=True):
    input_dims: str  # JSON text, laid out like a trace's
    dtypes: str
    estimate: Estimate | Callable[[StepLoad], Estimate]  # a function where the work depends on the step's lengths


class RoleOp(Struct, frozen=True, eq=False, dict=True):
    """One op of a step at one batch size. Layers that look alike share one object."""

    role: str  # "qkv_proj", "down_proj", ...
    category: str
    work_out: Callable[[], RoleWork]
    kernels: int = 1  # how many GPU events one whole call has
    tokens: int | None = None  # the padded batch
    sliding_window: int | None = None  # of an attention layer; 0 means known to have none

    @cached_property
    def work(self) -> RoleWork:
        """Worked out when first needed, since recorded shapes mostly make it needless."""
        return self.work_out()


class Roles(Struct, frozen=True):
    ops: list[RoleOp]
    of_event: Ints  # into `ops`; NONE for an event with no role
    call_of_event: Ints  # shared by the events of one call, and by no others
    layer: Ints  # per event, from 0; NONE outside the layers
    part: Ints  # per event, into PARTS; NONE outside the model's passes

    @classmethod
    def none(cls, events: int) -> "Roles":
        nothing = np.broadcast_to(np.int32(NONE), events)
        return cls([], nothing, nothing, nothing, nothing)
