"""Finds an op's rows in the table of known ops, and gives its arguments the roles that a row names."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

from tracelens_graph.workloads.flashinfer import FLASHINFER
from tracelens_graph.workloads.known_ops import ATEN, SERVING
from tracelens_graph.workloads.operands import Operands
from tracelens_graph.workloads.reading import Reader


class Schema(NamedTuple):
    """One row of the table. `known_ops` explains how `ops` and `roles` are written."""

    category: str  # Category.OTHER keeps the kernels' own category, and takes all kernels of the op
    reader: Reader
    ops: str
    roles: str = ""

    def bind(self, operands: Operands) -> Operands:
        roles: dict[str, Any] = {}
        position = 0
        for role, sign, value in _words(self.roles):
            if sign == "=":
                roles[role] = int(value) if value.isdecimal() else value
            elif sign == ":":
                roles[role] = operands.named(*value.lower().split("|"))
            else:
                position = (int(value) if sign else position) + 1
                roles[role] = operands.inputs[position - 1] if position <= len(operands.inputs) else None
        roles.pop("_", None)
        return operands.bound(roles)


@cache
def _words(roles: str) -> list[list[str]]:
    """Return each word as its role, its sign and what follows that."""
    return [re.split("([=:@]|$)", word, maxsplit=1) for word in roles.split()]


class Schemas:
    """The built-in rows, after any that a plugin adds."""

    def __init__(self, first: Iterable[Schema] = ()) -> None:
        rows = [(row, row.ops.split()) for row in first]
        for table, prefix in ((ATEN, "aten::"), (FLASHINFER, "flashinfer::"), (SERVING, "")):
            listed = [Schema(category, *entry) for category, entries in table.items() for entry in entries]
            rows += [(row, [prefix + name for name in row.ops.split()]) for row in listed]
        self._rows = [(row, set(names), [name for name in names if "*" in name]) for row, names in rows]
        self.of = cache(self._find)

    def categories(self, op_name: str) -> set[str]:
        return {schema.category for schema in self.of(op_name)}

    def _find(self, op_name: str) -> tuple[Schema, ...]:
        name = re.sub(r"_\d+$", "", op_name) if "profiler::" in op_name else op_name  # SGLang numbers its wrappers
        spellings = (name, name.rpartition("::")[2])
        return tuple(
            row
            for row, exact, patterns in self._rows
            if not exact.isdisjoint(spellings) or any(fnmatchcase(name, pattern) for pattern in patterns)
        )


BUILT_IN = Schemas()
