"""A registry made from the sources of the installed packages, which are read and not imported."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tracelens_graph.base.grouping import grouped
from tracelens_graph.record.injected.tracelens_recorder.registry import Target, is_location
from tracelens_graph.record.probing import Package, package_of

_NOT_SEARCHED = frozenset({"test", "tests", "op_tests", "benchmark", "benchmarks", "examples"})


class _Definition(NamedTuple):
    module: str
    attribute: str
    launches: bool  # its body has a `kernel[grid](...)`

    @property
    def location(self) -> str:
        return f"{self.module}:{self.attribute}"


def refreshed(known: Sequence[Target], packages: Mapping[str, Package]) -> tuple[list[Target], list[Target]]:
    """Return the targets that exist, with further launchers that are off by default; and the known ones now gone."""
    wanted = {location.partition(":")[2] for target in known for location in target.locations}
    definitions = [found for name, package in packages.items() for found in _definitions(name, package, wanted)]
    by_attribute = grouped(definitions, lambda found: (package_of(found.location), found.attribute))
    present, gone = [], []
    for target in known:
        if locations := _locate(target, by_attribute):
            present.append(target._replace(locations=locations))
        elif any(package_of(location) in packages for location in target.locations):
            gone.append(target)
    taken = {location for target in present for location in target.locations}
    further = dict.fromkeys(found.location for found in definitions if found.launches and found.location not in taken)
    return [*present, *(Target(name.replace(":", "."), (name,), default=False) for name in further)], gone


def _locate(target: Target, by_attribute: Mapping[tuple[str, str], list[_Definition]]) -> tuple[str, ...]:
    """Return a target's listed locations that exist, else the function of that name in the nearest module."""
    keys = [(package_of(location), location.partition(":")[2]) for location in target.locations]
    candidates = [found.location for key in keys for found in by_attribute.get(key, ())]
    if listed := tuple(location for location in target.locations if location in candidates):
        return listed

    def nearness(candidate: str) -> tuple[bool, int]:
        same_file = any(name.rpartition(".")[2] == candidate.rpartition(".")[2] for name in target.locations)
        return same_file, max(len(set(name.split(".")) & set(candidate.split("."))) for name in target.locations)

    return (max(candidates, key=nearness),) if candidates else ()


def _definitions(name: str, package: Package, wanted: set[str]) -> Iterator[_Definition]:
    names = "|".join(attribute.partition(".")[0] for attribute in wanted)
    defines = re.compile(rf" (?:{names})[(:]".encode())
    for folder in map(Path, package.folders):
        for path in sorted(folder.rglob("*.py")):
            parts = [part for part in path.relative_to(folder).with_suffix("").parts if part != "__init__"]
            module = ".".join([name, *parts])
            if _NOT_SEARCHED.isdisjoint(parts) and is_location(f"{module}:f"):
                yield from _defined_in(module, _statements(path, defines))


def _statements(path: Path, defines: re.Pattern[bytes]) -> list[ast.stmt]:
    """Return a file's statements; none, without parsing, if it has no Triton kernel and no wanted name."""
    try:
        source = path.read_bytes()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source).body if b"triton.jit" in source or defines.search(source) else []
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []


def _defined_in(module: str, statements: Sequence[ast.AST], prefix: str = "") -> Iterator[_Definition]:
    for node in statements:
        if isinstance(node, ast.FunctionDef):
            yield _Definition(module, prefix + node.name, not prefix and _launches(node))
        elif isinstance(node, ast.ClassDef):
            yield from _defined_in(module, node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.If | ast.Try):
            yield from _defined_in(module, [*node.body, *node.orelse], prefix)


def _launches(function: ast.FunctionDef) -> bool:
    indexed = (node.func for node in ast.walk(function) if isinstance(node, ast.Call))
    return any(isinstance(callee, ast.Subscript) and _is_grid(callee.slice) for callee in indexed)


def _is_grid(index: ast.expr) -> bool:
    """Return whether a subscript is a Triton launch's grid, and not a key as in `handlers[name](...)`."""
    return isinstance(index, ast.Tuple | ast.Lambda) or "grid" in ast.unparse(index).lower()
