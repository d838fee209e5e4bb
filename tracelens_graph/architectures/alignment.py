"""Finds a model's forward passes in a run of kernels, and gives each block its matrix products.

The attention kernels cut the run into stretches. Each holds the end of one block, any blocks without attention, and the
start of the next. Every stretch is read on its own, so a lost kernel spoils one and shifts no other.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks import Block, Model
from tracelens_graph.architectures.forms import Order, fitting, fitting_reordered, parse_form
from tracelens_graph.architectures.marks import RunKernel, has_any


@dataclass(frozen=True, eq=False)
class _Side:
    """The products before or after a block's core. A block without a core has only the second."""

    orders: tuple[Order, ...]
    core: str
    is_before: bool

    @property
    def counts(self) -> list[int]:
        return sorted({len(order.roles) for order in self.orders})


class Products(NamedTuple):
    """The GEMMs of one side of a block, and the orders that they can have. Empty if kernels were lost."""

    places: tuple[int, ...] = ()
    orders: tuple[Order, ...] = ()


@dataclass
class FoundBlock:
    """One block of a pass."""

    layer: int
    block: Block
    core: range = range(0)
    before: Products = field(default_factory=Products)
    after: Products = field(default_factory=Products)


class FoundPass(NamedTuple):
    blocks: list[FoundBlock]
    head: int | None  # the LM head
    extras: list[int]  # GEMMs ahead of the first core that belong to no block


_Chain = tuple[_Side, ...]  # what runs from one core to the next


@lru_cache(maxsize=256)
def _side(forms: tuple[str, ...], core: str, is_before: bool) -> _Side:
    orders = (form.before if is_before else form.after for form in map(parse_form, forms))
    return _Side(tuple(dict.fromkeys(orders)), core, is_before)


@lru_cache(maxsize=8)
def _chains(model: Model) -> tuple[list[int], list[_Chain]]:
    """Return the positions of the blocks with attention or a recurrence, and the products that follow each."""
    blocks = [block for _, block in model.blocks]
    cores, chains = [at for at, block in enumerate(blocks) if block.core], []
    for first, last in pairwise([*cores, len(blocks)]):
        following = [_side(block.forms(), block.core, True) for block in blocks[last : last + 1]]
        chains.append((*(_side(block.forms(), block.core, False) for block in blocks[first:last]), *following))
    return cores, chains


def find_passes(kernels: Sequence[RunKernel], model: Model) -> list[FoundPass]:
    aligner = _Aligner(kernels, model)
    cuts = [0, *filter(aligner.ends_a_pass, range(1, len(aligner.spans))), len(aligner.spans)]
    return [found for first, last in pairwise(cuts) if first < last and (found := aligner.read_pass(first, last))]


