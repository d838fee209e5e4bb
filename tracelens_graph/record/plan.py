"""From the user's options to the command, the variables and the files of a run. Nothing is written here."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from tracelens_graph.base.errors import TraceError
from tracelens_graph.record import catalog, docker, eager_flags, folder
from tracelens_graph.record.injected.tracelens_recorder import registry
from tracelens_graph.record.injected.tracelens_recorder.settings import VARIABLES, Settings, to_environment
from tracelens_graph.record.probing import INJECTED, Interpreter, python_path

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_OWN_PATH = re.compile(r"\$\{BASH_SOURCE(?:\[0\])?(?=[}%#:])|\$BASH_SOURCE\b")
_MAX_SCRIPT_BYTES = 1 << 20


@dataclass
class Plan:
    folder: Path
    command: list[str]
    targets: list[registry.Target]
    container: docker.DockerRun | None
    variables: dict[str, str] = field(default_factory=dict)  # for a container they are in the command
    files: dict[str, bytes] = field(default_factory=dict)  # by their names in the folder
    notes: list[str] = field(default_factory=list)

    def add_file(self, name: str, content: bytes) -> str:
        """Add a file to write before the run, and return its path as the program sees it."""
        self.files[f"{folder.LAUNCH}/{name}"] = content
        return f"{self.folder_inside}/{folder.LAUNCH}/{name}"

    @property
    def folder_inside(self) -> str:
        return docker.OUTPUT if self.container else str(self.folder)

    def document(self) -> dict[str, Any]:
        return {
            "folder": str(self.folder),
            "command": self.command,
            "environment": self.variables,
            "files": {str(self.folder / name): text.decode(errors="replace") for name, text in self.files.items()},
            "targets": [target.id for target in self.targets],
            "notes": self.notes,
        }


def make_plan(
    command: Sequence[str], settings: Settings, *, eager: bool, server_version: str | None, dry_run: bool
) -> Plan:
    output = Path(settings.folder).absolute()
    saved = [path for path in [output / folder.SAVED_TARGETS] if path.is_file()]
    own = {name: target for path in settings.registries for name, target in catalog.read_targets(Path(path)).items()}
    earlier = (target for path in saved for target in catalog.read_targets(path).values())
    names = [*settings.targets, *(location for target in earlier for location in target.locations)]
    container = docker.parse(command)
    targets = catalog.choose(catalog.load([]) | own, names)
    plan = Plan(output, list(container.command if container else command), targets, container)
    plan.notes += [f"the targets saved in {path} are recorded too" for path in saved]
    # Rewritten, since the program reads only plain JSON and may be in a container.
    copies = [plan.add_file("registry.json", json.dumps(registry.to_document(own.values())).encode())] if own else []
    settings = settings._replace(folder=plan.folder_inside, targets=tuple(names), registries=tuple(copies))
    if eager:
        _EagerLaunch(plan, server_version).apply()
    if container is None:
        # The options have been merged with these already, so an inherited one must not come back.
        cleared = {name: "" for field, name in VARIABLES.items() if name in os.environ and field != "debug"}
        path = python_path(os.environ.get("PYTHONPATH"))
        plan.variables = {"PYTHONPATH": path, **cleared, **to_environment(settings)}
    else:
        path = python_path(_container_python_path(plan, container, dry_run), docker.RECORDER, ":")
        debug = {name: os.environ[name] for name in [VARIABLES["debug"]] if name in os.environ}
        variables = {"PYTHONPATH": path, **to_environment(settings), **debug}
        plan.command = container.recording(INJECTED, output, variables, plan.command)
    return plan


def _container_python_path(plan: Plan, container: docker.DockerRun, dry_run: bool) -> str | None:
    path = container.given_python_path()
    if path is None and dry_run:
        plan.notes.append("a real run asks the image for its PYTHONPATH, and keeps it after the recorder's")
    elif path is None and (path := container.image_python_path()) is None:
        plan.notes.append(
            f"{container.image} could not be inspected; if it sets PYTHONPATH, pull it or give it with -e"
        )
    return path


class _EagerLaunch:
    """Changes a plan so that its server captures no graphs."""

    def __init__(self, plan: Plan, server_version: str | None) -> None:
        self._plan = plan
        self._version = server_version
        self._flags_of = cache(self._find_flags)  # so that each note is added once

    def apply(self) -> None:
        plan = self._plan
        entrypoint = plan.container.values("--entrypoint")[-1:] if plan.container else []
        if server := eager_flags.server_in([*entrypoint, *plan.command]):
            plan.command = eager_flags.add_to_command(plan.command, self._flags_of(server))
        elif not any(self._edit_word(position, entrypoint) for position in range(len(plan.command))):
            server = eager_flags.server_of_image(plan.container.image) if plan.container and not entrypoint else None
            if server is None:
                raise TraceError(
                    "--disable-cuda-graph: found no vLLM or SGLang server in the command or in a shell script that it "
                    "names; leave the option out and turn graphs off in the program itself"
                )
            plan.command = eager_flags.add_to_command(plan.command, self._flags_of(server))

    def _edit_word(self, position: int, entrypoint: Sequence[str]) -> bool:
        """Add the flags to this word, if it is a shell's `-c` text or names a script. Return whether it did."""
        command = self._plan.command
        word, before = command[position], [*entrypoint, *command[:position]]
        shell = next((name for name in reversed(before) if os.path.basename(name) in _SHELLS), None)
        if shell and re.fullmatch(r"-\w*c", before[-1]):
            edited = eager_flags.add_to_script(word, self._flags_of)
            command[position] = edited or word
            return bool(edited)
        text = self._read_script(word, is_program=not before)
        shebang = re.match(r"#![ \t]*(\S+)[ \t]*(.*)", text)
        runner = [part.strip() for part in shebang.groups() if part.strip()] if shebang else []
        if not (shell or any(os.path.basename(part) in _SHELLS for part in " ".join(runner).split())):
            return False
        if edited := eager_flags.add_to_script(text, self._flags_of):
            command[position : position + 1] = [*([] if shell else runner), *self._run_copy(word, edited)]
        return bool(edited)

    def _run_copy(self, original: str, text: str) -> list[str]:
        """Return the words that run an edited copy of a script. One that reads $0 is sourced under its old name."""
        text = _OWN_PATH.sub(lambda found: "${0" if "{" in found[0] else "$0", text)
        copy = self._plan.add_file(f"eager_{os.path.basename(original)}", text.encode("utf-8", "surrogateescape"))
        self._plan.notes.append(f"{original} is run from a copy, {copy}")
        return ["-c", f". {shlex.quote(copy)}", original] if re.search(r"\$\{?0", text) else [copy]

    def _read_script(self, name: str, *, is_program: bool) -> str:
        container = self._plan.container
        path = container.on_host(name) if container else Path(shutil.which(name) or name if is_program else name)
        if path is None or not os.path.isfile(path) or path.stat().st_size > _MAX_SCRIPT_BYTES:
            return ""
        return path.read_bytes().decode("utf-8", "surrogateescape")

    def _find_flags(self, server: str) -> Sequence[str]:
        version = self._version
        if version is None and eager_flags.depends_on_version(server):
            version = self._find_version(server)
            is_known = eager_flags.release_in(version) is not None
            basis = f"are those of release {version}" if is_known else "assume the newest release"
            self._plan.notes.append(f"the flags for {server} {basis}; --server-version names another")
        return eager_flags.flags_for(server, version)

    def _find_version(self, server: str) -> str | None:
        if container := self._plan.container:
            tag = re.search(rf"{server}[^:/]*:v?(\d+\.\d+[\d.]*\d|\d+\.\d+)", container.image)
            return tag[1] if tag else None
        names = [word for word in self._plan.command if re.fullmatch(r"python[\d.]*", os.path.basename(word))]
        beside = os.path.dirname(shutil.which(self._plan.command[0]) or "") if server in self._plan.command[0] else None
        python = next(filter(None, (shutil.which(name, path=beside) for name in [*names, "python3"])), None)
        try:
            package = Interpreter(python).packages([server]).get(server) if python else None
        except TraceError:
            return None
        return package.version if package else None
