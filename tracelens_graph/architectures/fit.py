"""Fits a config to one forward pass: its calls, dtypes and split over ranks. The step's batch comes later."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import FoundPass, find_passes
from tracelens_graph.architectures.batch import Shown, read_grids
from tracelens_graph.architectures.blocks import Model
from tracelens_graph.architectures.blocks.block import BlockOp, OpSlot, Weight
from tracelens_graph.architectures.evidence import Mismatch, recorded_rows
from tracelens_graph.architectures.marks import RunKernel
from tracelens_graph.architectures.ordering import Named, Namer
from tracelens_graph.architectures.parallel import Split, World, find_split
from tracelens_graph.architectures.parts import layers_and_parts
from tracelens_graph.architectures.placement import PlacedCall, place_calls
from tracelens_graph.architectures.precision import Typed, activation_dtype, cache_dtype
from tracelens_graph.architectures.rank import Rank
from tracelens_graph.architectures.served import Served
from tracelens_graph.base.arrays import Ints, Pool
from tracelens_graph.base.text import counted

_GATED = re.compile(r"(?:and|act|silu|gelu)_mul|(?:swi|ge)glu|g1u1|_mul_(?:\w+_)?silu|_gelu_(?:\w+_)?mul")
_TYPED = marks.PRODUCTS + marks.ATTENTION + marks.NORM + marks.ROPE


class PlacedSlot(NamedTuple):
    """All the calls of one slot in a pass."""

    slot: OpSlot
    op: BlockOp
    places: tuple[int, ...]  # of its kernels in the run
    mains: tuple[int, ...]  # for each of those, the place of its call's main kernel


@dataclass(frozen=True, eq=False)
class Layout:
    """What a pass's kernels are, at any batch size."""

    calls: list[PlacedCall]
    rank: Rank
    in_graph: bool  # whether its layers' GEMMs are replayed
    layers: Ints  # for each kernel of the run, as is the next; NONE outside the pass
    parts: Ints
    spoilt: int  # layers with GEMMs that got no role

    @cached_property
    def slots(self) -> list[PlacedSlot]:
        pairs: dict[OpSlot, list[tuple[int, int]]] = {}
        for slot, places in self.calls:
            pairs.setdefault(slot, []).extend((at, places[0]) for at in places)
        return [PlacedSlot(slot, self.rank.op(slot), *zip(*own, strict=True)) for slot, own in pairs.items()]

    @cached_property
    def products(self) -> list[PlacedSlot]:
        return [own for own in self.slots if own.op.weight or own.op.module]

    @cached_property
    def kernel_slots(self) -> Ints:
        """Three rows, for the kernels that have a slot: their places, their main kernels', and their slots' numbers."""
        triples = [(*pair, at) for at, own in enumerate(self.slots) for pair in zip(own.places, own.mains, strict=True)]
        return np.array(triples, np.int64).reshape(-1, 3).T

    @cached_property
    def batch_products(self) -> list[tuple[int, str, Weight]]:
        """The place, role and weight of each product that has a row for every token of the batch."""
        return [
            (places[0], slot.role, weight)
            for slot, places in self.calls
            if slot.in_graph == self.in_graph and slot.role != "lm_head" and not slot.group
            if (weight := self.rank.op(slot).weight)
        ]


@dataclass(frozen=True)
class PassFit:
    """One forward pass."""

    kernels: Sequence[RunKernel]  # of the whole run
    layout: Layout
    shown: Shown

    @cached_property
    def looks(self) -> frozenset[object]:
        """The names and grids of its layers' GEMMs. Passes that differ in them ran batches of different sizes."""
        mains = (self.kernels[places[0]] for slot, places in self.layout.calls if slot.role != "lm_head")
        return frozenset(kernel.looks for kernel in mains if kernel.letter == marks.GEMM)


class PassFitter:
    """Fits runs. Those that differ only in their grids, shapes and times share the work on their structure."""

    def __init__(self, served: Served, world: World) -> None:
        self._served, self._world = served, world
        self._passes: dict[object, list[_Pass]] = {}

    def fit(self, kernels: Sequence[RunKernel], captured: int | None) -> list[PassFit]:
        """Return the run's passes. Raises Mismatch if their kernels contradict the config."""
        grids: Pool[object] = Pool()  # of the products' grids, only which of them are equal matters
        structure = tuple(
            [(k.name, k.stream, k.in_graph, k.letter in marks.PRODUCTS and grids[k.looks]) for k in kernels]
        )
        if structure not in self._passes:
            found = find_passes(kernels, self._served.model)
            self._passes[structure] = [_Pass(kernels, each, self._served, self._world) for each in found]
        return [each.fit(kernels, captured) for each in self._passes[structure]]


class _Pass:
    """One pass of all the runs with one structure. `kernels` are those of any of them."""

    def __init__(self, kernels: Sequence[RunKernel], found: FoundPass, served: Served, world: World) -> None:
        self._kernels, self._found, self._served, self._world = kernels, found, served, world
        self._layouts: dict[object, Layout] = {}

    @cached_property
    def _split(self) -> Split:
        return find_split(self._kernels, self._found, self._served, self._world)

    @cached_property
    def _namer(self) -> Namer:
        return Namer(marks.word_of(self._kernels), self._found, self._split.share, self._world)

    def fit(self, kernels: Sequence[RunKernel], captured: int | None) -> PassFit:
        named = self._namer.name(kernels)
        naming = tuple([(*own.roles.items(), *own.assumptions.items()) for own in named])
        if naming not in self._layouts:
            self._layouts[naming] = self._layout(named)
        layout = self._layouts[naming]
        rows: Counter[int | None] = Counter()
        for product, calls in Counter((kernels[at].op, role, w) for at, role, w in layout.batch_products).items():
            rows[recorded_rows(*product)] += calls
        recorded = next((size for size, _ in rows.most_common() if size), captured)
        grids = read_grids(kernels, layout.calls, layout.in_graph)
        return PassFit(kernels, layout, Shown(layout.in_graph, recorded, grids))

    def _layout(self, named: list[Named]) -> Layout:
        kernels, found, served, split, model = self._kernels, self._found, self._served, self._split, self._served.model
        calls = [call for call in place_calls(kernels, found, named, model, split.share) if split.knows(call.slot)]
        typed = (kernels[at].name for _, (at, *_) in calls if kernels[at].letter in _TYPED)
        dtype = activation_dtype(typed, model.dtype)
        of_cache = {name for slot, _ in calls if slot.role in ("attention", "kv_cache_write") for name in slot.names}
        cache = Typed(served.kv_dtype) if served.kv_dtype else cache_dtype(of_cache, model.quantization, dtype.dtype)
        rank = Rank(model, split, dtype, cache, DType.FP32 if self._world.server.keeps_states_in_fp32 else dtype.dtype)

        in_graph = any(kernels[at].in_graph for own in found.blocks for at in own.after.places)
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
        return Layout(calls, rank, in_graph, *layers_and_parts(kernels, found, model), len(spoilt))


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
