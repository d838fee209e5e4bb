"""One letter for what a kernel can be in a transformer, so that a stretch of kernels is a word."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tracelens_graph.classify import Classification
from tracelens_graph.trace.ops import Op

GEMM, EXPERTS, ATTENTION = "G", "E", "A"
OPAQUE = "X"  # stands for an attention block whose inside is not told apart
GEMM_HELPER, ATTENTION_HELPER = "g", "h"
NORM, COMPILED_NORM, NORM_PIECE = "N", "I", "Z"
ACTIVATION, ROPE, CACHE, QUANT, ROUTING, INDEX = "a", "R", "K", "Q", "r", "i"
COLLECTIVE, SAMPLING = "C", "S"
UNKNOWN = "?"  # a compiler's kernel or a fused one, which may hold a norm or an activation
OTHER, SKIPPED = ".", " "

ANCHORS = GEMM + EXPERTS + ATTENTION + OPAQUE
NORMS = NORM + COMPILED_NORM + NORM_PIECE
MAYBE_NORMS = NORMS + UNKNOWN + COLLECTIVE

_MAIN = {"GEMM": GEMM, "MoE_fused": EXPERTS, "MoE_unfused": EXPERTS, "SDPA_fwd": ATTENTION, "MLA": ATTENTION}
_HELPERS = {GEMM: GEMM_HELPER, EXPERTS: GEMM_HELPER, ATTENTION: ATTENTION_HELPER}
# The category, a pattern in the short name, and the letter. The first row that fits decides.
_ROWS = [
    (category, re.compile(pattern, re.IGNORECASE), letter)
    for category, pattern, letter in (
        ("memory", "", SKIPPED),
        ("Communication", "", COLLECTIVE),
        ("sampling", "", SAMPLING),
        ("reduce", "argmax", SAMPLING),
        ("RMSNorm", "^triton_(red|per)", COMPILED_NORM),
        ("elementwise", "silu|gelu|glu|relu|act_and_mul|activation", ACTIVATION),
        (None, "^triton_", UNKNOWN),
        ("RMSNorm", "", NORM),
        ("Norm", "", NORM),
        ("elementwise", "rsqrt", NORM_PIECE),
        ("reduce", "mean", NORM_PIECE),
        (None, "(?<!re)norm(?!al)|rms", UNKNOWN),
        ("other", "", UNKNOWN),
        ("RoPE", "", ROPE),
        ("KVCache", "indices|indptr|table|slot|splits", OTHER),
        ("KVCache", "", CACHE),
        ("GroupQuant", "", QUANT),
        ("MoE_aux", "", ROUTING),
        ("reduce", "topk", ROUTING),
        ("index", "gather_kernel|index_?select|embedding", INDEX),
    )
]


class Kernel(NamedTuple):
    name: str
    category: str
    letter: str
    stream: int
    grid: tuple[int, ...]
    in_graph: bool
    duration: int  # in one run, in nanoseconds
    op: Op | None = None  # of a GEMM whose shapes were recorded or captured

    @property
    def looks(self) -> tuple[str, tuple[int, ...]]:
        """The same for the same op of every layer."""
        return self.name, self.grid


def letter_of(known: Classification) -> str:
    if main := _MAIN.get(known.category):
        return _HELPERS[main] if known.helper else main
    fitting = (row for row in _ROWS if row[0] in (None, known.category) and row[1].search(known.short_name))
    return next((letter for _, _, letter in fitting), OTHER)


def word_of(kernels: Iterable[Kernel]) -> str:
    return "".join(kernel.letter for kernel in kernels)


def has_any(word: str, letters: str) -> bool:
    return any(letter in word for letter in letters)
