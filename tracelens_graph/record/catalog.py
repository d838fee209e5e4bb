"""The registry of targets, with the user's files on top, and what of it resolves in a Python."""

import json
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from tracelens_graph.base import user_files
from tracelens_graph.base.atomic import write_text
from tracelens_graph.base.errors import TraceError
from tracelens_graph.record.injected.tracelens_recorder import registry
from tracelens_graph.record.injected.tracelens_recorder.registry import Target
from tracelens_graph.record.probing import Interpreter


class Resolution(NamedTuple):
    target: Target
    location: str | None  # the first that resolves
    problem: str


def read_targets(path: Path) -> dict[str, Target]:
    document = user_files.read_mapping(path)
    user_files.check_version(document.pop("version", None), registry.VERSION, path)
    try:
        return registry.parse(document)
    except ValueError as error:
        raise TraceError(f"{path}: {error}") from None


def write_targets(path: Path, targets: Iterable[Target], **header: Any) -> None:
    write_text(path, json.dumps(registry.to_document(targets, **header), indent=1) + "\n")


def load(paths: Iterable[Path]) -> dict[str, Target]:
    """Return the built-in targets and those of the files. A later entry replaces an earlier one of the same id."""
    return {name: target for path in (Path(registry.BUILT_IN), *paths) for name, target in read_targets(path).items()}


def choose(known: Mapping[str, Target], names: Sequence[str]) -> list[Target]:
    targets, unknown = registry.choose(known, names)
    if unknown:
        guess = get_close_matches(unknown[0], known, n=1)
        hint = f"did you mean {guess[0]}?" if guess else "`tracelens-graph targets` lists the ids"
        raise TraceError(f"--target {unknown[0]!r} is neither MODULE:ATTR nor an id of the registry; {hint}")
    return targets


def resolve(targets: Sequence[Target], interpreter: Interpreter) -> list[Resolution]:
    problems = interpreter.problems(location for target in targets for location in target.locations)
    resolutions = []
    for target in targets:
        found = next((location for location in target.locations if not problems[location]), None)
        # That a release lacks the module of another release is the least telling reason.
        problem = min((problems[name] for name in target.locations), key=lambda text: text.startswith("there is no"))
        resolutions.append(Resolution(target, found, "" if found else problem))
    return resolutions
