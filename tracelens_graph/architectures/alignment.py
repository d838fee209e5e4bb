"""Finds a model's forward passes in a run of kernels.

Attention kernels cut the run into stretches. Each holds the end of one layer and the start of the next, and all are
read with one form, so a lost kernel spoils its own stretch and shifts no other.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tracelens_graph.architectures import forms, marks
from tracelens_graph.architectures.config import Architecture
from tracelens_graph.architectures.marks import Kernel, has_any

Placed = dict[int, str]  # from a place in the run to a role, which is empty where the forms leave it open

_BETWEEN_PASSES = marks.SAMPLING + marks.INDEX
_ATTENTION = re.compile(f"[{marks.ATTENTION}{marks.OPAQUE}](?:[^{marks.ANCHORS}]*{marks.ATTENTION})*")


@dataclass
class Layer:
    """A part that lost kernels is empty."""

    index: int
    attention: range
    before: Placed = field(default_factory=dict)
    after: Placed = field(default_factory=dict)
    feed_forward: Placed = field(default_factory=dict)


@dataclass
class Pass:
    layers: list[Layer]
    head: int | None  # the LM head
    extras: list[int]  # GEMMs ahead of the first attention that belong to no layer

    @property
    def parts(self) -> list[Placed]:
        return [part for layer in self.layers for part in (layer.before, layer.after, layer.feed_forward)]


class _Reading(NamedTuple):
    """Of the stretch between two attentions."""

    after: Placed
    feed_forward: Placed
    before: Placed
    anchors: str  # those of the feed-forward block, sorted

    @property
    def has_experts(self) -> bool:
        return marks.EXPERTS in self.anchors


def attention_spans(word: str) -> list[range]:
    """Attention kernels with no GEMM between them are one layer's: its prefill and its decode requests, say."""
    return [range(*found.span()) for found in _ATTENTION.finditer(word)]


def find_passes(kernels: Sequence[Kernel], model: Architecture) -> list[Pass]:
    """Where several forms fit equally well, only the roles on which they agree are kept."""
    word = marks.word_of(kernels)
    texts = (forms.OPAQUE_ATTENTION if marks.OPAQUE in word else forms.ATTENTION)[model.attention]
    readings = [list(_Aligner(kernels, word, model, text).passes()) for text in texts]
    scores = [sum(len(part) for found in passes for part in found.parts) for passes in readings]
    best, *rivals = (passes for passes, score in zip(readings, scores, strict=True) if score == max(scores))
    for passes in rivals:
        theirs = {at: role for found in passes for part in found.parts for at, role in part.items()}
        for part in (part for found in best for part in found.parts):
            part.update({at: "" for at, role in part.items() if theirs.get(at) != role})
    return best


