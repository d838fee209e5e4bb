"""Kernel rules that users add, from a dict or a file."""

import os
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.user_files import check_version, fold_keys, read_mapping, validated
from tracelens_graph.classify.categories import CATEGORIES

RuleSource = Mapping[str, Any] | str | os.PathLike[str]

_VERSION = 1
_BY_FOLDED_NAME = {category.lower().replace("_", ""): category for category in CATEGORIES}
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

    def matches(self, name: str) -> bool:
        # A name pasted from a report is full of brackets and stars that were never meant as a pattern.
        return self.text in name or self.pattern.search(name) is not None


def load_rules(rules: RuleSource) -> list[UserRule]:
    """The rules in the order given."""
    if isinstance(rules, Mapping):
        return list(_read_table(rules, "rules"))
    if not isinstance(rules, str | os.PathLike):
        raise TraceError(f"rules: expected a dict or the path of a file, found a {type(rules).__name__}")
    path = Path(rules).expanduser()
    return list(_read_table(read_mapping(path), str(path)))


def _read_table(table: Mapping[Any, Any], source: str) -> Iterator[UserRule]:
    for key, value in table.items():
        folded = str(key).strip().lower()
        if folded == "version":
            check_version(value, _VERSION, source)
        elif folded in ("rules", "rule") and isinstance(value, Mapping):
            yield from _read_table(value, source)
        elif folded in ("rules", "rule") and isinstance(value, list | tuple):
            for number, entry in enumerate(value, 1):
                yield from _read_entry(entry, f"{source}: rule {number}")
        elif _is_pattern_first(key, value):
            yield from _rules(value, key, source)
        else:
            yield from _rules(key, value, source)


def _is_pattern_first(key: object, value: object) -> bool:
    """Where both sides name a category, as in {"rope": "elementwise"}, the exact spelling tells which is meant."""
    if not _category(value):
        return False
    return not _category(key) or (value in CATEGORIES and key not in CATEGORIES)


def _read_entry(entry: object, source: str) -> Iterator[UserRule]:
    rule: _Entry = validated(fold_keys(entry, source) if isinstance(entry, Mapping) else entry, _Entry, source)
    if (rule.pattern is None) == (rule.patterns is None):
        raise TraceError(f"{source}: expected either 'pattern' or 'patterns'")
    return _rules(rule.category, rule.patterns if rule.pattern is None else rule.pattern, source, rule.helper)


def _rules(label: object, patterns: object, source: str, helper: bool = False) -> Iterator[UserRule]:
    category = _category(label)
    if not category:
        raise TraceError(f"{source}: {_describe_unknown(label, patterns)}")
    for pattern in patterns if isinstance(patterns, list | tuple | set | frozenset) else [patterns]:
        compiled = _compile(pattern, f"{source}: {label!r}")
        yield UserRule(category, pattern if isinstance(pattern, str) else compiled.pattern, compiled, helper)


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


def _category(label: object) -> str | None:
    return _BY_FOLDED_NAME.get(_fold(label)) if isinstance(label, str) else None


def _fold(label: str) -> str:
    return re.sub(r"[\s_-]", "", label.lower())


def _describe_unknown(key: object, value: object) -> str:
    sides = (value, key) if isinstance(value, str) else (key,)
    close = [match for side in sides for match in get_close_matches(_fold(str(side)), _BY_FOLDED_NAME, 1, 0.75)]
    fault = f"neither {key!r} nor {value!r} is a category" if len(sides) > 1 else f"{key!r} is no category"
    hint = f" (did you mean {_BY_FOLDED_NAME[close[0]]!r}?)" if close else ""
    return f"{fault}{hint}; the categories are {', '.join(CATEGORIES)}"
