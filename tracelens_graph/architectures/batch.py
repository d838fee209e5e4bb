"""How many tokens a pass computes: the step's, padded to the size of its graphs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks import Experts
from tracelens_graph.architectures.blocks.block import OpSlot
from tracelens_graph.architectures.blocks.stem import HIDDEN_NORMS, OF_LOGITS
from tracelens_graph.architectures.marks import RunKernel
from tracelens_graph.architectures.placement import PlacedCall
from tracelens_graph.servers import Server
from tracelens_graph.servers.step_load import StepLoad

_ROW_WISE = ("activation", "shared_activation", "rope", "kv_cache_write", "causal_conv")
_BY_REQUEST_OR_ROW = re.compile("store_kv|set_mla_kv|conv1d_update")  # these have at most one block for each token
_BY_OPTION = "the batch is that of the tokens option"
_BY_GRIDS = "the batch is read from the launch grids of row-wise kernels"
_ANNOTATED = "the batch is the annotation's tokens"
EVERY_TOKEN = "logits for every token assumed"


class Demand(NamedTuple):
    """What a step's annotation says of the batch. Lengths are left out, so that many steps share one."""

    phase: str
    tokens: int | None
    requests: int | None
    sampled: int | None  # the tokens that get logits
    is_of_step: bool = True  # False where the annotation may be about another pass of the step
    decoded: int | None = None  # of a mixed step's tokens

    @classmethod
    def of(cls, load: StepLoad) -> "Demand":
        groups = (load.prefill.requests if load.prefill else 0) + ((load.decode.sq or 0) if load.decode else 0)
        sampled = groups or (None if load.phase in ("verify", "draft") else load.requests)
        decoded = load.decode.sq if load.decode and load.prefill else None
        return cls(load.phase, load.tokens or None, load.requests or None, sampled or None, True, decoded)

    def among_several(self) -> "Demand":
        """Return the batch of one of a step's several passes. Outside a decode step, its tokens are unknown."""
        return self if self.phase in ("decode", "unknown") else Demand(self.phase, None, self.requests, None, False)


class Grids(NamedTuple):
    rows: int | None  # of a kernel with one block for each token, or on which two kinds of row-wise kernel agree
    least: int  # no norm or cache write has more blocks than rows
    sampled: int | None  # the rows of the argmax after the LM head
    between: int  # the tokens of cache writes between a graph's pieces, which only some releases pad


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


class PassTokens(NamedTuple):
    padded: Count  # for the kernels in graphs, or all of an eager pass
    real: Count  # for those between the pieces of a graph
    sampled: Count  # for an LM head that sees only some of the tokens
    has_prefill: bool
    groups: dict[str, Count]  # of a mixed step

    def of(self, slot: OpSlot) -> Count:
        if slot.group:
            return self.groups.get(slot.group, Count())
        if slot.role in OF_LOGITS and (self.has_prefill or not slot.in_graph):
            return self.sampled
        return self.padded if slot.in_graph else self.real


def read_grids(kernels: Sequence[RunKernel], calls: list[PlacedCall], in_graph: bool) -> Grids:
    """Return the batch that the launch grids show. One kernel gives only a lower bound: a block may take many rows."""
    blocks: defaultdict[str, set[int]] = defaultdict(set)
    sampled = None
    for slot, places in calls:
        grid = kernels[places[0]].grid or (0,)
        if len(places) > 1 and slot.role not in ("attention", "causal_conv", "lm_head"):
            continue
        if slot.role in ("kv_cache_write", "causal_conv") and _BY_REQUEST_OR_ROW.search(slot.names[0]):
            blocks["least"].add(grid[0] * (slot.in_graph == in_graph))
        if slot.role in HIDDEN_NORMS and not slot.assumes and max(grid[1:], default=1) == 1:
            blocks["norm"].add(grid[0])
        elif slot.role in _ROW_WISE or (slot.role == "embedding" and "gather" in slot.names[0]):
            blocks[slot.role].add(grid[0])
        elif slot.role == "experts_activation" and isinstance(slot.block, Experts):
            rows, rest = divmod(grid[0], slot.block.top_k + slot.block.shared_among_routed(slot))
            blocks[slot.role].add(0 if rest else rows)
        elif slot.role == "attention":
            blocks[slot.role].update(grid)
        elif slot.role == "lm_head" and (argmax := _argmax(kernels[places[0] + 1 :])):
            sampled = argmax.grid[0]
            blocks["sampling"].add(sampled * argmax.in_graph)
    least = max(blocks["norm"] | blocks.pop("least", set()), default=0)
    between = marks.tokens_by_grid(kernels, in_graph=False) or 0
    if exact := marks.tokens_by_grid(kernels, in_graph):
        return Grids(exact, least, sampled, between)
    rows = max([least, *blocks["sampling"]])
    if rows not in blocks["sampling"]:
        blocks.pop("attention", None)  # any of its axes may be the heads, so it only backs the sampler
    return Grids(rows if rows and sum(rows in own for own in blocks.values()) > 1 else None, least, sampled, between)


def _argmax(after_head: Sequence[RunKernel]) -> RunKernel | None:
    """Return ATen's argmax over the logits, if it is the sampler. Its grid's first axis counts the rows."""
    first = next(
        (kernel for kernel in after_head if kernel.letter in marks.PRODUCTS + marks.CORES + marks.SAMPLING), None
    )
    return first if first and first.grid and "ArgMaxOps" in first.name else None


def find_batch(demand: Demand, shown: Shown, server: Server, option: int | None = None) -> PassTokens:
    annotated, grids = Count(demand.tokens, (_ANNOTATED,), True), shown.grids
    if shown.recorded:
        padded = Count(shown.recorded, (), True)
    elif demand.tokens and not shown.in_graph:
        padded = annotated
    elif grids.rows and grids.rows >= (demand.tokens or demand.requests or 1):
        padded = Count(grids.rows, (_BY_GRIDS,), True)
    elif demand.tokens and grids.between > demand.tokens:
        padded = Count(grids.between, (_BY_GRIDS,), True)
    elif option:
        padded = Count(option, (_BY_OPTION,), True)
    elif demand.tokens:
        rows = server.padded_tokens(demand.phase, demand.tokens, demand.requests or demand.tokens)
        by_default = Count(rows, (f"{_ANNOTATED}, padded to {server.name}'s default graph sizes",))
        padded = (
            Count(grids.least, (_BY_GRIDS,)) if grids.least >= demand.tokens and grids.least != rows else by_default
        )
    else:
        padded = Count()
    padded = padded._replace(is_of_step=demand.is_of_step)

    unpadded = padded._replace(assumptions=(*padded.assumptions, "no padding assumed"), is_sure=False)
    real = padded if not shown.in_graph else annotated if demand.tokens else unpadded
    has_prefill = demand.phase in ("prefill", "mixed")
    if demand.sampled:
        sampled = Count(demand.sampled, ("logits for the annotation's requests",))
    elif grids.sampled:
        sampled = Count(grids.sampled, (_BY_GRIDS,))
    else:
        sampled = Count(None if has_prefill else real.rows, (*real.assumptions, EVERY_TOKEN))
    groups = {}
    if demand.tokens and demand.decoded:
        split = ("the annotation's prefill and decode tokens; a server may count a short prefill as decoding",)
        groups = {"prefill": Count(demand.tokens - demand.decoded, split), "decode": Count(demand.decoded, split)}
    return PassTokens(padded, real, sampled, has_prefill, groups)
