"""Targets: the launchers that the recorder turns into ops, each with the places where releases have kept it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

VERSION = 1
BUILT_IN = os.path.join(os.path.dirname(__file__), "registry.json")
KINDS = ("function", "decorator")


class Target(NamedTuple):
    id: str
    locations: tuple[str, ...]  # MODULE:ATTR, the newest first
    kind: str = "function"  # a decorator's launchers are the functions that it is applied to
    default: bool = True
    asked: bool = False  # the user named it, so a miss is worth a message
    op: str | None = None  # the name of its op, if not its own
    settings: tuple[str, ...] = ()  # what its op also shows: text arguments, and attributes of `self`


def is_location(text: object) -> bool:
    if not isinstance(text, str):
        return False
    module, _, attribute = text.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), *attribute.split(".")))


def parse(document: Mapping[str, Any]) -> dict[str, Target]:
    if document.get("version", VERSION) != VERSION:
        raise ValueError(f"'version' is {document['version']!r}, and this release reads version {VERSION}")
    entries = document.get("targets")
    if not isinstance(entries, dict):
        raise ValueError("expected 'targets', a table from ids to entries")
    return {name: _parse_entry(name, entry) for name, entry in entries.items()}


def _parse_entry(name: str, entry: Any) -> Target:
    locations = entry.get("locations") if isinstance(entry, dict) else None
    if not (isinstance(locations, list) and locations and all(map(is_location, locations))):
        raise ValueError(f"target {name!r}: expected 'locations', a list of MODULE:ATTR")
    kind = entry.get("kind", KINDS[0])
    if kind not in KINDS:
        raise ValueError(f"target {name!r}: 'kind' is {kind!r}, not one of {', '.join(KINDS)}")
    op, settings = entry.get("op"), entry.get("settings", [])
    if not (op is None or (isinstance(op, str) and op)):
        raise ValueError(f"target {name!r}: 'op' is {op!r}, not a name")
    if not (isinstance(settings, list) and all(isinstance(each, str) and each.isidentifier() for each in settings)):
        raise ValueError(f"target {name!r}: expected 'settings', a list of argument and attribute names")
    return Target(name, tuple(locations), kind, bool(entry.get("default", True)), op=op, settings=tuple(settings))


def to_document(targets: Iterable[Target], **header: Any) -> dict[str, Any]:
    return {"version": VERSION, **header, "targets": {target.id: _to_entry(target) for target in targets}}


def _to_entry(target: Target) -> dict[str, Any]:
    entry = {"locations": list(target.locations), "kind": target.kind, "default": target.default}
    return entry | {key: value for key, value in (("op", target.op), ("settings", list(target.settings))) if value}


def read(path: str) -> dict[str, Target]:
    with open(path, "rb") as file:
        return parse(json.load(file))


def choose(registry: Mapping[str, Target], names: Iterable[str]) -> tuple[list[Target], list[str]]:
    """The targets to record, and the names that mean nothing. Ids replace the defaults; a MODULE:ATTR is added."""
    listed: dict[str, Target] = {}
    added: dict[str, Target] = {}
    unknown = []
    for name in names:
        if is_location(name):
            added[name] = Target(name, (name,), asked=True)
        elif matches := [target for target in registry.values() if fnmatchcase(target.id, name)]:
            listed.update({target.id: target._replace(asked=True) for target in matches})
        else:
            unknown.append(name)
    chosen = listed or {name: target for name, target in registry.items() if target.default}
    return list({**chosen, **added}.values()), unknown
