"""One rank's model in its dtypes, and the work of its calls, which `workloads` reads from their operands."""

import json
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from perf_models import DType
from tracelens_graph.architectures.batch import Count
from tracelens_graph.architectures.blocks import Model
from tracelens_graph.architectures.blocks.block import BlockOp, OpSlot, Stated, Use, ops_of
from tracelens_graph.architectures.parallel import Split
from tracelens_graph.architectures.precision import DTypes, Typed, product_formats
from tracelens_graph.architectures.roles import RoleOp, RoleWork
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.servers.step_load import Lengths, StepLoad
from tracelens_graph.trace.attention_lengths import groups_of
from tracelens_graph.workloads import Hints, Tensor, Work, work_of
from tracelens_graph.workloads.reading import at_step

NO_TOKENS = "the trace does not give the batch's tokens: pass --tokens (tokens= in Python)"
_NO_FORMAT = "neither the config's quantization_config nor the kernel's name gives a known format for the weights"
_NO_REQUESTS = "no step annotation gives the requests and tokens that this attention served"
_SHARED_STEP = "the model ran several times in this step, and the annotation gives the lengths of only one pass"
_NO_GROUP = "it serves a part of the step's tokens, or cached ones, and the trace does not say how many"
_GUESSED = "the model's family is not known, and it is taken to be a plain decoder"
_TOO_FAST = "the config of a larger model, less padding than assumed, or operands that stay in the cache"
_TOO_FAST_IN_STEP = "a narrower cache than assumed, or requests that share a prefix"


@dataclass(frozen=True)
class Rank:
    model: Model
    split: Split
    activations: Typed
    cache: Typed
    state: DType

    def op(self, slot: OpSlot) -> BlockOp:
        return (
            BlockOp(self._quantize) if slot.feeds else ops_of(slot.block, self.split.share)[slot.role.partition("+")[0]]
        )

    def work(self, slot: OpSlot, rows: int, context_length: float | None = None, phase: str = "") -> Work:
        """The work of one call on so many tokens."""
        stated, formats = self._stated(slot, rows, phase), self._formats(slot.feeds or slot)
        if formats.weights is None:
            return Estimate(missing=_NO_FORMAT)
        if slot.feeds and formats.x == self.activations.dtype:
            return Estimate(missing="the config does not show what this kernel quantises")
        return work_of(stated.op, slot.names, Hints(context_length, self.op(slot).window), **stated.operands)

    def role_op(self, slot: OpSlot, count: Count, padded: int | None, context_length: float | None) -> RoleOp:
        work = partial(self._role_work, slot, count, context_length)
        return RoleOp(slot.role, slot.category, work, slot.kernels, padded, self.op(slot).window)

    def _role_work(self, slot: OpSlot, count: Count, context_length: float | None) -> RoleWork:
        stated = self._stated(slot, count.rows or 1)
        dims: list[list[int | None]] = [list(tensor.dims) for tensor in stated.shown]
        if count.rows is None:  # the sizes that change with the batch are not known
            for own, other in zip(dims, self._stated(slot, 2).shown, strict=True):
                own[:] = [size if size == twice else None for size, twice in zip(own, other.dims, strict=True)]
        of_experts = self.split.of_experts if stated.op == "experts" else ()
        notes = (*self.split.assumptions, *of_experts, *self.activations.assumptions, *self._formats(slot).assumptions)
        notes += (*stated.assumptions, *filter(None, [slot.assumes, self.model.guessed and _GUESSED]))
        work = self.work(slot, count.rows or 1, context_length)
        if slot.group and count.rows is None:
            work = Estimate(missing=_NO_GROUP)
        elif callable(work):
            work = partial(self._in_step, slot, count, context_length, notes)
        elif work.model:
            work = _noted(work, count.assumptions + notes, _TOO_FAST) if count.rows else Estimate(missing=NO_TOKENS)
        dtypes = json.dumps([tensor.trace_type for tensor in stated.shown])
        return RoleWork(json.dumps(dims), dtypes, work)

    def _formats(self, slot: OpSlot) -> DTypes:
        dtype, op = self.activations.dtype, self.op(slot)
        if not op.weight and not op.module:
            return DTypes(dtype, dtype)
        return product_formats(slot.names[0], self.model.quantization, slot.scheme, dtype)

    def _stated(self, slot: OpSlot, rows: int, phase: str = "") -> Stated:
        use = Use(slot, rows, self.activations.dtype, self.cache, self.state, self._formats(slot), phase)
        return self.op(slot).operands(use)

    def _quantize(self, use: Use) -> Stated:
        narrow = self._stated(use.slot.feeds or use.slot, use.rows).shown[0]
        return Stated("quantize", x=Tensor(use.dtype, (narrow.rows, narrow.width)), out=narrow)

    def _in_step(
        self, slot: OpSlot, count: Count, context_length: float | None, notes: tuple[str, ...], load: StepLoad
    ) -> Estimate:
        """The work of an op that depends on the step's requests, such as attention."""
        if not count.is_of_step:
            return Estimate(missing=_SHARED_STEP)
        queries = sum(group.sq or 0 for group in groups_of(load))
        if not queries:
            if not count.rows or not (slot.in_graph or (load.requests and count.is_sure)):
                return Estimate(missing=_NO_REQUESTS if count.rows else NO_TOKENS)
            requests, queries = load.requests or count.rows, count.rows
            if slot.in_graph:  # such a graph serves requests of one length, and is padded with whole ones
                queries = requests * (1 if load.phase == "unknown" else max(queries // requests, 1))
            load = StepLoad(load.phase, requests, queries, decode=Lengths(requests, queries))
            notes += ("the attention's queries are taken from the batch, since no annotation gives them",)
        work = self.work(slot, queries, context_length, load.phase)
        return _noted(at_step(work, load), notes, _TOO_FAST_IN_STEP)


def _noted(estimate: Estimate, notes: tuple[str, ...], above_cause: str) -> Estimate:
    if not estimate.model:
        return estimate
    return replace(estimate, assumptions=notes + estimate.assumptions, above_cause=estimate.above_cause or above_cause)
