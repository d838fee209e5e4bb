"""The one record of what a kernel's name says."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TypeVar

from msgspec import Struct

from tracelens_graph.classify.categories import Category
from tracelens_graph.classify.collectives import read_collective, read_ranks
from tracelens_graph.classify.libraries import read_blas
from tracelens_graph.classify.mangling import MAX_NAME_LENGTH, demangle, without_suffix
from tracelens_graph.classify.matching import Matcher
from tracelens_graph.classify.names import KernelName, parse_name
from tracelens_graph.classify.precision import read_precision
from tracelens_graph.classify.roles import Role, role_of
from tracelens_graph.classify.rules import RULES
from tracelens_graph.classify.tiles import read_grid_law, read_sum_block, read_tile, read_triangle, read_weight_shape

_Fact = TypeVar("_Fact")
_MATCHER = Matcher(RULES)


def _lazily(read: Callable[[str], _Fact]) -> cached_property[_Fact]:
    return cached_property(lambda facts: read(facts.demangled))


class NameFacts(Struct, frozen=True, dict=True):
    """All that a name says. Most names are only asked for their category, so the rest is read on first use."""

    demangled: str
    parts: KernelName
    category: str = Category.OTHER
    rule: str = ""  # the id of the rule that gave the category
    helper: bool = False  # serves a main kernel of its category, and does no FLOPs of its own
    added_category: str = ""  # a plugin's, which the tables show in place of `category`

    @cached_property
    def short_name(self) -> str:
        return self.parts.short

    @cached_property
    def role(self) -> Role:
        return role_of(self.category, self.helper, self.short_name)

    precision = _lazily(read_precision)
    tile = _lazily(read_tile)  # such as "128x64x32" or "M=16 N=64"
    grid_law = _lazily(read_grid_law)
    weight_shape = _lazily(read_weight_shape)
    sum_block = _lazily(read_sum_block)
    triangle = _lazily(read_triangle)
    blas = _lazily(read_blas)
    collective = _lazily(read_collective)  # such as "all_reduce"; it means something only for communication
    ranks = _lazily(read_ranks)


@lru_cache(maxsize=1 << 14)
def name_facts(name: str) -> NameFacts:
    """The record of a kernel's or an op's name, by the built-in rules. A `Classifier` adds the user's."""
    demangled = demangle(without_suffix(name[: MAX_NAME_LENGTH + 1]))[:MAX_NAME_LENGTH]
    parts = parse_name(demangled)
    if rule := _MATCHER.first_match(parts):
        return NameFacts(demangled, parts, RULES[rule].category, rule, RULES[rule].helper)
    return NameFacts(demangled, parts)
