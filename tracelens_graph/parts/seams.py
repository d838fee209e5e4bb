"""Where one block of a decoder ends and the next begins, in the kernels between two mixers.

A mixer is an attention or a recurrence. Between two of them, every decoder runs the first one's output projection,
perhaps a feed-forward block, and the second one's input projections. The norms of the residual stream part these.
Kernels are spelled by the letters of `classify.Role`, with N for any whole norm and C only for an all-reduce.
"""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

NORM = re.compile(r"N| ?\.?Z(?:[ .]{0,3}Z)?")  # one kernel, or a cast, a square, a mean and an inverse root
_PRODUCT = re.compile("[GE]")
_UP_TO_PRODUCT = re.compile("[^GE]*[GE]")
# Experts, their routing, or an activation between two GEMMs. BitNet norms the activation.
_FEED_FORWARD = re.compile("[Ers]|(?<=G)[^GENZCrs]*?a(?:[^GENZC]*|NQ?)G")
_LOST_MIXER = re.compile("K[^G]*G[^NZ]*[NZ].*G.*[NZ].*G")  # a cache write, and the rest of a layer after it
_TWO_EXPERT_BLOCKS = re.compile("E.*[NZC].*G.*[NZC].*G.*E")
UNNAMED = "unnamed"  # a feed-forward block whose kernels do not say which kind it is


class Seams(NamedTuple):
    mixer_end: int
    feed_forward: str | None  # "mlp", "experts" or UNNAMED
    next_start: int
    regular: bool = True  # False: what lies between the two places is not one feed-forward block


class Habits(NamedTuple):
    """What a model's first and last layer tell about all its layers."""

    post_norm: bool = False  # a block ends with its norm, as in OLMo 2
    norms_after_experts: int = 0  # inside the block, as where experts work in a narrower space


def norm_cuts(text: str, *, post_norm: bool = False, guess: bool = False) -> list[int]:
    """Return the places where a block could begin: at most one before each matrix product.

    Of two norms in a row, the first closes the previous block, as in Gemma. An all-reduce with no norm after it has
    the norm fused in. With `guess`, so may a compiled or unknown kernel.
    """
    cuts = []
    for run in _UP_TO_PRODUCT.finditer(text):
        start, end = run.start(), run.end() - 1
        if norms := list(NORM.finditer(text, start, end)):
            cuts.append(start + len(text[start:end].rstrip("Q ")) if post_norm else norms[-1].start())
        elif (at := text.rfind("C", start, end)) >= 0:
            cuts.append(at + 1)
        elif guess and (at := text.rfind("?", start, end)) >= 0:
            cuts.append(at)
    return cuts


def products(text: str) -> int:
    return text.count("G") + text.count("E")


def unclear(gap: str, mixer_end: int = 0) -> Seams:
    """Return seams that leave the gap without a part from `mixer_end` on."""
    return Seams(mixer_end, None, len(gap), regular=False)


@lru_cache(maxsize=1024)
def find_seams(gap: str, habits: Habits) -> Seams:
    """Return the seams in the kernels from one mixer to the next, or from the last one to the LM head."""
    projection = _PRODUCT.search(gap)
    if not projection or projection[0] != "G":
        return unclear(gap)
    cuts = [cut for cut in norm_cuts(gap, post_norm=habits.post_norm) if cut > projection.start()]
    guesses = [cut for cut in norm_cuts(gap, guess=True) if cut > projection.start()]
    last_product = max(gap.rfind("G"), gap.rfind("E"))
    marks = [mark for mark in _FEED_FORWARD.finditer(gap, projection.end()) if mark.end() <= last_product]
    # A gate's activation among the next mixer's projections has no norm after it.
    marks = [mark for mark in marks if mark[0] == "E" or (guesses and mark.end() <= guesses[-1])]
    if not marks:
        return _without_marks(gap, cuts, projection.end())

    first, last = marks[0].start(), marks[-1].end()
    before, after = ([cut for cut in cuts if cut < first], [cut for cut in cuts if cut >= last])
    if not before:
        before, after = _unnamed_norm(gap, guesses, first), [cut for cut in guesses if cut >= last]
    after = after or [cut for cut in guesses if cut >= last]
    has_experts = any(len(mark[0]) == 1 for mark in marks)
    if not before or not after:
        return unclear(gap, before[0] if before else 0)
    start = next((cut for cut in reversed(before) if "G" in gap[cut:first]), before[-1])
    end = after[min(habits.norms_after_experts * has_experts, len(after) - 1)]
    # An unknown mixer would put its two projections between two MLPs. Gemma's per-layer gate follows the MLP at once.
    is_split = any(products(gap[one.end() : other.start()]) > 2 for one, other in pairwise(marks))
    is_split = bool(_TWO_EXPERT_BLOCKS.search(gap, start, end)) if has_experts else is_split
    is_one_block = not is_split and not re.search("[KR]", gap[start:end])
    if not is_one_block or products(gap[before[0] : start]) > 1 or _LOST_MIXER.search(gap, end):
        return unclear(gap, before[0])
    return Seams(start, "experts" if has_experts else "mlp", end)


def _without_marks(gap: str, cuts: list[int], projected: int) -> Seams:
    """Return the seams where no kernel is named as an activation: two GEMMs between two norms are still an MLP."""
    if not cuts:
        return unclear(gap)
    if _LOST_MIXER.search(gap, cuts[0]):
        return unclear(gap, cuts[0])
    if len(cuts) > 1:
        return Seams(cuts[0], "mlp" if products(gap[cuts[0] : cuts[1]]) > 1 else UNNAMED, cuts[1])
    if (norm := NORM.search(gap, projected, cuts[0])) and re.search("[?a]", gap[norm.end() : cuts[0]]):
        return Seams(norm.start(), UNNAMED, cuts[0])
    # An activation before a norm is an MLP's, one of whose GEMMs is unknown.
    return unclear(gap) if re.search("a.*[NZ]", gap[projected:]) else Seams(cuts[0], None, cuts[0])


def _unnamed_norm(gap: str, guesses: list[int], first_mark: int) -> list[int]:
    """Return the start of a feed-forward block that no known norm opens, if there is only one place for it."""
    if before := [cut for cut in guesses if "G" in gap[cut:first_mark]]:
        return before if len(before) == 1 else []
    # Attention and MLP side by side share one norm, as in Falcon and Command R.
    return [gap.rindex("G", 0, first_mark)] if products(gap[:first_mark]) == 2 else []
