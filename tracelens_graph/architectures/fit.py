"""Holds a config against one distinct run of kernels, whatever the step that it ran in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import Pass, attention_spans
from tracelens_graph.architectures.batch import Shown, read_grids
from tracelens_graph.architectures.config import Architecture, Served
from tracelens_graph.architectures.evidence import recorded_rows
from tracelens_graph.architectures.marks import Kernel
from tracelens_graph.architectures.order import settle_order
from tracelens_graph.architectures.parallel import World, find_split
from tracelens_graph.architectures.placement import PlacedCall, Slot, place_calls
from tracelens_graph.architectures.precision import activation_dtype, cache_dtype
from tracelens_graph.architectures.shard import Shard
from tracelens_graph.base.arrays import Ints
from tracelens_graph.base.text import counted

_TYPED = marks.ANCHORS + marks.NORM + marks.ROPE


@dataclass(frozen=True)
class Fit:
    """One forward pass."""

    kernels: Sequence[Kernel]  # of the whole run
    calls: list[PlacedCall]
    shard: Shard
    shown: Shown
    spoilt: int  # layers with GEMMs that got no role

    @cached_property
    def places(self) -> dict[Slot, tuple[Ints, Ints]]:
        """Each slot's kernels, and for each the first of its call."""
        pairs: dict[Slot, list[tuple[int, int]]] = {}
        for slot, places in self.calls:
            pairs.setdefault(slot, []).extend((at, places[0]) for at in places)
        return {slot: tuple(np.array(own).T) for slot, own in pairs.items()}

    @cached_property
    def looks(self) -> frozenset[object]:
        """Passes that differ in this ran batches of different sizes."""
        roles = self.shard.weights.keys() - {"lm_head"}
        return frozenset(self.kernels[places[0]].looks for slot, places in self.calls if slot.role in roles)


def fit_pass(kernels: Sequence[Kernel], found: Pass, served: Served, world: World, captured: int | None) -> Fit:
    """Raises Mismatch where recorded shapes or the collectives speak against the config."""
    model, split = served.model, find_split(kernels, found, served, world)
    widths = model.heads // split.tensor * model.head_dim, model.latent.kv_rank + model.latent.rope
    of_order = settle_order(kernels, found, widths, world.is_sglang)
    calls = [call for call in place_calls(kernels, found, model) if split.knows(call.slot.role)]
    activations = activation_dtype(model, (kernels[at].name for _, (at, *_) in calls if kernels[at].letter in _TYPED))
    of_cache = {name for slot, _ in calls if slot.role in ("attention", "kv_cache_write") for name in slot.names}
    shard = Shard(model, split, activations, cache_dtype(served, list(of_cache), activations.dtype), of_order)

    in_graph = any(kernels[at].in_graph for layer in found.layers for at in layer.after)
    products = {(slot, kernels[places[0]].op) for slot, places in calls if slot.role in shard.weights}
    rows: Counter[int | None] = Counter()
    for slot, op in sorted(products, key=lambda product: product[0].role):
        recorded = recorded_rows(op, slot.role, shard.weights[slot.role])
        rows[recorded] += bool(recorded) and slot.in_graph == in_graph and slot.role != "lm_head"
    recorded = next((size for size, _ in (+rows).most_common(1)), captured)
    is_placed = {places[0] for _, places in calls}
    spoilt = sum(
        not (layer.before and layer.after and is_placed.issuperset(layer.before | layer.after | layer.feed_forward))
        for layer in found.layers
    )
    shown = Shown(in_graph, recorded, read_grids(kernels, calls, model))
    return Fit(kernels, calls, shard, shown, spoilt + model.layers - len(found.layers))


def why_unfit(kernels: Sequence[Kernel], model: Architecture) -> str:
    """For a run with no pass of the model; empty if it has no attention, and so is no model's."""
    word = marks.word_of(kernels)
    spans = attention_spans(word)
    if not spans:
        return ""
    if len(spans) != model.layers:
        return f"it has {counted(model.layers, 'layer')}, and the kernels show {len(spans)}"
    middle = len(spans) // 2
    stretch = word[spans[middle - 1].stop : spans[middle].start] if middle else word
    letters = {"GEMM": marks.GEMM, "expert GEMM": marks.EXPERTS, "norm": marks.NORM + marks.COMPILED_NORM}
    seen = ", ".join(counted(sum(map(stretch.count, own)), noun) for noun, own in letters.items())
    kind = "experts" if model.has_experts[max(middle - 1, 0)] else "a dense MLP"
    inner = {"plain": "no norm inside attention", "qk_norm": "norms of Q and K"}.get(
        model.attention, "latent attention"
    )
    return (
        f"its layers have {inner} and {kind}, and the kernels from one attention to the next do not fit that ({seen})"
    )
