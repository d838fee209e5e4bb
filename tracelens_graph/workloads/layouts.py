"""Looks an op up in the table of known layouts, and gives its arguments their roles."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Any

from tracelens_graph.workloads.known_ops import ATEN, SERVING
from tracelens_graph.workloads.operands import Operands
from tracelens_graph.workloads.reading import Reader


@dataclass(frozen=True)
class Layout:
    category: str
    reader: Reader
    roles: str

    def bind(self, operands: Operands) -> Operands:
        roles: dict[str, Any] = {}
        position = 0
        for word in self.roles.split():
            role, equals, constant = word.partition("=")
            if equals:
                roles[role] = int(constant) if constant.isdecimal() else constant
                continue
            role, _, jump = word.partition("@")
            position = int(jump) if jump else position
            if role != "_":
                roles[role] = operands.inputs[position] if position < len(operands.inputs) else None
            position += 1
        return operands.bound(roles)


@lru_cache(maxsize=4096)
def layouts_of(op_name: str) -> tuple[Layout, ...]:
    """In the table's order."""
    # Wrappers that register ops at run time number them.
    name = re.sub(r"_\d+$", "", op_name) if "profiler::" in op_name else op_name
    spellings = (name, name.rpartition("::")[2])
    return tuple(
        layout
        for exact, patterns, layout in _rows()
        if not exact.isdisjoint(spellings) or any(fnmatchcase(name, pattern) for pattern in patterns)
    )


@cache
def _rows() -> list[tuple[frozenset[str], list[str], Layout]]:
    rows = []
    for table, prefix in ((ATEN, "aten::"), (SERVING, "")):
        for category, entries in table.items():
            for reader, text, roles in entries:
                names = [prefix + name for name in text.split()]
                rows.append((frozenset(names), [n for n in names if "*" in n], Layout(category, reader, roles)))
    return rows
