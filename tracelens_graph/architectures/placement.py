"""Gathers a pass's kernels into calls: the matrix products with their helpers, and the small ops around them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from statistics import multimode
from typing import NamedTuple

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import Found, Pass
from tracelens_graph.architectures.blocks import Block, Model
from tracelens_graph.architectures.blocks.block import Op, Share, Slot, ops_of
from tracelens_graph.architectures.marks import Kernel
from tracelens_graph.architectures.ordering import Named
from tracelens_graph.classify import Category

_ADDS = re.compile("add|resid", re.IGNORECASE)
_STOPS = marks.PRODUCTS + marks.CORES + marks.SAMPLING


class PlacedCall(NamedTuple):
    slot: Slot
    places: list[int]  # a main kernel first


def place_calls(
    kernels: Sequence[Kernel], found: Pass, named: list[Named], model: Model, share: Share
) -> list[PlacedCall]:
    calls = _Placer(kernels, model, share).place(found, named)
    # A call with fewer helpers than its like in most layers has lost one, and the later stages see that it has.
    sizes: defaultdict[Slot, list[int]] = defaultdict(list)
    for slot, places in calls:
        sizes[slot].append(len(places))
    usual = {slot: slot._replace(kernels=max(multimode(own))) for slot, own in sizes.items()}
    return [PlacedCall(usual[slot], places) for slot, places in calls]


class _Placer:
    def __init__(self, kernels: Sequence[Kernel], model: Model, share: Share) -> None:
        self.kernels, self.model, self.share, self.word = kernels, model, share, marks.word_of(kernels)
        self.uses = Counter(kernel.name for kernel in kernels)
        self.calls: list[PlacedCall] = []
        self.taken: set[int] = set()

    def place(self, found: Pass, named: list[Named]) -> list[PlacedCall]:
        small = [self._small_ops(own, names) for own, names in zip(found.blocks, named, strict=True)]
        counts: defaultdict[tuple[Block, str], list[int]] = defaultdict(list)
        for own, zones in zip(found.blocks, small, strict=True):
            for role, (op, zone) in zones.items():
                counts[own.block, role].append(len(self._free(op.letters, zone)))
        for own, names, zones in zip(found.blocks, named, small, strict=True):
            beside = names.beside | {role for role in zones if max(multimode(counts[own.block, role]))}
            self._products(own, names, beside)
            for role, (op, zone) in zones.items():
                if len(self._free(op.letters, zone)) == max(multimode(counts[own.block, role])):  # else one is lost
                    self._small_op(own.block, role, op, zone, beside)
        self._stem(found)
        return self.calls

    def _add(self, block: Block, role: str, mains: list[int], helpers: Iterable[int] = (), **fields: object) -> Slot:
        main, places = self.kernels[mains[0]], [*mains, *helpers]
        names = tuple(self.kernels[at].name for at in mains)
        slot = Slot(block, role, names, main.facts.category, main.in_graph)._replace(**fields)  # type: ignore[arg-type]
        self.calls.append(PlacedCall(slot, places))
        self.taken.update(places)
        return slot

    def _free(self, letters: str, places: Iterable[int]) -> list[int]:
        return [at for at in places if self.word[at] in letters and at not in self.taken]

    def _gap(self, anchor: int, step: int, *, own_stream: bool = False) -> list[int]:
        """The kernels from a product or core to the next one in that direction, nearest first."""
        places: Iterable[int] = range(anchor + step, len(self.word) if step > 0 else -1, step)
        if own_stream:
            places = (at for at in places if self.kernels[at].stream == self.kernels[anchor].stream)
        return list(takewhile(lambda at: self.word[at] not in _STOPS, places))

    def _products(self, own: Found, named: Named, beside: frozenset[str]) -> None:
        ops, quantization = ops_of(own.block, self.share), self.model.quantization
        for at, role in named.roles.items():
            module = ops[role].module
            quantised = bool(module and quantization and quantization.covers(f"layers.{own.layer}.{module}"))
            self._product(
                own.block, role, at, beside=beside, quantised=quantised, assumes=named.assumptions.get(role, "")
            )
        if named.core and own.core:
            role, near = named.core[0][1:], [*self._gap(own.core[0], -1), *own.core, *self._gap(own.core[-1], 1)]
            mains, helpers = (self._free(letters, near) for letters in (own.block.core, marks.ATTENTION_HELPER))
            absorbed = {"category": Category.MLA} if "v_absorb" in beside else {}
            self._add(own.block, role, mains, helpers, beside=beside, **absorbed)

    def _product(self, block: Block, role: str, at: int, **fields: object) -> None:
        lead, trail = (self._gap(at, step, own_stream=True) for step in (-1, 1))
        slot = self._add(block, role, [at], takewhile(lambda at: self.word[at] == marks.GEMM_HELPER, trail), **fields)
        if self.word[at] == marks.GEMM and self._free(marks.QUANT, lead) == lead[:1] != []:
            self._add(block, "quantize", lead[:1], feeds=slot)

    def _small_ops(self, own: Found, named: Named) -> dict[str, tuple[Op, list[int]]]:
        """Each small op whose neighbours were found, with the kernels that run between them."""
        starts = {role: at for at, role in named.roles.items()} | {"^": min(own.before.places, default=-1)}
        stops = starts | {"@": own.core.start}
        found = {}
        for role, op in ops_of(own.block, self.share).items():
            start = min((starts[name] for name in op.between[0].split() if name in starts), default=-1)
            stop = min((stops[name] for name in op.between[1].split() if name in stops), default=-1)
            if op.letters and start >= 0 and op.between[1] == "$":
                gap = self._gap(start, 1, own_stream=True)
                found[role] = op, list(takewhile(lambda at: self.word[at] not in marks.NORMS + marks.COLLECTIVE, gap))
            elif op.letters and 0 <= start < stop:
                stream = self.kernels[stop].stream
                found[role] = op, [at for at in range(start, stop) if own.core or self.kernels[at].stream == stream]
        return found

    def _small_op(self, block: Block, role: str, op: Op, zone: list[int], beside: frozenset[str]) -> None:
        own = self._free(op.letters, zone)
        if marks.NORM_PIECE in (self.word[at] for at in own):
            return
        if len(own) == len(op.pieces) and len({self.kernels[at].stream for at in own}) == 1:
            for piece, at in zip(op.pieces, own, strict=True):
                self._add(block, piece, [at], beside=beside)
        elif own and len(own) <= max(len(op.pieces), 1):
            may_be_fused = op.takes_all or len(own) < len(op.pieces)  # then an unnamed kernel may do a part of it
            if not (may_be_fused and self._free(marks.UNNAMED, zone)):
                self._add(block, role, own, beside=beside)

    def _stem(self, found: Pass) -> None:
        stem, last = self.model.stem, found.blocks[-1].after.places
        for number, own in enumerate(found.blocks):
            if places := own.before.places if own.block.core else own.after.places:
                role = "input_norm" if own.block.core else "post_attention_norm"
                self._norm(role, self._gap(min(places), -1), is_first=number == 0)
        if last:
            self._norm("final_norm", self._gap(max(last), 1))
        if found.head is not None:
            self._product(stem, "lm_head", found.head)
        if first := found.blocks[0].before.places:
            in_graph = self.kernels[first[0]].in_graph
            # Transformers works out the rotary angles as a product in fp32.
            extras = [at for at in found.extras if self.kernels[at].in_graph and stem.rotary]
            angles = [at for at in extras if self.kernels[at].facts.precision.floats == DType.FP32]
            for at in angles:
                self._add(stem, "rope_angles", [at])
            lead = [at for at in self._gap(min([*first, *angles]), -1) if self.kernels[at].in_graph == in_graph]
            for at in self._free(marks.INDEX, lead)[:1]:
                self._add(stem, "embedding", [at])

    def _norm(self, role: str, gap: list[int], is_first: bool = False) -> None:
        if len(own := self._free(marks.WHOLE_NORMS, gap)) == 1:
            name, earlier = self.kernels[own[0]].name, [self.kernels[at] for at in gap if at < own[0]]
            is_added = any(k.facts.category == Category.ELEMENTWISE and _ADDS.search(k.name) for k in earlier)
            if is_first:  # it has no residual to add, unless it is given one of zeros to share the others' kernel
                adds = bool(_ADDS.search(name)) and self.uses[name] > 1
            else:
                adds = bool(_ADDS.search(name)) or not is_added
            self._add(self.model.stem, role, own, beside=frozenset(["residual"] * adds))
