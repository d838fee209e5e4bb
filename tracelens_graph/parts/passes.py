"""Reads a run of kernels, spelled as in `seams.py`, as forward passes of a decoder."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tracelens_graph.base.arrays import NONE
from tracelens_graph.parts.seams import NORM, UNNAMED, Habits, Seams, find_seams, norm_cuts, products, unclear

_MIXER_KERNEL = re.compile("[AxLc]")
_MIXER_PARTS = {"A": "attention", "x": "attention", "L": "linear_attention", "c": "linear_attention"}
# What never lies between two kernels of one mixer: experts, a norm between projections, or a whole MLP.
_BETWEEN_MIXERS = re.compile("E|G.*[NZC].*G|[NZ].*a.*[NZ]|G.*G.*a.*G.*G|G.*[?].*G.*G.*G")
_SAME_MIXER = {"cL", "xA"}  # the second kernel needs the first, whatever runs between them
# A sampler follows a GEMM. A router's or an indexer's top-k does too, but leads to experts or to attention.
_SAMPLER = re.compile("G[^GEAxLc]*S(?![^GEAxLcS]*S)(?=[^GEAxLc]*$|[^GEAxLcrs]*[NZ?iG][^EAxLc]*(?:[AxLc]|$))")
# A pass's last layer is followed by a norm or, in a draft model, by the last tokens' choice and the LM head.
_EMBEDDING_AFTER_LAYERS = re.compile("(?:E|a[^G]*G)[^EK]*?(?:[NZ]|i[^EG]*G(?![^N]*a))[^EK]*?(i)[^Ei]*[NZ][^EG]*G[^E]*$")


class PartSpan(NamedTuple):
    start: int
    end: int
    part: str | None
    layer: int = NONE


class Pass(NamedTuple):
    start: int
    end: int
    spans: tuple[PartSpan, ...]
    layers: int  # 0 where they cannot be counted from the first one
    sampled: bool  # it ends with an LM head and a sampler
    has_head: bool


@lru_cache(maxsize=256)
def read_passes(word: str, *, begins: bool, serves: bool, ends: bool = True) -> tuple[Pass, ...]:
    """Return the passes in the kernels of one step, or of one replay or trace where there are no steps.

    begins: No pass was under way before the first kernel.
    serves: The kernels are a server's step, so all before a pass prepares it, and all after it handles its tokens.
    ends: The trace goes on after the last kernel, so no pass is cut off there.
    """
    word = _without_planning(word, begins)
    samplers = [found.end() for found in _SAMPLER.finditer(word)]
    if serves and samplers and not products(word[samplers[-1] :]):
        samplers.pop()
    found = []
    for start, end in pairwise(dict.fromkeys([0, *samplers, len(word)])):
        for own in _passes_up_to_sampler(word[start:end], begins or start > 0, serves, ends):
            spans = tuple(span._replace(start=span.start + start, end=span.end + start) for span in own.spans)
            found.append(own._replace(start=own.start + start, end=own.end + start, spans=spans))
    return tuple(found)


def _without_planning(word: str, begins: bool) -> str:
    """Return the word without mixer kernels before the first projection or after the last sampler.

    Those plan a pass or move a recurrent state, and mark no layer.
    """
    first, last = word.find("G") if begins else 0, word.find("S", word.rfind("G"))
    first, last = max(first, 0), last if last > max(first, 0) else len(word)
    return _MIXER_KERNEL.sub(".", word[:first]) + word[first:last] + _MIXER_KERNEL.sub(".", word[last:])


@lru_cache(maxsize=256)
def _passes_up_to_sampler(word: str, begins: bool, serves: bool, ends: bool) -> list[Pass]:
    """Return the passes of a run with no sampler inside. An embedding after some layers begins another pass."""
    stacks: list[list[PartSpan]] = [[]]
    starts = [0]
    for mixer in _mixers(word):
        if stacks[-1] and (embedding := _EMBEDDING_AFTER_LAYERS.search(word, stacks[-1][-1].end, mixer.start)):
            stacks.append([])
            starts.append(embedding.start(1))
        stacks[-1].append(mixer)
    read = (
        _read_pass(word, start, end, mixers, begins or start > 0, serves, ends)
        for (start, end), mixers in zip(pairwise([*starts, len(word)]), stacks, strict=True)
        if mixers
    )
    return [each for each in read if each]


def _mixers(word: str) -> list[PartSpan]:
    """Return each layer's run from its first mixer kernel to its last. It has no part if it holds both kinds."""
    mixers: list[PartSpan] = []
    for found in _MIXER_KERNEL.finditer(word):
        at, part = found.start(), _MIXER_PARTS[found[0]]
        last = mixers[-1] if mixers else None
        if last and (word[last.end - 1] + found[0] in _SAME_MIXER or not _BETWEEN_MIXERS.search(word, last.end, at)):
            mixers[-1] = PartSpan(last.start, at + 1, part if part == last.part else None)
        else:
            mixers.append(PartSpan(at, at + 1, part))
    return mixers