class _Aligner:
    """Matches a run's kernels to the model's blocks. Stretch `n` is the kernels just before core `n`."""

    def __init__(self, kernels: Sequence[RunKernel], model: Model) -> None:
        self.kernels, self.model, self.word = kernels, model, marks.word_of(kernels)
        self.cores, self.chains = _chains(model)
        self.spans = marks.core_spans(self.word)
        bounds = [range(0), *self.spans, range(len(kernels), len(kernels))]
        self.stretches = [range(first.stop, second.start) for first, second in pairwise(bounds)]
        self.anchors = [[at for at in stretch if self.word[at] in marks.PRODUCTS] for stretch in self.stretches]
        self.kinds = [marks.ATTENTION if self.word[s.start] == marks.ATTENTION else marks.RECURRENT for s in self.spans]

        # Like blocks run alike, so the stretches vote. Of two readings as common, the shorter has lost kernels.
        self.usual: dict[_Side, int] = {}
        options = {
            (number, chain): self._splits(chain, number)
            for number in range(1, len(self.spans))
            for chain in dict.fromkeys(self.chains[:-1])
            if [chain[0].core, chain[-1].core] == self.kinds[number - 1 : number + 1]
        }
        votes = Counter(
            (side, len(own.places))
            for (_, chain), splits in options.items()
            for split in splits
            for side, own in zip(chain, split, strict=True)
        )
        self.usual = dict(sorted(votes, key=lambda key: (votes[key], key[1])))
        self.readings: list[dict[_Chain, list[Products]]] = [{} for _ in self.stretches]
        for (number, chain), splits in options.items():
            for split in splits:
                if [len(own.places) for own in split] == [self.usual[side] for side in chain]:
                    self.readings[number][chain] = split

    def _text(self, places: range) -> str:
        return self.word[places.start : places.stop]

    def ends_a_pass(self, number: int) -> bool:
        """Return whether a pass ends here, at a sampler or an embedding. Else a small config fits a large model."""
        return not self.readings[number] and has_any(self._text(self.stretches[number]), marks.SAMPLING + marks.INDEX)

    def read_pass(self, first: int, last: int) -> FoundPass | None:
        """Return the pass that has the cores from `first` to before `last`; None if they do not fit the model."""
        blocks = [FoundBlock(*each) for each in self.model.blocks]
        position, read, head = 0, 0, None
        for number in range(first + 1, last + 1):
            if position == len(self.cores) or blocks[self.cores[position]].block.core != self.kinds[number - 1]:
                return None
            own, chain = blocks[self.cores[position] :], self.chains[position]
            own[0].core = self.spans[number - 1]
            if number < last:
                split = self.readings[number].get(chain)
            else:
                split, head = self._read_end(chain, number) if position == len(self.cores) - 1 else (None, None)
            if not split and (self.readings[number] or not self._may_be(chain, number)):
                return None
            for found, side, products in zip(own, chain, split or (), strict=False):
                setattr(found, "before" if side.is_before else "after", products)
            read += bool(split)
            position += 1 if split or number == last else self._chains_in(number, position)
        extras = self._read_start(blocks, first)
        spoilt = len(self.cores) - read + (not blocks[self.cores[0]].before.places)
        is_whole = position == len(self.cores) and spoilt <= (len(self.cores) - 1) // 2
        return FoundPass(blocks, head, extras) if is_whole else None

    def _may_be(self, chain: _Chain, number: int) -> bool:
        """Return whether the stretch may be the chain with kernels lost. Both must have experts, or neither."""
        text = self._text(self.stretches[number])
        if any(marks.EXPERTS in side.orders[0].letters for side in chain):
            return has_any(text, marks.EXPERTS + marks.ROUTING)
        return marks.EXPERTS not in text

    def _chains_in(self, number: int, position: int) -> int:
        """Return how many chains a stretch with lost kernels holds: the fewest that have room for its products."""
        left, count = len(self.anchors[number]), 0
        while left > 0 and position + count < len(self.chains):
            left -= sum(self.usual.get(side, left) for side in self.chains[position + count])
            count += 1
        return max(count, 1)

    def _read_start(self, blocks: list[FoundBlock], number: int) -> list[int]:
        """Give the first block its products, and return the other GEMMs that run before its core."""
        found, anchors = blocks[self.cores[0]], self.anchors[number]
        side = _side(found.block.forms(), found.block.core, True)
        known = {self.kernels[at].looks for other in blocks for at in other.before.places}
        alike = [at for at in anchors if self.kernels[at].looks in known]
        for count in [self.usual[side]] if side in self.usual else reversed(side.counts):
            own = alike if len(alike) >= count else anchors if len(anchors) == count or side not in self.usual else []
            own = own[-count:]
            if len(own) == count:
                kept = (at for at in range(own[0], found.core.start) if at in own or at not in anchors)
                if orders := fitting_reordered(side.orders, "".join(self.word[at] for at in kept)):
                    found.before = Products(tuple(own), orders)
                    break
        return [at for at in anchors if at not in found.before.places]

    def _read_end(self, chain: _Chain, number: int) -> tuple[list[Products] | None, int | None]:
        """Return the products after the last core, and the place of the LM head, which is the next GEMM."""
        splits = self._splits(chain, number)
        if len(splits) != 1:
            return None, None
        end = max(splits[0][-1].places)
        rest = [at for at in self.anchors[number] if at > end]
        of_next_pass = self.usual.get(self.chains[0][-1], 1) if number < len(self.spans) else 0
        has_head = len(rest) > of_next_pass and self.word[rest[0]] == marks.GEMM
        return splits[0], rest[0] if has_head and marks.SAMPLING not in self.word[end : rest[0]] else None

    def _splits(self, chain: _Chain, number: int) -> list[list[Products]]:
        """Return the ways to divide a stretch's products among the chain's sides, with the most norms between sides."""
        anchors, stretch = self.anchors[number], self.stretches[number]
        partial: list[tuple[list[Products], int, int]] = [([], 0, 0)]  # with the products and the norms so far
        for side in chain:
            longer = []
            for split, start, norms in partial:
                for end in (start + count for count in ([self.usual[side]] if side in self.usual else side.counts)):
                    if end > len(anchors) or (side.is_before and end < len(anchors)):
                        continue
                    gap = self.word[anchors[end - 1] : anchors[end] if end < len(anchors) else stretch.stop]
                    own = self._products(side, anchors[start:end], stretch)
                    if own.orders and (side.is_before or has_any(gap, marks.MAYBE_NORMS)):
                        longer.append(([*split, own], end, norms + has_any(gap, marks.NORMS)))
            partial = longer
        return [split for split, _, norms in partial if norms == max(each[2] for each in partial)]

    def _products(self, side: _Side, anchors: list[int], stretch: range) -> Products:
        if side.is_before:
            return Products(tuple(anchors), fitting_reordered(side.orders, self.word[anchors[0] : stretch.stop]))
        places: Sequence[int] = range(stretch.start if side.core else anchors[0], anchors[-1] + 1)
        streams = dict.fromkeys(self.kernels[at].stream for at in anchors)
        if len(streams) > 1:  # shared experts beside the routed ones: only the order within a stream means anything
            places = [at for stream in streams for at in places if self.kernels[at].stream == stream]
        orders = fitting(side.orders, "".join(self.word[at] for at in places))
        return Products(tuple(at for at in places if at in anchors), orders)
