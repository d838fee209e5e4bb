"""The user's rules, then the built-in ones, applied once per name."""

from dataclasses import dataclass
from functools import cache

from tracelens_graph.classify.mangling import MAX_NAME_LENGTH, demangle
from tracelens_graph.classify.matching import Matcher
from tracelens_graph.classify.names import KernelName, parse_name
from tracelens_graph.classify.rules import RULES
from tracelens_graph.classify.user_rules import RuleSource, load_rules


@dataclass(frozen=True)
class Classification:
    category: str
    rule: str  # "" when none matched
    helper: bool  # serves a main kernel of its category, and does no FLOPs of its own
    short_name: str


class Classifier:
    def __init__(self, rules: RuleSource | None = None) -> None:
        self._user_rules = [] if rules is None else load_rules(rules)
        self._known: dict[str, Classification] = {}

    def classify(self, name: str) -> Classification:
        if name not in self._known:
            parsed = parse_name(name)
            self._known[name] = self._by_user_rules(name, parsed) or _by_built_in_rules(parsed)
        return self._known[name]

    def _by_user_rules(self, name: str, parsed: KernelName) -> Classification | None:
        if not self._user_rules:
            return None
        spellings = {text[:MAX_NAME_LENGTH] for text in (name, demangle(name), parsed.function, parsed.short)}
        for rule in self._user_rules:
            if any(map(rule.matches, spellings)):
                return Classification(rule.category, f"user:{rule.text}", rule.helper, parsed.short)
        return None


def classify_kernel(name: str, *, rules: RuleSource | None = None) -> str:
    """The category of a GPU kernel, from its name alone; "other" when no rule knows it.

    `rules` are tried before the built-in ones: a dict such as `{"GEMM": ["my_gemm.*"]}`, or a TOML or JSON file.
    """
    return Classifier(rules).classify(name).category


def _by_built_in_rules(parsed: KernelName) -> Classification:
    rule_id = _matcher().first_match(parsed)
    if rule_id is None:
        return Classification("other", "", False, parsed.short)
    return Classification(RULES[rule_id].category, rule_id, RULES[rule_id].helper, parsed.short)


@cache
def _matcher() -> Matcher:
    return Matcher(RULES)
