"""Kernel rules that users add, from a dict or a file."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.user_files import check_version, fold_keys, read_mapping, validated
from tracelens_graph.classify.categories import CATEGORIES

RuleSource = Mapping[str, Any] | str | os.PathLike[str]

_VERSION = 1
_GLOB = re.compile(r"[\w:?]*\*[\w:?*]*")


class _Entry(Struct, forbid_unknown_fields=True):
    category: str
    pattern: Any = None
    patterns: Any = None
    helper: bool = False


class UserRule(NamedTuple):
    category: str
    text: str
    pattern: re.Pattern[str]
    helper: bool
    id: str  # as the kernels table shows it

    def matches(self, name: str) -> bool:
        # A name pasted from a report is full of brackets and stars that were never meant as a pattern.
        return self.text in name or self.pattern.search(name) is not None


class RuleReader:
    """Reads rules whose categories are built in or `added`. A category may be written in any letter case."""

    def __init__(self, added: Iterable[str] = ()) -> None:
        self._known: dict[str, str] = {}
        for category in (*CATEGORIES, *added):
            self._known.setdefault(_fold(category), category)

    def load(self, rules: RuleSource | None) -> list[UserRule]:
        """Return the rules of a dict or a file, in the order given."""
        if rules is None or isinstance(rules, Mapping):
            return list(self._read_table(rules or {}, "rules"))
        if not isinstance(rules, str | os.PathLike):
            raise TraceError(f"rules: expected a dict or the path of a file, found a {type(rules).__name__}")
        path = Path(rules).expanduser()
        return list(self._read_table(read_mapping(path), str(path)))

    def rules(
        self, label: object, patterns: object, source: str, *, helper: bool = False, origin: str = "user"
    ) -> Iterator[UserRule]:
        category = self.category(label, source, patterns)
        for pattern in patterns if isinstance(patterns, list | tuple | set | frozenset) else [patterns]:
            compiled = _compile(pattern, f"{source}: {label!r}")
            text = pattern if isinstance(pattern, str) else compiled.pattern
            yield UserRule(category, text, compiled, helper, f"{origin}:{text}")

    def category(self, label: object, source: str, other_side: object = None) -> str:
        """Return the category's own spelling. A rule's `other_side` may be the one that was meant as it."""
        if category := self._find(label):
            return category
        sides = (other_side, label) if isinstance(other_side, str) else (label,)
        close = [match for side in sides for match in get_close_matches(_fold(str(side)), self._known, 1, 0.75)]
        fault = f"neither {label!r} nor {other_side!r} is a category" if len(sides) > 1 else f"{label!r} is no category"
        hint = f" (did you mean {self._known[close[0]]!r}?)" if close else ""
        raise TraceError(f"{source}: {fault}{hint}; the categories are {', '.join(self._known.values())}")

    def _find(self, label: object) -> str | None:
        return self._known.get(_fold(label)) if isinstance(label, str) else None

    def _read_table(self, table: Mapping[Any, Any], source: str) -> Iterator[UserRule]:
        for key, value in table.items():
            folded = str(key).strip().lower()
            if folded == "version":
                check_version(value, _VERSION, source)
            elif folded in ("rules", "rule") and isinstance(value, Mapping):
                yield from self._read_table(value, source)
            elif folded in ("rules", "rule") and isinstance(value, list | tuple):
                for number, entry in enumerate(value, 1):
                    yield from self._read_entry(entry, f"{source}: rule {number}")
            elif self._is_pattern_first(key, value):
                yield from self.rules(value, key, source)
            else:
                yield from self.rules(key, value, source)

    def _is_pattern_first(self, key: object, value: object) -> bool:
        """Return whether the value is the category. In {"rope": "elementwise"}, only it is spelt exactly as one."""
        of_key, of_value = self._find(key), self._find(value)
        return bool(of_value) and (not of_key or (of_value == value and of_key != key))

    def _read_entry(self, entry: object, source: str) -> Iterator[UserRule]:
        rule: _Entry = validated(fold_keys(entry, source) if isinstance(entry, Mapping) else entry, _Entry, source)
        if (rule.pattern is None) == (rule.patterns is None):
            raise TraceError(f"{source}: expected either 'pattern' or 'patterns'")
        patterns = rule.patterns if rule.pattern is None else rule.pattern
        return self.rules(rule.category, patterns, source, helper=rule.helper)


def _compile(pattern: object, source: str) -> re.Pattern[str]:
    if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
        return pattern
    if not isinstance(pattern, str) or not pattern.strip():
        raise TraceError(f"{source} has {pattern!r}, expected a pattern or a list of patterns")
    expression = pattern.strip("*").replace("?", ".").replace("*", ".*") if _GLOB.fullmatch(pattern) else pattern
    try:
        return re.compile(expression, re.IGNORECASE)
    except (re.error, RecursionError, OverflowError) as error:
        raise TraceError(f"{source} has {pattern!r}, which is no regular expression: {error}") from None


def _fold(label: str) -> str:
    return re.sub(r"[\s_-]", "", label.lower())
