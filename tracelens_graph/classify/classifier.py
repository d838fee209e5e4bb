"""The user's rules, then the built-in ones, applied once per name."""

from dataclasses import replace

from tracelens_graph.classify.facts import NameFacts, name_facts
from tracelens_graph.classify.mangling import MAX_NAME_LENGTH
from tracelens_graph.classify.user_rules import RuleSource, load_rules


class Classifier:
    def __init__(self, rules: RuleSource | None = None) -> None:
        self._user_rules = [] if rules is None else load_rules(rules)
        self._known: dict[str, NameFacts] = {}

    def classify(self, name: str) -> NameFacts:
        if name not in self._known:
            self._known[name] = self._with_user_rules(name, name_facts(name))
        return self._known[name]

    def _with_user_rules(self, name: str, facts: NameFacts) -> NameFacts:
        for rule in self._user_rules:
            if any(
                map(rule.matches, {name[:MAX_NAME_LENGTH], facts.demangled, facts.parts.function, facts.short_name})
            ):
                return replace(facts, category=rule.category, rule=f"user:{rule.text}", helper=rule.helper)
        return facts


def classify_kernel(name: str, *, rules: RuleSource | None = None) -> str:
    """The category of a GPU kernel, from its name alone; "other" when no rule knows it.

    `rules` are tried before the built-in ones: a dict such as `{"GEMM": ["my_gemm.*"]}`, or a TOML or JSON file.
    """
    return Classifier(rules).classify(name).category
