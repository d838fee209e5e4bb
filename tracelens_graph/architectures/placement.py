"""Gathers a pass's kernels into calls: the matrix products with their helpers, and the small ops around them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import multimode
from typing import NamedTuple

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import Layer, Pass, Placed
from tracelens_graph.architectures.config import Architecture
from tracelens_graph.architectures.marks import Kernel
from tracelens_graph.architectures.precision import is_quantised, runs_in_fp32

HIDDEN_NORMS = ("input_norm", "post_attention_norm", "final_norm")
_ADDS = re.compile("add|resid", re.IGNORECASE)
_SUMS_EXPERTS = re.compile("finalize|sum|reduce", re.IGNORECASE)
_WHOLE_NORMS = marks.NORM + marks.COMPILED_NORM
_ACTIVATIONS = {
    "down_proj": "activation",
    "shared_down_proj": "shared_activation",
    "experts_down": "experts_activation",
}
# One norm kernel does both of a layer's inner norms, or each has its own.
_INNER_NORMS: dict[str, dict[int, tuple[str, ...]]] = {
    "qk_norm": {1: ("qk_norm",), 2: ("q_norm", "k_norm")},
    "latent": {1: ("kv_a_norm",)},
    "latent_q": {1: ("qkv_a_norm",), 2: ("q_a_norm", "kv_a_norm")},
}


class Slot(NamedTuple):
    """All that sets a call's work apart from the batch. Layers that look alike have equal slots."""

    role: str
    names: tuple[str, ...]  # of its main kernels
    category: str
    in_graph: bool
    kernels: int = 1
    quantised: bool = False  # by the config
    window: int | None = None
    fused: bool = False  # a norm adds the residual, experts hold their activation, latent attention is absorbed
    with_shared: bool = False  # the shared experts run among the routed ones
    feeds: "Slot | None" = None  # the GEMM whose input is quantised


class PlacedCall(NamedTuple):
    slot: Slot
    places: list[int]  # a main kernel first


def place_calls(kernels: Sequence[Kernel], found: Pass, model: Architecture) -> list[PlacedCall]:
    calls = list(_Placer(kernels, found, model).calls())
    # A call with fewer helpers than its like in most layers has lost one, and the later stages see that it has.
    sizes: defaultdict[Slot, Counter[int]] = defaultdict(Counter)
    for slot, places in calls:
        sizes[slot][len(places)] += 1
    usual = {slot: slot._replace(kernels=max(own, key=lambda size: (own[size], size))) for slot, own in sizes.items()}
    return [PlacedCall(usual[slot], places) for slot, places in calls]


def _inside(layer: Layer) -> range:
    """From the first projection to the attention."""
    return range(min(layer.before), layer.attention.start)


