"""Which layer and which part of the model each kernel of a pass belongs to."""

import re
from collections.abc import Sequence

import numpy as np

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import FoundPass
from tracelens_graph.architectures.blocks import Model
from tracelens_graph.architectures.marks import RunKernel
from tracelens_graph.architectures.roles import PARTS
from tracelens_graph.base.arrays import NONE, Ints

# A norm's kernel, or its pieces up to the inverse root.
_ONE_NORM = re.compile(f"[{marks.WHOLE_NORMS}]|(?:{marks.PLAIN}*{marks.NORM_PIECE}){{2}}")
# Another model's layers and products, such as a draft model's or a vision encoder's.
_OTHER_LAYERS = re.compile(f".*{marks.GEMM}.*[{marks.CORES}].*[{marks.PRODUCTS}]{marks.GEMM_HELPER}*")


def layers_and_parts(kernels: Sequence[RunKernel], found: FoundPass, model: Model) -> tuple[Ints, Ints]:
    """Return each kernel's layer and part; NONE outside the pass or where kernels were lost. A norm opens a block."""
    word = marks.word_of(kernels)
    layers, parts = np.full((2, len(kernels)), NONE, np.int32)
    start = None
    if first := found.blocks[0].before.places:
        begin = word.rfind(marks.SAMPLING, 0, first[0]) + 1
        norms = [at for at in range(max([begin, *found.extras]), first[0]) if word[at] in marks.NORMS]
        is_whole = norms and word[norms[-1]] != marks.NORM_PIECE
        start = norms[-1] if is_whole else min(norms, default=first[0] - (word[first[0] - 1 : first[0]] == marks.FUSED))
        if other_model := _OTHER_LAYERS.match(word, begin, start):
            begin = other_model.end()
        parts[begin:start] = PARTS.index("input")
    for own in found.blocks:
        places = [*own.before.places, *own.core, *own.after.places]
        end = _end(word, max(places), model) if own.after.places else None
        if places:
            span = slice(min(places) if start is None else start, max(places) + 1 if end is None else end)
            layers[span], parts[span] = own.layer, PARTS.index(own.block.part)
        start = end
    if start is not None:
        sampler = word.find(marks.SAMPLING, start)
        head = found.head if found.head is not None else start
        parts[start : head + 1] = PARTS.index("lm_head")
        if found.head is not None:
            after = len(word) - len(word[head + 1 :].lstrip(marks.GEMM_HELPER + marks.COLLECTIVE))
            parts[head:after], parts[after : max(sampler + 1, after)] = PARTS.index("lm_head"), PARTS.index("sampling")
    return layers, parts


def _end(word: str, last_product: int, model: Model) -> int:
    """Return where a block ends. It includes the norm of its output, unless that also norms the next one's input."""
    end = marks.block_end(word, last_product)
    own = _ONE_NORM.match(word, end) if model.post_norm else None
    if not own:
        return end
    following = marks.block_end(word, own.end() - 1)
    if _ONE_NORM.match(word, following):
        return following
    return end if model.pre_norm else own.end()