class _Aligner:
    def __init__(self, kernels: Sequence[Kernel], word: str, model: Architecture, form: str) -> None:
        self.kernels, self.word, self.model = kernels, word, model
        self.before, self.after = forms.around_attention(form)
        self.spans = attention_spans(word)
        bounds = [range(0), *self.spans, range(len(word), len(word))]
        self.stretches = [range(first.stop, second.start) for first, second in pairwise(bounds)]
        self.anchors = [[at for at in stretch if word[at] in marks.ANCHORS] for stretch in self.stretches]
        found = [self._between(number) for number in range(1, len(self.spans))]
        counts = Counter((each.has_experts, each.anchors) for each in found if each)
        # Of two that are as common, the shorter has lost kernels.
        self.usual = dict(sorted(counts, key=lambda key: (counts[key], len(key[1]))))
        inner = [each if each and each.anchors == self.usual[each.has_experts] else None for each in found]
        self.readings = [None, *inner, None]  # one for each stretch

    def passes(self) -> Iterator[Pass]:
        cuts = [0, *filter(self._ends_a_pass, range(1, len(self.spans))), len(self.spans)]
        for first, last in pairwise(cuts if self.spans else []):
            indices = self._layer_indices(first, last)
            if indices and (found := self._pass(first, last, indices)):
                yield found

    def _ends_a_pass(self, number: int) -> bool:
        """It takes a sampler or an embedding. Else a small model's config would fit pieces of a large model."""
        stretch = self.stretches[number]
        return not self.readings[number] and has_any(self.word[stretch.start : stretch.stop], _BETWEEN_PASSES)

    def _layer_indices(self, first: int, last: int) -> list[int] | None:
        """The layer of each attention. A spoilt stretch holds as few layers as its anchors allow."""
        indices, kinds = [0], self.model.has_experts
        around = len(self.before.roles) + len(self.after.roles)
        for number in range(first + 1, last):
            layer, left, reading = indices[-1], len(self.anchors[number]), self.readings[number]
            if reading and reading.has_experts != kinds[layer]:
                return None
            while left > 0 and layer < len(kinds):
                left -= around + len(self.usual[kinds[layer]]) if kinds[layer] in self.usual else left
                layer += 1
            if layer >= len(kinds):
                return None
            indices.append(layer)
        return indices if indices[-1] == len(kinds) - 1 else None

    def _pass(self, first: int, last: int, indices: list[int]) -> Pass | None:
        layers = [Layer(index, span) for index, span in zip(indices, self.spans[first:last], strict=True)]
        inner = self.readings[first + 1 : last]
        for (layer, following), reading in zip(pairwise(layers), inner, strict=True):
            if reading:
                layer.after, layer.feed_forward, following.before, _ = reading
        found = Pass(layers, None, [])
        self._read_start(found, first)
        if not self._read_end(found, last):
            return None
        spoilt = len(layers) - sum(bool(layer.after) for layer in layers) + (not layers[0].before)
        return found if spoilt + self.model.layers - len(layers) <= (self.model.layers - 1) // 2 else None

    def _read_start(self, found: Pass, number: int) -> None:
        """Other GEMMs may come first or in between, so the first layer's are those that look like another's."""
        anchors, count = self.anchors[number], len(self.before.roles)
        models = [self._looks(layer.before) for layer in found.layers if layer.before]
        known = {looks for model in models for looks in model}
        own = [at for at in anchors if self.kernels[at].looks in known][-count:]
        if self._looks(own) not in models:
            own = anchors if len(anchors) == count or models else anchors[-count:]
        if len(own) != count:
            return
        start = max((at + 1 for at in anchors if at < own[0]), default=self.stretches[number].start)
        stretch = range(start, self.stretches[number].stop)
        if self.before.fits("".join(self.word[at] for at in stretch if at in own or at not in anchors)):
            found.layers[0].before = dict(zip(own, self.before.roles, strict=True))
            found.extras = [at for at in anchors if at not in own]

    def _read_end(self, found: Pass, number: int) -> bool:
        """Whether the last layer can be the model's. The GEMM after it is the LM head."""
        anchors, count, last = self.anchors[number], len(self.after.roles), found.layers[-1]
        ends = range(count + 1, min(len(anchors), count + 8) + 1)
        readings = [reading for end in ends if (reading := self._layer_end(number, end))]
        wanted = self.model.has_experts[-1]
        fitting = [
            reading
            for reading in readings
            if reading.has_experts == wanted and reading.anchors == self.usual.get(wanted, reading.anchors)
        ]
        if len(fitting) != 1:
            return all(reading.has_experts == wanted for reading in readings)
        after, feed_forward, _, _ = fitting[0]
        # Unless norms show where the blocks end, the LM head could stand in for a lost GEMM.
        is_bounded = has_any(self.word[max(after) : min(feed_forward)], marks.NORMS)
        others = [self._looks([*layer.after, *layer.feed_forward]) for layer in found.layers if layer.after]
        if is_bounded or not others or self._looks([*after, *feed_forward]) in others:
            last.after, last.feed_forward = after, feed_forward
            rest = anchors[count + len(feed_forward) :]
            has_head = len(rest) > (len(self.before.roles) if number < len(self.spans) else 0)
            if has_head and self.word[rest[0]] == marks.GEMM and marks.SAMPLING not in self.word[max(after) : rest[0]]:
                found.head = rest[0]
        return True

    def _between(self, number: int) -> _Reading | None:
        anchors = self.anchors[number]
        end = len(anchors) - len(self.before.roles)
        reading = self._layer_end(number, end) if end > len(self.after.roles) else None
        if not reading or not self.before.fits(self.word[anchors[end - 1] + 1 : self.stretches[number].stop]):
            return None
        return reading._replace(before=dict(zip(anchors[end:], self.before.roles, strict=True)))

    def _layer_end(self, number: int, end: int) -> _Reading | None:
        """Reads the stretch's first `end` anchors as what a layer runs after its attention."""
        anchors, stretch, count = self.anchors[number], self.stretches[number], len(self.after.roles)
        following = self.word[anchors[end - 1] : anchors[end] if end < len(anchors) else stretch.stop]
        if not has_any(following, marks.MAYBE_NORMS) or not self.after.fits(self.word[stretch.start : anchors[count]]):
            return None
        block = self._by_branch(anchors[count:end])
        roles = forms.feed_forward_roles("".join(self.word[at] for at in block), self.model.experts.shared > 0)
        if roles is None:
            return None
        own = [at for at in block if self.word[at] in marks.ANCHORS]
        after = dict(zip(anchors[:count], self.after.roles, strict=True))
        return _Reading(after, dict(zip(own, roles, strict=True)), {}, "".join(sorted(self.word[at] for at in own)))

    def _by_branch(self, anchors: list[int]) -> list[int]:
        """Shared experts often run beside the routed ones, and only the order within each stream means anything."""
        block = range(anchors[0], anchors[-1] + 1)
        streams = dict.fromkeys(self.kernels[at].stream for at in anchors)
        if len(streams) == 1:
            return list(block)
        return [at for stream in streams for at in block if self.kernels[at].stream == stream]

    def _looks(self, places: Sequence[int] | Placed) -> list[tuple[str, tuple[int, ...]]]:
        return [self.kernels[at].looks for at in places]
