"""How the model is split over the ranks: from the options, else from the collectives in its layers."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import Layer, Pass
from tracelens_graph.architectures.config import Served
from tracelens_graph.architectures.marks import Kernel
from tracelens_graph.classify import demangle
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.metadata import distributed

_ALL_TO_ALL = re.compile("dispatch|all_?to_?all|a2a|deep_ep", re.IGNORECASE)
_MOVES_TOKENS = re.compile("all_?gather|reduce_?scatter", re.IGNORECASE)
# The servers' own all-reduce is compiled for a number of ranks.
_RANKS_IN_NAME = re.compile(r"cross_device_reduce_[12]stage\w*<[^,<>]+, ?([2468])[,>]")
_ATTENTION_ROLES = re.compile(r"attention|rope|kv_|[qkvo]_|qk")
_LOCAL_ROLES = re.compile("embedding|router|shared_|experts|.*norm")


class Mismatch(Exception):
    """Why a pass that has the model's layers gets no shapes."""


class World(NamedTuple):
    """What the trace says of the server."""

    is_sglang: bool
    size: int | None
    has_subgroups: bool  # tensor parallelism may then span any of them


class Split(NamedTuple):
    tensor: int = 1
    expert: int = 1
    senders: int = 1  # how many ranks' batches reach the experts
    moves_tokens: bool = False  # the feed-forward block sees other tokens than attention does
    assumptions: tuple[str, ...] = ()
    of_experts: tuple[str, ...] = ()

    def knows(self, role: str) -> bool:
        """Whether this rank's share of the role's work is known."""
        return bool(
            not self.moves_tokens or _ATTENTION_ROLES.match(role) or (self.senders > 1 and _LOCAL_ROLES.match(role))
        )


def world_of(trace: Trace, gpus: int) -> World:
    size = distributed(trace.metadata, "world_size") or (gpus if gpus > 1 else None)
    info = trace.metadata.get("distributedInfo")
    listed: Any = info.get("pg_config") if isinstance(info, dict) else None
    sizes = [group.get("pg_size") for group in listed if isinstance(group, dict)] if isinstance(listed, list) else []
    is_sglang = any(name.startswith("step[") for name in trace.names)
    return World(is_sglang, size, any(isinstance(own, int) and 1 < own < (size or 0) for own in sizes))


def find_split(kernels: Sequence[Kernel], found: Pass, served: Served, world: World) -> Split:
    whole = [layer for layer in found.layers if layer.after]
    collectives = [_collectives(kernels, layer) for layer in whole]
    reductions = {name for first, _ in collectives for name in first}
    later = [name for _, names in collectives for name in names]
    moves_tokens = bool(later) or any(map(_MOVES_TOKENS.search, reductions))

    tensor, assumptions = (
        (served.tensor_parallel, ()) if served.tensor_parallel else _tensor_size(reductions, moves_tokens, world)
    )
    expert, senders, of_experts = served.expert_parallel or 1, 1, []
    ranks = served.expert_parallel or (None if world.has_subgroups else world.size)
    if tensor == 1 and ranks and ranks > 1 and any(map(_ALL_TO_ALL.search, later)):
        expert = senders = ranks
        of_experts = [f"experts split over {ranks} ranks, each assumed to send as many tokens as this one"]
    elif tensor > 1 and not served.expert_parallel:
        of_experts = ["every rank assumed to hold a slice of each expert (--expert-parallel sets it)"]
    if cause := served.model.why_not_split(tensor, expert):
        raise Mismatch(cause)
    return Split(tensor, expert, senders, moves_tokens, assumptions, tuple(of_experts))


def _tensor_size(reductions: set[str], moves_tokens: bool, world: World) -> tuple[int, tuple[str, ...]]:
    if not reductions:
        alone = "no tensor parallelism assumed, since no collective follows attention (--tensor-parallel sets it)"
        return 1, (alone,) if (world.size or 1) > 1 else ()
    named = {int(found[1]) for name in reductions if (found := _RANKS_IN_NAME.search(demangle(name)))}
    if len(named) == 1 and not moves_tokens:
        return min(named), (f"tensor parallel size {min(named)}, from the all-reduce kernel's name",)
    if not world.size or world.has_subgroups or moves_tokens:
        raise Mismatch(
            "its layers hold collectives, but the trace does not say over how many ranks: pass --tensor-parallel"
        )
    return world.size, (f"tensor parallel size {world.size}, from the trace's ranks",) if world.size > 1 else ()


def _collectives(kernels: Sequence[Kernel], layer: Layer) -> tuple[list[str], list[str]]:
    """Those that sum the attention's output before its norm, and those from there to the last feed-forward GEMM."""
    start, block = max(layer.after), min(layer.feed_forward)
    norm = next((at for at in range(start, block) if kernels[at].letter in marks.NORMS), block)
    first, later = (
        [kernel.name for kernel in stretch if kernel.letter == marks.COLLECTIVE]
        for stretch in (kernels[start:norm], kernels[norm : max(layer.feed_forward)])
    )
    return first, later
