"""How the model is split over the ranks: from the options, else from the collectives in its layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import FoundPass
from tracelens_graph.architectures.blocks.block import OpSlot, Share
from tracelens_graph.architectures.blocks.stem import OF_LOGITS
from tracelens_graph.architectures.evidence import Mismatch
from tracelens_graph.architectures.marks import RunKernel
from tracelens_graph.architectures.served import Served
from tracelens_graph.classify import NameFacts
from tracelens_graph.servers import Server
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.metadata import compute_units, distributed, group_sizes


class World(NamedTuple):
    """What the trace says of the server and its GPUs."""

    server: Server
    size: int | None
    has_subgroups: bool  # tensor parallelism may then span any of them
    sms: int | None


class Split(NamedTuple):
    share: Share
    moves_tokens: bool  # the feed-forward block sees other tokens than attention does
    assumptions: tuple[str, ...]
    of_experts: tuple[str, ...]

    def knows(self, slot: OpSlot) -> bool:
        """Whether this rank's share of a call's work is known."""
        is_local = self.share.senders > 1 and slot.block.part != "mlp" and slot.role not in OF_LOGITS
        return not self.moves_tokens or bool(slot.block.core) or is_local


def world_of(trace: Trace, server: Server, gpus: int) -> World:
    size = distributed(trace.metadata, "world_size") or (gpus if gpus > 1 else None)
    has_subgroups = any(1 < own < (size or 0) for own in group_sizes(trace.metadata))
    return World(server, size, has_subgroups, compute_units(trace.metadata))


def find_split(kernels: Sequence[RunKernel], found: FoundPass, served: Served, world: World) -> Split:
    reductions, later = _collectives(kernels, found)
    moves_tokens = bool(later) or any(each.collective in ("all_gather", "reduce_scatter") for each in reductions)
    tensor, assumptions = (
        (served.tensor_parallel, ()) if served.tensor_parallel else _tensor_size(reductions, moves_tokens, world)
    )
    share, of_experts = Share(tensor, served.expert_parallel or 1), []
    ranks = served.expert_parallel or (None if world.has_subgroups else world.size)
    if tensor == 1 and ranks and ranks > 1 and any(each.collective == "all_to_all" for each in later):
        share = Share(1, ranks, ranks)
        of_experts = [f"experts split over {ranks} ranks, each assumed to send as many tokens as this one"]
    elif tensor > 1 and not served.expert_parallel:
        of_experts = ["every rank assumed to hold a slice of each expert (--expert-parallel sets it)"]
    if cause := served.model.why_not_split(share):
        raise Mismatch(cause)
    return Split(share, moves_tokens, assumptions, tuple(of_experts))


def _tensor_size(reductions: list[NameFacts], moves_tokens: bool, world: World) -> tuple[int, tuple[str, ...]]:
    if not reductions:
        alone = "no tensor parallelism assumed, since no collective follows attention (--tensor-parallel sets it)"
        return 1, (alone,) if (world.size or 1) > 1 else ()
    named = {each.ranks for each in reductions if each.ranks}
    if len(named) == 1 and not moves_tokens:
        return min(named), (f"tensor parallel size {min(named)}, from the all-reduce kernel's name",)
    if not world.size or world.has_subgroups or moves_tokens:
        raise Mismatch(
            "its layers hold collectives, but the trace does not say over how many ranks: pass --tensor-parallel"
        )
    return world.size, (f"tensor parallel size {world.size}, from the trace's ranks",) if world.size > 1 else ()


def _collectives(kernels: Sequence[RunKernel], found: FoundPass) -> tuple[list[NameFacts], list[NameFacts]]:
    """Return the collectives between attention and the next norm, and those inside the feed-forward block."""
    first: list[NameFacts] = []
    later: list[NameFacts] = []
    for own, following in pairwise(found.blocks):
        if own.core and own.after.places:
            start, block = max(own.after.places), following.before.places or following.after.places
            norm = next((at for at in range(start, min(block)) if kernels[at].letter in marks.NORMS), min(block))
            first += [kernel.facts for kernel in kernels[start:norm] if kernel.letter == marks.COLLECTIVE]
            experts = [at for at in block if kernels[at].letter == marks.EXPERTS]
            inside = [] if following.core else kernels[norm : max(experts or block)]
            later += [kernel.facts for kernel in inside if kernel.letter == marks.COLLECTIVE]
    return first, later