def _read_pass(
    word: str, start: int, end: int, mixers: list[PartSpan], begins: bool, serves: bool, ends: bool
) -> Pass | None:
    """Return the pass around these mixers; None if the kernels do not look like a decoder's."""
    opening, closing = word[start : mixers[0].start], word[mixers[-1].end : end]
    gaps = [word[one.end : other.start] for one, other in pairwise(mixers)]
    first_block, has_norm = _first_block(opening, begins)
    head = _lm_head(closing, is_whole=(serves and ends) or end < len(word))
    sampled = head != NONE and "S" in closing[head:]
    last_gap = closing[: head + 1] if head != NONE else closing + "G"
    habits = _habits(last_gap, opens_with_norm=has_norm or first_block == NONE, has_head=head != NONE)
    inner, last = [find_seams(gap, habits) for gap in gaps], _last_seams(last_gap, habits)
    # Only recurrent models have mixers with no feed-forward block, and then count each block as a layer (Nemotron-H).
    # Elsewhere such a gap has unknown kernels, or leads to cross-attention or to another microbatch.
    if all(mixer.part == "attention" for mixer in mixers):
        inner = [
            own if own.feed_forward or not own.regular else unclear(gap) for gap, own in zip(gaps, inner, strict=True)
        ]
    block_is_layer = any(each.regular and not each.feed_forward for each in inner)
    if not _is_decoder(gaps, inner, last, generates=sampled or serves or bool(re.search("[KLc]", word[start:end]))):
        return None

    embedding = opening.rfind("i", 0, max(first_block, 0))
    has_start = first_block != NONE and (begins or embedding != NONE)
    begin = start + first_block if first_block != NONE else mixers[0].start
    spans = list(_blocks(mixers, [*inner, last], begin, end, block_is_layer))
    layers = spans[-1].layer + 1 if has_start and all(each.regular for each in inner) else 0
    if first_block != NONE and (serves or embedding != NONE):
        spans.insert(0, PartSpan(start if serves else start + embedding, begin, "input"))
    has_head = head != NONE and last.regular and bool(last.feed_forward or block_is_layer)
    if has_head:
        after_head = re.sub("^g*(?: *[CD])?", "", closing[head + 1 :])  # less its helpers and the logits' gathering
        spans.append(PartSpan(spans[-1].end, end - len(after_head), "lm_head"))
        if sampled or serves:
            spans.append(PartSpan(spans[-1].end, end, "sampling"))
    return Pass(start, end, tuple(spans), layers, sampled and has_head, has_head)


def _is_decoder(gaps: list[str], inner: list[Seams], last: Seams, *, generates: bool) -> bool:
    """Return whether most gaps read as a decoder's. With no sign that the model generates tokens, all must be plain."""
    if generates:
        return 2 * sum(each.regular for each in inner) >= len(inner) and (last.regular or bool(inner))
    kinds = zip(gaps, (each.feed_forward for each in inner), strict=True)
    return bool(inner) and all(kind == "experts" or (kind == "mlp" and gap.count("a") < 2) for gap, kind in kinds)


def _blocks(
    mixers: list[PartSpan], seams: list[Seams], start: int, end: int, block_is_layer: bool
) -> Iterator[PartSpan]:
    layer = 0
    for mixer, seam in zip(mixers, seams, strict=True):
        mixer_end, next_start = (min(mixer.end + at, end) for at in (seam.mixer_end, seam.next_start))
        yield PartSpan(start, mixer_end, mixer.part, layer)
        if seam.feed_forward:
            layer += block_is_layer
            yield PartSpan(mixer_end, next_start, None if seam.feed_forward == UNNAMED else seam.feed_forward, layer)
        start, layer = next_start, layer + 1


def _first_block(opening: str, begins: bool) -> tuple[int, bool]:
    """Return where the first block begins, NONE if the trace begins later, and whether it begins with a norm."""
    activation = "a" if begins else "[a?]"  # where a pass may be under way, a compiled kernel may be an MLP's
    if "G" not in opening or re.search(f"E|G.*{activation}.*G.*[NZ]", opening):
        return NONE, False
    norm = NORM.search(opening)
    embedded = opening.rfind("i", 0, norm.start() if norm else opening.rindex("G")) + 1
    if cuts := norm_cuts(opening[embedded:], guess=True):
        return embedded + cuts[0], True
    return (opening.index("G", embedded), False) if "G" in opening[embedded:] else (NONE, False)


def _lm_head(closing: str, *, is_whole: bool) -> int:
    """Return the place of the LM head's last GEMM; NONE if there is none.

    Where the trace may end inside a layer, only a sampler or the choice of the last tokens tells it from a projection.
    """
    at = closing.rfind("G")
    before, after = closing[: max(at, 0)], closing[at + 1 :]
    if not products(before) or "E" in after or re.search("a[^GENZC]*$", before):
        return NONE
    if re.match("[^N]*S", after):
        return at
    has_norm, picks_tokens = re.search("[NZ][^GEar]*$", before), re.search("i[^GE]*$", before)
    is_head = (has_norm and (picks_tokens or is_whole)) or (picks_tokens and is_whole)
    return at if is_head and not re.search("[NZRKar]", after) else NONE


def _habits(last_gap: str, *, opens_with_norm: bool, has_head: bool) -> Habits:
    before_head = re.split("[GE]", last_gap)[-2]
    after_experts = last_gap[last_gap.rfind("E") + 1 :] if "E" in last_gap and has_head else ""
    return Habits(
        post_norm=not opens_with_norm and len(NORM.findall(before_head)) > has_head,
        norms_after_experts=max(len(norm_cuts(after_experts.replace("C", "."))) - 1, 0),
    )


def _last_seams(gap: str, habits: Habits) -> Seams:
    """Return the seams of the last layer. The final norm goes with the LM head, and a draft model may have none."""
    run = len(gap[:-1].rstrip("".join(set(gap) - {"G", "E"})))
    norms = list(NORM.finditer(gap, run))
    if not norms and "C" not in gap[run:] and products(gap[:-1]) > 2:
        at = len(gap) - len(gap[run:].lstrip("gs"))
        return find_seams(gap[:at] + "NG", habits._replace(post_norm=False))
    seams = find_seams(gap, habits)
    return seams._replace(next_start=norms[-1].start()) if habits.post_norm and len(norms) > 1 else seams
