"""The language of the built-in rules.

A name is split into words at underscores, capitals and digits. The term `rms_norm` matches whole words in a row,
however they are joined: `rmsnorm2d`, `RMSNormKernel`. A `*` at either end stands for more letters of that word, and `^`
for the start of the name. A term is looked for in the function's own name and its functor's. With `in:` it is looked
for in their namespaces instead, and with `arg:` in the template and call arguments.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from tracelens_graph.classify.names import KernelName

_WORD = re.compile(r"MoE|RoPE|LoRA|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")


class Rule:
    """Matches a name that has a term of every group and none of `unless`. Its arguments must match `arguments`."""

    def __init__(
        self, category: str, *groups: str, unless: str = "", arguments: str = "", helper: bool = False
    ) -> None:
        self.category = category
        self.groups = tuple(_terms(group) for group in groups)
        self.unless = _terms(unless)
        self.arguments = arguments
        self.helper = helper

    def matches(self, found: set[str], arguments: str) -> bool:
        if any(map(found.isdisjoint, self.groups)) or not found.isdisjoint(self.unless):
            return False
        return not self.arguments or re.search(self.arguments, arguments) is not None


class Matcher:
    """Finds the first rule that matches. It reads a name's words once, however many terms the rules have."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        terms = {term for rule in rules.values() for group in (*rule.groups, rule.unless) for term in group}
        self._own, self._scope, self._arguments = (_Vocabulary(terms, place) for place in ("", "in:", "arg:"))

    def first_match(self, name: KernelName) -> str | None:
        *functor_scope, functor = name.functor.split("::")
        found = self._own.find((name.stem, functor))
        found |= self._scope.find((*name.scope, *functor_scope))
        found |= self._arguments.find({name.function[len(name.stem) :], *_IDENTIFIER.findall(name.arguments)})
        for rule_id, rule in self._rules.items():
            if not found.isdisjoint(rule.groups[0]) and rule.matches(found, name.arguments):
                return rule_id
        return None


class _Vocabulary:
    """The terms that look at one part of a name."""

    def __init__(self, terms: Iterable[str], place: str) -> None:
        own = {term.removeprefix(place): term for term in terms if term.rpartition(":")[0] == place.rstrip(":")}
        self._whole = {text: term for text, term in own.items() if "*" not in text}
        self._beginnings = {text[:end] for text in self._whole for end in range(1, len(text) + 1)}
        self._open = {
            f" {text} ".replace(" *", "").replace("* ", ""): term for text, term in own.items() if "*" in text
        }
        self._find_cached = lru_cache(maxsize=1 << 14)(self._find_in)  # identifiers repeat far more than names

    def find(self, identifiers: Iterable[str]) -> set[str]:
        return set().union(*map(self._find_cached, identifiers))

    def _find_in(self, identifier: str) -> tuple[str, ...]:
        spaced = f" ^ {' '.join(_WORD.findall(identifier))} ".lower()
        found = [term for text, term in self._open.items() if text in spaced]
        runs: list[str] = []
        for word in spaced.split():
            runs = [run for start in (*runs, "") if (run := start + word) in self._beginnings]
            found += [self._whole[run] for run in runs if run in self._whole]
        return tuple(found)


def _terms(text: str) -> frozenset[str]:
    return frozenset(text.replace("_", "").split())
