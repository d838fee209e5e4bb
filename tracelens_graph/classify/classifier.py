"""The user's rules, then the built-in ones, applied once per name."""

from collections.abc import Sequence

from msgspec.structs import replace

from tracelens_graph.classify.categories import CATEGORIES
from tracelens_graph.classify.facts import NameFacts, name_facts
from tracelens_graph.classify.mangling import MAX_NAME_LENGTH
from tracelens_graph.classify.user_rules import RuleReader, RuleSource, UserRule


class Classifier:
    def __init__(self, rules: RuleSource | None = None, read: Sequence[UserRule] = ()) -> None:
        """`read` are rules that were read already; they come after `rules`."""
        self._user_rules = [*RuleReader().load(rules), *read]
        self._known: dict[str, NameFacts] = {}

    def classify(self, name: str) -> NameFacts:
        if name not in self._known:
            self._known[name] = self._with_user_rules(name, name_facts(name))
        return self._known[name]

    def _with_user_rules(self, name: str, facts: NameFacts) -> NameFacts:
        spellings = {name[:MAX_NAME_LENGTH], facts.demangled, facts.parts.function, facts.short_name}
        matching = [rule for rule in self._user_rules if any(map(rule.matches, spellings))]
        if built_in := next((rule for rule in matching if rule.category in CATEGORIES), None):
            facts = replace(facts, category=built_in.category, rule=built_in.id, helper=built_in.helper)
        if matching and matching[0] is not built_in:
            facts = replace(facts, added_category=matching[0].category, rule=matching[0].id)
        return facts


def classify_kernel(name: str, *, rules: RuleSource | None = None) -> str:
    """The category of a GPU kernel, from its name alone; "other" when no rule knows it.

    `rules` are tried before the built-in ones: a dict such as `{"GEMM": ["my_gemm.*"]}`, or a TOML or JSON file.
    """
    return Classifier(rules).classify(name).category
