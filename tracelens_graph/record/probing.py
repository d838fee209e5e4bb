"""Asks the program's Python which packages it has and which targets resolve."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tracelens_graph.base.errors import TraceError
from tracelens_graph.record.injected.tracelens_recorder.settings import VARIABLES

INJECTED = Path(__file__).with_name("injected")
_TIMEOUT_S = 600  # AITER compiles code when it is first imported


class Package(NamedTuple):
    version: str | None
    folders: list[str]


def python_path(existing: str | None, first: str = str(INJECTED), separator: str = os.pathsep) -> str:
    return separator.join([first, existing]) if existing else first


@dataclass(frozen=True)
class Interpreter:
    python: str = sys.executable
    path: Sequence[str] = ()  # searched before its own

    def packages(self, names: Iterable[str]) -> dict[str, Package]:
        """Return the installed packages among these, without importing any."""
        answers = self._ask(packages=["sys", *names], locations=[])
        if answers.pop("sys", None) is None:
            raise TraceError(f"{self.python}: did not answer; it should be Python 3.10 or later")
        return {name: Package(**answer) for name, answer in answers.items() if answer}

    def problems(self, locations: Iterable[str]) -> dict[str, str]:
        """For each MODULE:ATTR, why it does not resolve, or "". A module that crashes costs only its own answers."""
        pending = list(dict.fromkeys(locations))
        installed = self.packages({package_of(location) for location in pending})
        problems = {
            name: f"{package_of(name)} is not installed" for name in pending if package_of(name) not in installed
        }
        while pending := [location for location in pending if location not in problems]:
            problems |= self._ask(packages=[], locations=pending)
            if fatal := next((name.partition(":")[0] for name in pending if name not in problems), None):
                lost = [location for location in pending if location.startswith(f"{fatal}:")]
                problems |= dict.fromkeys(lost, f"importing {fatal} crashed or hung")
        return problems

    def _ask(self, **request: list[str]) -> dict[str, Any]:
        environment = {name: value for name, value in os.environ.items() if name != VARIABLES["folder"]}
        environment["PYTHONPATH"] = python_path(environment.get("PYTHONPATH"))
        # A file, since a pipe stays open for as long as any process that a module has started.
        with tempfile.TemporaryFile() as answers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run(
                    [self.python, "-m", "tracelens_recorder.probe"],
                    input=json.dumps({**request, "path": list(self.path)}).encode(),
                    stdout=answers,
                    stderr=subprocess.DEVNULL,
                    env=environment,
                    timeout=_TIMEOUT_S,
                )
            answers.seek(0)
            return dict(json.loads(line) for line in answers if line.startswith(b'["') and line.endswith(b"]\n"))


def package_of(location: str) -> str:
    return location.partition(":")[0].partition(".")[0]