class _Placer:
    def __init__(self, kernels: Sequence[Kernel], found: Pass, model: Architecture) -> None:
        self.kernels, self.found, self.model = kernels, found, model
        self.word = marks.word_of(kernels)
        self.uses = Counter(kernel.name for kernel in kernels)
        counts = [len(self._with(marks.NORM, _inside(layer))) for layer in found.layers if layer.before]
        self.inner_norms = max(multimode(counts), default=0)
        self.is_absorbed = any("v_absorb" in layer.after.values() for layer in found.layers)

    def calls(self) -> Iterator[PlacedCall]:
        yield from self._start(self.found.layers[0])
        for layer in self.found.layers:
            yield from self._attention(layer)
            yield from self._products(self._without_doubt(layer.before) | layer.after, layer.index)
            yield from self._products(layer.feed_forward, layer.index)
            if layer.before:
                yield from self._norm("input_norm", self._gap(min(layer.before), -1), layer.index == 0)
                yield from self._inside_attention(layer)
            if layer.after:
                yield from self._norm("post_attention_norm", self._gap(max(layer.after), 1))
        if last := self.found.layers[-1].feed_forward:
            yield from self._norm("final_norm", self._gap(max(last), 1))
        if self.found.head is not None:
            yield from self._products({self.found.head: "lm_head"}, self.model.layers)

    def _slot(self, role: str, *places: int) -> Slot:
        main = self.kernels[places[0]]
        return Slot(role, tuple(self.kernels[at].name for at in places), main.category, main.in_graph)

    def _gap(self, anchor: int, step: int, *, own_stream: bool = False) -> list[int]:
        """The kernels from an anchor to the next one in that direction, nearest first."""
        gap = []
        for at in range(anchor + step, len(self.word) if step > 0 else -1, step):
            if not own_stream or self.kernels[at].stream == self.kernels[anchor].stream:
                if self.word[at] in marks.ANCHORS + marks.SAMPLING:
                    break
                gap.append(at)
        return gap

    def _with(self, letters: str, places: Sequence[int]) -> list[int]:
        return [at for at in places if self.word[at] in letters]

    def _only(self, role: str, letters: str, places: Sequence[int]) -> Iterator[PlacedCall]:
        if len(own := self._with(letters, places)) == 1:
            yield PlacedCall(self._slot(role, *own), own)

    def _start(self, first: Layer) -> Iterator[PlacedCall]:
        if not first.before:
            return
        # Transformers works out the rotary angles as a product in fp32.
        angles = [at for at in self.found.extras if self.kernels[at].in_graph and runs_in_fp32(self.kernels[at].name)]
        yield from self._only("rope_angles", marks.GEMM, angles)
        lead = self._gap(min([*first.before, *angles]), -1)
        same_launch = [at for at in lead if self.kernels[at].in_graph == self.kernels[min(first.before)].in_graph]
        yield from self._only("embedding", marks.INDEX, self._with(marks.INDEX, same_launch)[:1])

    def _norm(self, role: str, gap: list[int], is_first: bool = False) -> Iterator[PlacedCall]:
        for slot, places in self._only(role, _WHOLE_NORMS, gap):
            earlier = [self.kernels[at] for at in gap if at < places[0]]
            is_added = any(kernel.category == "elementwise" and _ADDS.search(kernel.name) for kernel in earlier)
            name = slot.names[0]
            if is_first:  # it has no residual to add, unless it is given one of zeros to share the others' kernel
                adds = bool(_ADDS.search(name)) and self.uses[name] > 1
            else:
                adds = bool(_ADDS.search(name)) or not is_added
            yield PlacedCall(slot._replace(fused=adds), places)

    def _attention(self, layer: Layer) -> Iterator[PlacedCall]:
        span = layer.attention
        if mains := self._with(marks.ATTENTION, span):
            near = [*self._gap(span[0], -1), *span, *self._gap(span[-1], 1)]
            slot = self._slot("attention", *mains)._replace(window=self.model.windows[layer.index])
            yield PlacedCall(slot._replace(fused=self.is_absorbed), mains + self._with(marks.ATTENTION_HELPER, near))

    def _inside_attention(self, layer: Layer) -> Iterator[PlacedCall]:
        inside = _inside(layer)
        yield from self._only("rope", marks.ROPE, inside)
        yield from self._only("kv_cache_write", marks.CACHE, inside)
        norms = self._with(marks.NORM, inside)
        known = _INNER_NORMS.get(self.model.attention, {})
        roles = known.get(len(norms), ()) if len(norms) == self.inner_norms else ()  # else one is lost
        if len(roles) == 1 and len(known) > 1 and self._with(marks.UNKNOWN + marks.COMPILED_NORM, inside):
            return  # the other norm may be in a fused kernel
        if len(roles) > 1 and len({self.kernels[at].stream for at in norms}) > 1:
            yield PlacedCall(self._slot(known[1][0], *norms), norms)  # side by side, they have no order
        else:
            yield from (PlacedCall(self._slot(role, at), [at]) for role, at in zip(roles, norms, strict=False))

    def _without_doubt(self, before: Placed) -> Placed:
        """K and V have one shape. Where one of them looks like Q and not like the other, the order is another."""
        if list(before.values()) != ["q_proj", "k_proj", "v_proj"] or self.model.heads == self.model.kv_heads:
            return before
        q, k, v = (self.kernels[at].looks for at in before)
        return {} if k != v and q in (k, v) else before

    def _products(self, placed: Placed, layer: int) -> Iterator[PlacedCall]:
        has_shared = sum(self.word[at] == marks.GEMM for at in placed) > 1
        for at, role in placed.items():
            if not role:
                continue
            lead, trail = (self._gap(at, step, own_stream=True) for step in (-1, 1))
            slot = self._slot(role, at)._replace(quantised=is_quantised(self.model, role, layer))
            if self.word[at] == marks.EXPERTS:
                is_fused = role == "experts" or (role == "experts_gate_up" and not self._may_activate(trail))
                slot = slot._replace(fused=is_fused, with_shared=self.model.experts.shared > 0 and not has_shared)
            helpers = next((trail[:n] for n, each in enumerate(trail) if self.word[each] != marks.GEMM_HELPER), trail)
            yield PlacedCall(slot, [at, *helpers])
            yield from self._around_product(slot, lead, trail[len(helpers) :])

    def _may_activate(self, gap: list[int]) -> bool:
        return bool(self._with(marks.ACTIVATION + marks.UNKNOWN, gap))

    def _around_product(self, product: Slot, lead: list[int], trail: list[int]) -> Iterator[PlacedCall]:
        calls: list[PlacedCall] = []
        rest = [at for at in lead if self.word[at] not in marks.QUANT + marks.ROUTING + marks.GEMM_HELPER]
        if product.role in _ACTIVATIONS and len(rest) == 1:
            calls += self._only(_ACTIVATIONS[product.role], marks.ACTIVATION, rest)
        if product.role == "experts_down" and trail and _SUMS_EXPERTS.search(self.kernels[trail[0]].name):
            calls += self._only("experts_sum", marks.ROUTING + marks.OTHER, trail[:1])
        yield from (PlacedCall(slot._replace(with_shared=product.with_shared), places) for slot, places in calls)
        if product.category == "GEMM" and len(self._with(marks.QUANT, lead)) == 1:
            for slot, places in self._only("quantize", marks.QUANT, lead[:1]):
                yield PlacedCall(slot._replace(feeds=product), places)
