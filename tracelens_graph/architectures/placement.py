"""Gathers a pass's kernels into calls: the matrix products with their helpers, and the small ops around them.

A small op takes the kernels of its kind that run in its place. Where it has none, or runs in pieces, it takes the
unnamed kernels there: a compiler's, or plain casts and multiplications.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile
from statistics import multimode
from typing import Any, NamedTuple

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import FoundBlock, FoundPass
from tracelens_graph.architectures.blocks import Block, Model
from tracelens_graph.architectures.blocks.block import BlockOp, OpSlot, Share, ops_of
from tracelens_graph.architectures.blocks.stem import logits_dtype
from tracelens_graph.architectures.forms import group_and_role
from tracelens_graph.architectures.marks import RunKernel
from tracelens_graph.architectures.ordering import Named
from tracelens_graph.classify import Category

_ADDS = re.compile("add|resid", re.IGNORECASE)
_STOPS = marks.PRODUCTS + marks.CORES + marks.SAMPLING
_BY_PLACE = "kernels whose names do not tell are taken to compute it, by their place; one pass over its data is counted"

_Zones = dict[str, tuple[BlockOp, list[int]]]  # by role: a small op, and the kernels that run in its place


class PlacedCall(NamedTuple):
    slot: OpSlot
    places: list[int]  # a main kernel first


def place_calls(
    kernels: Sequence[RunKernel], found: FoundPass, named: list[Named], model: Model, share: Share
) -> list[PlacedCall]:
    calls = _Placer(kernels, model, share).place(found, named)
    # A call with fewer helpers than its like in most layers has lost one, and the later stages see that it has.
    sizes: defaultdict[OpSlot, list[int]] = defaultdict(list)
    for slot, places in calls:
        sizes[slot].append(sum(kernels[at].facts.category != Category.MEMORY for at in places) or 1)
    usual = {slot: slot._replace(kernels=max(multimode(own))) for slot, own in sizes.items()}
    return [PlacedCall(usual[slot], places) for slot, places in calls]


class _Placer:
    def __init__(self, kernels: Sequence[RunKernel], model: Model, share: Share) -> None:
        self.kernels, self.model, self.share, self.word = kernels, model, share, marks.word_of(kernels)
        self.uses = Counter(kernel.name for kernel in kernels)
        self.calls: list[PlacedCall] = []
        self.taken: set[int] = set()

    def place(self, found: FoundPass, named: list[Named]) -> list[PlacedCall]:
        zones = [self._zones(own, names) for own, names in zip(found.blocks, named, strict=True)]
        counts: defaultdict[tuple[Block, str], list[int]] = defaultdict(list)
        for own, small in zip(found.blocks, zones, strict=True):
            for role, (op, zone) in small.items():
                counts[own.block, role].append(len(self._free(op.letters, zone)))
        usual = {key: max(multimode(own)) for key, own in counts.items()}
        for own, names, small in zip(found.blocks, named, zones, strict=True):
            # Where an op has another number of kernels than in most like blocks, one is lost.
            whole = {
                r: (op, z) for r, (op, z) in small.items() if len(self._free(op.letters, z)) == usual[own.block, r]
            }
            may_run = {
                r for r, (_, z) in small.items() if usual[own.block, r] or self._free(marks.FUSED + marks.UNKNOWN, z)
            }
            self._small_ops(own.block, whole, names.beside)
            self._products(own, names, names.beside | may_run)
        self._norms(found)
        self._ends(found)
        return self.calls

    def _add(self, block: Block, role: str, mains: list[int], helpers: Iterable[int] = (), **fields: Any) -> OpSlot:
        main, places, (group, role) = self.kernels[mains[0]], [*mains, *helpers], group_and_role(role)
        names = tuple(self.kernels[at].name for at in mains)
        slot = OpSlot(block, role, names, main.facts.category, main.in_graph, group)._replace(**fields)
        if slot.role == "attention" and slot.has("v_absorb"):
            slot = slot._replace(category=Category.MLA)
        self.calls.append(PlacedCall(slot, places))
        self.taken.update(places)
        return slot

    def _free(self, letters: str, places: Iterable[int]) -> list[int]:
        return [at for at in places if self.word[at] in letters and at not in self.taken]

    def _until(self, letters: str, places: Iterable[int]) -> list[int]:
        return list(takewhile(lambda at: self.word[at] not in letters, places))

    def _gap(self, anchor: int, step: int, *, own_stream: bool = False) -> list[int]:
        """Return the kernels from `anchor` up to the next product or core in this direction, nearest first."""
        places: Iterable[int] = range(anchor + step, len(self.word) if step > 0 else -1, step)
        if own_stream:
            places = (at for at in places if self.kernels[at].stream == self.kernels[anchor].stream)
        return self._until(_STOPS, places)

    def _helpers(self, letter: str, main: int) -> list[int]:
        return list(takewhile(lambda at: self.word[at] == letter, self._gap(main, 1, own_stream=True)))

    def _products(self, own: FoundBlock, named: Named, beside: frozenset[str]) -> None:
        ops, quantization = ops_of(own.block, self.share), self.model.quantization
        for at, role in named.roles.items():
            module = ops[group_and_role(role)[1]].module
            scheme = quantization.scheme_of(f"layers.{own.layer}.{module}") if module and quantization else None
            self._product(own.block, role, at, beside=beside, scheme=scheme, assumes=named.assumptions.get(role, ""))
        if not (named.core and own.core):
            return
        # The GEMMs inside the core part it into the form's `@` roles. Pieces with one role are one call.
        near = [*reversed(self._gap(own.core[0], -1)), *own.core, *self._gap(own.core[-1], 1)]
        pieces = [list(own) for is_gemm, own in groupby(near, lambda at: self.word[at] == marks.GEMM) if not is_gemm]
        roles = [role[1:] for role in named.core if role[0] == "@"]
        for role in dict.fromkeys(roles if len(roles) == len(pieces) else ()):
            places = [at for piece, its in zip(pieces, roles, strict=True) if its == role for at in piece]
            helpers = self._free(marks.ATTENTION_HELPER, places)
            if own.block.core == marks.RECURRENT:  # a prefill gathers the states, and puts them back
                helpers += self._free(marks.UNNAMED + marks.INDEX + marks.OTHER, own.core)
            if mains := self._free(own.block.core, places):
                self._add(own.block, role, mains, helpers, beside=beside)

    def _product(self, block: Block, role: str, at: int, **fields: Any) -> None:
        slot = self._add(block, role, [at], self._helpers(marks.GEMM_HELPER, at), **fields)
        lead = self._gap(at, -1, own_stream=True)
        quantisers = [
            own for own in self._free(marks.QUANT + marks.FUSED, lead) if self._category([own]) == Category.QUANT
        ]
        nearest = [own for own in lead if self.word[own] != marks.PLAIN][:1]
        if len(quantisers) == 1 and (quantisers == nearest or self.word[at] == marks.EXPERTS):
            self._add(block, "quantize", quantisers, feeds=slot, group=slot.group)

    def _zones(self, own: FoundBlock, named: Named) -> _Zones:
        """Each small op whose neighbours were found, with the kernels that run between them."""
        at_role = {role: at for at, role in named.roles.items()}
        starts = at_role | {"^": min(own.before.places, default=-1), "@": own.core.stop - 1}
        stops = at_role | {"@": own.core.start}
        zones: _Zones = {}
        for role, op in ops_of(own.block, self.share).items():
            start = min((starts[name] for name in op.between[0].split() if name in starts), default=-1)
            stop = min((stops[name] for name in op.between[1].split() if name in stops), default=-1)
            if not op.letters or start < 0:
                continue
            if op.between == ("@", "@"):
                zones[role] = op, list(own.core)
            elif op.between[1] == "$":
                gap = self._until(marks.COLLECTIVE + marks.ROUTING, self._gap(start, 1, own_stream=True))
                end = marks.block_end(self.word, max(own.after.places))
                zones[role] = op, [at for at in gap if at < end]
            elif start < stop:
                stream = self.kernels[stop].stream
                zones[role] = op, [at for at in range(start, stop) if own.core or self.kernels[at].stream == stream]
        return zones

    def _small_ops(self, block: Block, zones: _Zones, beside: frozenset[str]) -> None:
        unnamed: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)  # ops by the kernels that they share
        for role, (op, zone) in zones.items():
            own = self._free(op.letters, zone)
            others = [at for at in self._free(marks.UNNAMED, zone) if at not in own]
            is_in_pieces = bool(self._free(marks.NORM_PIECE, own))
            if op.category and (not own or is_in_pieces or (others and len(own) < len(op.pieces))):
                unnamed[tuple(zone)].append(role)
            elif own and len(own) == len(op.pieces) and len({self.kernels[at].stream for at in own}) == 1:
                for piece, at in zip(op.pieces, own, strict=True):
                    self._add(block, piece, [at], beside=beside)
            elif own and op.takes_all:
                helpers = others if op.category else self._helpers(marks.ATTENTION_HELPER, own[-1])
                self._add(block, role, own, helpers, beside=beside, category=op.category or self._category(own))
            elif own and len(own) <= max(len(op.pieces), 1):
                self._add(block, role, own, beside=beside)
        for shared, roles in unnamed.items():
            letters = marks.UNNAMED + "".join(zones[role][0].letters for role in roles)
            self._by_place(block, "+".join(roles), self._free(letters, shared), zones[roles[0]][0].category, beside)

    def _category(self, places: list[int]) -> str:
        return self.kernels[places[0]].facts.category

    def _by_place(self, block: Block, role: str, places: list[int], category: str, beside: frozenset[str]) -> None:
        """Give unnamed kernels the role of their place. Copies alone, or one generic op, are too little evidence."""
        working = [at for at in places if self.kernels[at].facts.category != Category.MEMORY]
        if len(working) > 1 or any(self.word[at] != marks.PLAIN for at in working):
            copies = [at for at in places if at not in working]
            self._add(block, role, working, copies, beside=beside, category=category, assumes=_BY_PLACE)

    def _norms(self, found: FoundPass) -> None:
        """Places the norms of the residual stream, which run between the blocks."""
        model, layer = self.model, -1
        for number, own in enumerate(found.blocks):
            role, layer = "input_norm" if own.layer != layer else "post_attention_norm", own.layer
            if places := own.before.places if own.block.core else own.after.places:
                roles = ["output_norm"] * (model.post_norm and number > 0) + [role] * model.pre_norm
                self._norm(roles, self._gap(min(places), -1), is_first=number == 0)
        if last := found.blocks[-1].after.places:
            self._norm(["output_norm"] * model.post_norm + ["final_norm"], self._gap(max(last), 1))

    def _norm(self, roles: list[str], gap: list[int], is_first: bool = False) -> None:
        stem, whole = self.model.stem, sorted(self._free(marks.WHOLE_NORMS, gap))
        if not roles or not gap:
            return
        if self._free(marks.STREAM_MIXING, gap):
            if stem.streams > 1 and roles != ["final_norm"] and not is_first:
                places = sorted(self._free(marks.STREAM_MIXING + marks.WHOLE_NORMS, gap))
                self._add(stem, "stream_mixing", places, category=Category.ELEMENTWISE)
        elif whole and len(whole) in (1, len(roles)):
            for role, at in zip(roles[-len(whole) :], whole, strict=True):
                adds = self._adds_residual(at, gap, is_first) and (at == whole[-1])
                self._add(stem, role, [at], beside=frozenset(["residual"] * adds))
        elif not whole:
            # An embedding or a change of launch ends the norm's kernels. Before the first, anything may run.
            near = takewhile(lambda at: self.kernels[at].in_graph == self.kernels[gap[0]].in_graph, gap)
            is_outer = is_first or "final_norm" in roles
            places = self._free(marks.UNNAMED, self._until(marks.INDEX, near) if is_outer else gap)
            if is_first:
                places = list(takewhile(lambda at: self.word[at] == marks.FUSED, places))
            if self._free(marks.FUSED + marks.NORM_PIECE, places):
                beside = frozenset(["residual"] * (not is_first))
                self._by_place(stem, roles[-1], sorted(places), Category.RMS_NORM, beside)

    def _adds_residual(self, norm: int, gap: list[int], is_first: bool) -> bool:
        name, earlier = self.kernels[norm].name, [self.kernels[at] for at in gap if at < norm]
        if is_first:  # it has no residual to add, unless it is given one of zeros to share the others' kernel
            return bool(_ADDS.search(name)) and self.uses[name] > 1
        is_added = any(k.facts.category == Category.ELEMENTWISE and _ADDS.search(k.name) for k in earlier)
        return bool(_ADDS.search(name)) or not is_added

    def _ends(self, found: FoundPass) -> None:
        """Places the embedding, the LM head and the sampler."""
        stem = self.model.stem
        if found.head is not None:
            self._product(stem, "lm_head", found.head)
            for at in self._free(marks.INDEX, self._gap(found.head, -1)[:1]):
                self._add(stem, "last_tokens", [at])
            gap = self._gap(found.head, 1)
            if self.word[(sampler := found.head + 1 + len(gap)) : sampler + 1] == marks.SAMPLING:
                self._add(stem, "sample", [sampler])
                copies = [at for at in gap if "direct_copy" in self.kernels[at].name]
                if len(copies) == 1 and logits_dtype(self.kernels[sampler].name) == DType.FP32:
                    self._add(stem, "logits_cast", copies)
        if first := found.blocks[0].before.places:
            in_graph = self.kernels[first[0]].in_graph
            # Transformers works out the rotary angles as a product in fp32.
            extras = [at for at in found.extras if self.kernels[at].in_graph == in_graph and stem.rotary]
            angles = [at for at in extras if self.kernels[at].facts.precision.floats == DType.FP32]
            for at in angles:
                self._add(stem, "rope_angles", [at])
            lead = [at for at in self._gap(min([*first, *angles]), -1) if self.kernels[at].in_graph == in_graph]
            for at in self._free(marks.INDEX, lead)[:1]:
                self._add(stem, "embedding", [at])
