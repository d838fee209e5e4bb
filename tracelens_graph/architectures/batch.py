"""How many tokens a pass computes: the step's, padded to the size of its graphs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.config import Architecture
from tracelens_graph.architectures.marks import Kernel
from tracelens_graph.architectures.placement import HIDDEN_NORMS, PlacedCall, Slot
from tracelens_graph.servers.step_load import StepLoad

# The servers' default graph sizes: up to each bound, the multiples of a step.
_VLLM = ((2, 1), (8, 4), (256, 8), (None, 16))
_SGLANG = ((2, 1), (16, 4), (256, 8), (512, 16), (None, 32))
_SGLANG_SPECULATIVE = ((8, 1), (32, 2), (64, 4), (256, 8), (None, 16))
_SGLANG_PREFILL = ((32, 4), (256, 16), (512, 32), (1024, 64), (4096, 256), (None, 512))

_ROW_WISE = ("activation", "shared_activation", "rope", "kv_cache_write")
_BY_OPTION = "the batch is that of the tokens option"
_BY_GRIDS = "the batch is read from the launch grids of row-wise kernels"
_ANNOTATED = "the batch is the annotation's tokens"


class Demand(NamedTuple):
    """What a step's annotation says of the batch. Lengths are left out, so that many steps share one."""

    phase: str
    tokens: int | None
    requests: int | None
    sampled: int | None  # the tokens that get logits
    is_of_step: bool = True  # False where the annotation may be about another pass of the step

    @classmethod
    def of(cls, load: StepLoad) -> "Demand":
        groups = (load.prefill.requests if load.prefill else 0) + ((load.decode.sq or 0) if load.decode else 0)
        sampled = groups or (None if load.phase in ("verify", "draft") else load.requests)
        return cls(load.phase, load.tokens or None, load.requests or None, sampled or None)

    def among_several(self) -> "Demand":
        """Only in a decode step has each pass one token a request. A draft model's passes differ, for one."""
        return self if self.phase in ("decode", "unknown") else Demand(self.phase, None, self.requests, None, False)

    def graph_requests(self, is_sglang: bool) -> int | None:
        """The requests that its graph was captured with, where only they are known."""
        if self.tokens or not self.requests:
            return None
        return _next_size(self.requests, _SGLANG_SPECULATIVE if is_sglang else _VLLM)


class Grids(NamedTuple):
    rows: int | None  # on which two kinds of row-wise kernel agree
    least: int  # no norm has more blocks than rows
    sampled: int | None  # the rows of the argmax after the LM head


class Shown(NamedTuple):
    """What a pass's own kernels say of the batch."""

    in_graph: bool  # whether its layers' GEMMs are replayed
    recorded: int | None  # the rows of GEMMs that have shapes
    grids: Grids


class Count(NamedTuple):
    rows: int | None = None
    assumptions: tuple[str, ...] = ()
    is_sure: bool = False
    is_of_step: bool = True


class Batch(NamedTuple):
    padded: Count  # for the kernels in graphs, or all of an eager pass
    real: Count  # for those between the pieces of a graph
    sampled: Count  # for an LM head that sees only some of the tokens
    has_prefill: bool

    def of(self, slot: Slot) -> Count:
        if slot.role == "lm_head" and (self.has_prefill or not slot.in_graph):
            return self.sampled
        return self.padded if slot.in_graph else self.real


def read_grids(kernels: Sequence[Kernel], calls: list[PlacedCall], model: Architecture) -> Grids:
    """A block may take several rows, so one kind of kernel alone gives only a lower bound."""
    blocks: defaultdict[str, set[int]] = defaultdict(set)
    sampled = None
    for slot, places in calls:
        grid = kernels[places[0]].grid or (0,)
        if slot.role in HIDDEN_NORMS and max(grid[1:], default=1) == 1:
            blocks["norm"].add(grid[0])
        elif slot.role in _ROW_WISE or (slot.role == "embedding" and "gather" in slot.names[0]):
            blocks[slot.role].add(grid[0])
        elif slot.role == "experts_activation":
            rows, rest = divmod(grid[0], model.experts.top_k + slot.with_shared * model.experts.shared)
            blocks[slot.role].add(0 if rest else rows)
        elif slot.role == "attention":
            blocks[slot.role].update(grid)
        elif slot.role == "lm_head" and (argmax := _argmax(kernels[places[0] + 1 :])):
            sampled = argmax.grid[0]
            blocks["sampling"].add(sampled * argmax.in_graph)
    least = max(blocks["norm"], default=0)
    rows = max([least, *blocks["sampling"]])
    if rows not in blocks["sampling"]:
        blocks.pop("attention", None)  # any of its axes may be the heads, so it only backs the sampler
    return Grids(rows if rows and sum(rows in own for own in blocks.values()) > 1 else None, least, sampled)


def _argmax(after_head: Sequence[Kernel]) -> Kernel | None:
    """ATen's gives each row of a vocabulary's length its own column of blocks."""
    first = next((kernel for kernel in after_head if kernel.letter in marks.ANCHORS + marks.SAMPLING), None)
    return first if first and first.grid and "ArgMaxOps" in first.name else None


def find_batch(demand: Demand, shown: Shown, is_sglang: bool, option: int | None = None) -> Batch:
    annotated, grids = Count(demand.tokens, (_ANNOTATED,), True), shown.grids
    if shown.recorded:
        padded = Count(shown.recorded, (), True)
    elif demand.tokens and not shown.in_graph:
        padded = annotated
    elif grids.rows and grids.rows >= (demand.tokens or demand.requests or 1):
        padded = Count(grids.rows, (_BY_GRIDS,), True)
    elif option:
        padded = Count(option, (_BY_OPTION,), True)
    else:
        padded = _padded(demand, demand.tokens, grids.least, is_sglang) if demand.tokens else Count()
    padded = padded._replace(is_of_step=demand.is_of_step)

    unpadded = padded._replace(assumptions=(*padded.assumptions, "no padding assumed"), is_sure=False)
    real = padded if not shown.in_graph else annotated if demand.tokens else unpadded
    has_prefill = demand.phase in ("prefill", "mixed")
    if demand.sampled:
        sampled = Count(demand.sampled, ("logits for the annotation's requests",))
    elif grids.sampled:
        sampled = Count(grids.sampled, (_BY_GRIDS,))
    else:
        sampled = Count(None if has_prefill else real.rows, (*real.assumptions, "logits for every token assumed"))
    return Batch(padded, real, sampled, has_prefill)


def _padded(demand: Demand, tokens: int, least: int, is_sglang: bool) -> Count:
    requests = demand.requests or tokens
    each = tokens // requests if demand.phase in ("verify", "draft") and tokens % requests == 0 else 1
    if not is_sglang:
        # With speculation, vLLM rounds each size up to whole requests.
        rows = _round_up(_next_size(tokens - each + 1, _VLLM), each)
    elif demand.phase in ("prefill", "mixed"):
        rows = _next_size(tokens, _SGLANG_PREFILL)
    else:
        rows = each * _next_size(tokens // each, _SGLANG_SPECULATIVE if each > 1 else _SGLANG)
    if least > rows:
        return Count(least, (_BY_GRIDS,))
    return Count(rows, (f"{_ANNOTATED}, padded to {'SGLang' if is_sglang else 'vLLM'}'s default graph sizes",))


def _next_size(size: int, ladder: tuple[tuple[int | None, int], ...]) -> int:
    return next(_round_up(size, step) for bound, step in ladder if bound is None or size <= bound)


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step
