"""One letter for each kernel's role, so that a run of kernels is a word that patterns can match."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tracelens_graph.classify import Category, NameFacts, Role
from tracelens_graph.trace.ops import Op

GEMM, EXPERTS, ATTENTION, RECURRENT = Role.GEMM.value, Role.EXPERTS.value, Role.ATTENTION.value, Role.RECURRENT.value
GEMM_HELPER, ATTENTION_HELPER = Role.GEMM_HELPER.value, Role.ATTENTION_HELPER.value
NORM, COMPILED_NORM, NORM_PIECE = Role.NORM.value, Role.COMPILED_NORM.value, Role.NORM_PIECE.value
ACTIVATION, ROPE, CACHE, QUANT = Role.ACTIVATION.value, Role.ROPE.value, Role.CACHE.value, Role.QUANT.value
ROUTING, EXPERTS_SUM, INDEX = Role.ROUTING.value, Role.EXPERTS_SUM.value, Role.INDEX.value
CONV, INDEXER, STREAM_MIXING = Role.CAUSAL_CONV.value, Role.INDEXER.value, Role.STREAM_MIXING.value
COLLECTIVE, SAMPLING, OTHER = Role.COLLECTIVE.value, Role.SAMPLING.value, Role.OTHER.value
FUSED = Role.UNKNOWN.value  # a compiler's kernel, or a norm fused with other work
UNKNOWN = "u"  # no rule knows it, so it may be anything
PLAIN = "e"  # a generic op such as an addition or a cast, which is a piece of some larger op

CORES = ATTENTION + RECURRENT + CONV  # these mix the tokens of a request
PRODUCTS = GEMM + EXPERTS
WHOLE_NORMS = NORM + COMPILED_NORM
NORMS = WHOLE_NORMS + NORM_PIECE
MAYBE_NORMS = NORMS + FUSED + UNKNOWN + COLLECTIVE + STREAM_MIXING
UNNAMED = FUSED + PLAIN + NORM_PIECE  # only their place tells what these compute

_GENERIC = (Category.ELEMENTWISE, Category.REDUCE, Category.INDEX, Category.MEMORY)
_CORE = re.compile(f"[{CORES}]")
_NEXT_BLOCK = re.compile(f"[{PRODUCTS}{CORES}{SAMPLING}]|$")
# What may begin a block, the surest first. A cast and a square come before the mean of a norm in pieces.
_BEGINNINGS = [
    re.compile(f"[{WHOLE_NORMS}{STREAM_MIXING}]|{PLAIN}{{0,2}}{NORM_PIECE}"),
    re.compile(f"[{FUSED}{UNKNOWN}]"),
]
_PER_TOKEN = "reshape_and_cache|concat_and_cache"  # these kernels have one block for each token


class RunKernel(NamedTuple):
    name: str
    facts: NameFacts
    letter: str
    stream: int
    grid: tuple[int, ...]
    in_graph: bool
    duration: int  # in one run, in nanoseconds
    op: Op | None = None  # of a GEMM whose shapes were recorded or captured

    @property
    def looks(self) -> tuple[str, tuple[int, ...]]:
        """The name and grid, which are the same for the same op of every layer."""
        return self.name, self.grid


def letter_of(facts: NameFacts) -> str:
    if facts.role in (Role.OTHER, Role.COPY):
        return PLAIN if facts.category in _GENERIC else OTHER
    is_unknown = facts.category == Category.OTHER and not re.search("norm|^triton_", facts.short_name.lower())
    return UNKNOWN if is_unknown else facts.role.value


def word_of(kernels: Iterable[RunKernel]) -> str:
    return "".join(kernel.letter for kernel in kernels)


def has_any(word: str, letters: str) -> bool:
    return any(letter in word for letter in letters)


def tokens_by_grid(kernels: Sequence[RunKernel], in_graph: bool) -> int | None:
    """The tokens of a run's graphs, or of its eager kernels, where the grids of its KV cache's writes agree on them."""
    writes = (kernel for kernel in kernels if kernel.letter == CACHE and kernel.in_graph == in_graph and kernel.grid)
    sizes = {kernel.grid[0] for kernel in writes if re.search(_PER_TOKEN, kernel.name)}
    return sizes.pop() if len(sizes) == 1 else None


def block_end(word: str, last_product: int) -> int:
    """Where the next block's norm begins, after a block's last product."""
    stop = next(_NEXT_BLOCK.finditer(word, last_product + 1)).start()
    found = (pattern.search(word, last_product + 1, stop) for pattern in _BEGINNINGS)
    return next((each.start() for each in found if each), stop)


def core_spans(word: str) -> list[range]:
    """Each layer's attention or recurrence, from its first kernel to its last.

    One layer may have several, with GEMMs of its own between them, when it serves prefill and decode requests apart.
    Two layers have at least two GEMMs and a norm between them.
    """
    spans: list[range] = []
    for at in (found.start() for found in _CORE.finditer(word)):
        between = word[spans[-1].stop : at] if spans else EXPERTS
        products = between.count(GEMM) + has_any(between, MAYBE_NORMS + ACTIVATION)
        if EXPERTS in between or products > 2 or (word[at] == ATTENTION) != (word[spans[-1].start] == ATTENTION):
            spans.append(range(at, at + 1))
        else:
            spans[-1] = range(spans[-1].start, at + 1)
    return spans
