"""Fits a config to one forward pass: its calls, dtypes and split over ranks. The step's batch comes later."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import FoundPass
from tracelens_graph.architectures.batch import Shown, read_grids
from tracelens_graph.architectures.blocks import Model
from tracelens_graph.architectures.blocks.block import OpSlot
from tracelens_graph.architectures.evidence import Mismatch, recorded_rows
from tracelens_graph.architectures.marks import RunKernel
from tracelens_graph.architectures.ordering import name_products
from tracelens_graph.architectures.parallel import World, find_split
from tracelens_graph.architectures.parts import layers_and_parts
from tracelens_graph.architectures.placement import PlacedCall, place_calls
from tracelens_graph.architectures.precision import Typed, activation_dtype, cache_dtype
from tracelens_graph.architectures.rank import Rank
from tracelens_graph.architectures.served import Served
from tracelens_graph.base.arrays import Ints
from tracelens_graph.base.text import counted

_GATED = re.compile(r"(?:and|act|silu|gelu)_mul|(?:swi|ge)glu|g1u1|_mul_(?:\w+_)?silu|_gelu_(?:\w+_)?mul")
_TYPED = marks.PRODUCTS + marks.ATTENTION + marks.NORM + marks.ROPE


@dataclass(frozen=True)
class PassFit:
    """One forward pass."""

    kernels: Sequence[RunKernel]  # of the whole run
    calls: list[PlacedCall]
    rank: Rank
    shown: Shown
    layers: Ints  # for each kernel of the run, as is the next; NONE outside the pass
    parts: Ints
    spoilt: int  # layers with GEMMs that got no role

    @cached_property
    def places(self) -> dict[OpSlot, tuple[Ints, Ints]]:
        """The places of each slot's kernels in the run, and for each kernel the place of its call's main one."""
        pairs: dict[OpSlot, list[tuple[int, int]]] = {}
        for slot, places in self.calls:
            pairs.setdefault(slot, []).extend((at, places[0]) for at in places)
        return {slot: tuple(np.array(own).T) for slot, own in pairs.items()}

    @cached_property
    def looks(self) -> frozenset[object]:
        """The names and grids of its layers' GEMMs. Passes that differ in them ran batches of different sizes."""
        mains = (self.kernels[places[0]] for slot, places in self.calls if slot.role != "lm_head")
        return frozenset(kernel.looks for kernel in mains if kernel.letter == marks.GEMM)


def fit_pass(
    kernels: Sequence[RunKernel], found: FoundPass, served: Served, world: World, captured: int | None
) -> PassFit:
    """Return the pass with its calls and dtypes. Raises Mismatch if its kernels contradict the config."""
    model, split = served.model, find_split(kernels, found, served, world)
    named = name_products(kernels, found, split.share, world)
    calls = [call for call in place_calls(kernels, found, named, model, split.share) if split.knows(call.slot)]
    dtype = activation_dtype((kernels[at].name for _, (at, *_) in calls if kernels[at].letter in _TYPED), model.dtype)
    of_cache = {name for slot, _ in calls if slot.role in ("attention", "kv_cache_write") for name in slot.names}
    cache = Typed(served.kv_dtype) if served.kv_dtype else cache_dtype(of_cache, model.quantization, dtype.dtype)
    rank = Rank(model, split, dtype, cache, DType.FP32 if world.server.keeps_states_in_fp32 else dtype.dtype)

    in_graph = any(kernels[at].in_graph for own in found.blocks for at in own.after.places)
    rows = Counter(
        recorded_rows(kernels[places[0]].op, slot.role, weight)
        for slot, places in calls
        if slot.in_graph == in_graph and slot.role != "lm_head" and not slot.group and (weight := rank.op(slot).weight)
    )
    recorded = next((size for size, _ in rows.most_common() if size), captured)
    is_placed = {places[0] for _, places in calls}
    spoilt = {
        own.layer
        for own in found.blocks
        if not (own.after.places and (own.before.places or not own.core))
        or not is_placed.issuperset(own.before.places + own.after.places)
    }
    if model.unusual:
        raise Mismatch(f"it would not have the config's {model.unusual!r}")
    if model.guessed:
        _confirm_guess(kernels, found, bool(spoilt) and not split.moves_tokens)
    shown = Shown(in_graph, recorded, read_grids(kernels, calls, in_graph))
    return PassFit(kernels, calls, rank, shown, *layers_and_parts(kernels, found, model), len(spoilt))


def _confirm_guess(kernels: Sequence[RunKernel], found: FoundPass, is_spoilt: bool) -> None:
    """Raises Mismatch unless every layer is a plain decoder's. An MLP without a gate runs as many GEMMs as one with."""
    if is_spoilt:
        raise Mismatch("some of its layers' kernels are not those of a plain decoder")
    for own in found.blocks:
        if not own.core and (places := own.after.places):
            names = [kernel.facts.demangled.lower() for kernel in kernels[min(places) : max(places) + 1]]
            if not (own.block.part == "mlp" and len(places) == 3) and not any(map(_GATED.search, names)):
                raise Mismatch("no kernel shows that its feed-forward block is gated")


def why_unfit(kernels: Sequence[RunKernel], model: Model) -> str:
    """Return why a run holds no pass of the model; empty for a run without attention, which needs no reason."""
    word = marks.word_of(kernels)
    spans, layers = marks.core_spans(word), [layer for layer, block in model.blocks if block.core]
    if not spans:
        return ""
    if len(spans) != len(layers):
        return f"it has {counted(len(layers), 'layer')} with attention or a state, and the kernels show {len(spans)}"
    middle = len(spans) // 2
    stretch = word[spans[middle - 1].stop : spans[middle].start] if middle else word
    letters = {"GEMM": marks.GEMM, "expert GEMM": marks.EXPERTS, "norm": marks.WHOLE_NORMS}
    seen = ", ".join(counted(sum(map(stretch.count, own)), noun) for noun, own in letters.items())
    blocks = " and ".join(block.part for block in model.layers[layers[max(middle - 1, 0)]])
    return f"the kernels from one attention to the next ({seen}) do not fit its kind of layer ({blocks})"
