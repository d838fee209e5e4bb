"""The one record of what a kernel's name says."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from tracelens_graph.classify.categories import Category
from tracelens_graph.classify.collectives import read_collective, read_ranks
from tracelens_graph.classify.libraries import Blas, read_blas
from tracelens_graph.classify.mangling import MAX_NAME_LENGTH, demangle, without_suffix
from tracelens_graph.classify.matching import Matcher
from tracelens_graph.classify.names import KernelName, parse_name
from tracelens_graph.classify.precision import Precision, read_precision
from tracelens_graph.classify.roles import Role, role_of
from tracelens_graph.classify.rules import RULES
from tracelens_graph.classify.tiles import GridLaw, read_grid_law, read_sum_block, read_tile, read_weight_shape

_MATCHER = Matcher(RULES)


@dataclass(frozen=True)
class NameFacts:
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

    @cached_property
    def precision(self) -> Precision:
        return read_precision(self.demangled)

    @cached_property
    def tile(self) -> str | None:
        """Such as "128x64x32" or "M=16 N=64"."""
        return read_tile(self.demangled)

    @cached_property
    def grid_law(self) -> GridLaw | None:
        return read_grid_law(self.demangled)

    @cached_property
    def weight_shape(self) -> tuple[int, int] | None:
        return read_weight_shape(self.demangled)

    @cached_property
    def sum_block(self) -> tuple[int, int] | None:
        return read_sum_block(self.demangled)

    @cached_property
    def blas(self) -> Blas | None:
        return read_blas(self.demangled)

    @cached_property
    def collective(self) -> str | None:
        """Such as "all_reduce". It means something only in the name of a communication kernel or op."""
        return read_collective(self.demangled)

    @cached_property
    def ranks(self) -> int | None:
        return read_ranks(self.demangled)


@lru_cache(maxsize=1 << 14)
def name_facts(name: str) -> NameFacts:
    """The record of a kernel's or an op's name, by the built-in rules. A `Classifier` adds the user's."""
    demangled = demangle(without_suffix(name[: MAX_NAME_LENGTH + 1]))[:MAX_NAME_LENGTH]
    parts = parse_name(demangled)
    if rule := _MATCHER.first_match(parts):
        return NameFacts(demangled, parts, RULES[rule].category, rule, RULES[rule].helper)
    return NameFacts(demangled, parts)
