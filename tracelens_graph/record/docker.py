"""A `docker run` command, taken apart so that the recorder can be mounted into its container."""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tracelens_graph.base.errors import TraceError

RECORDER = "/opt/tracelens/injected"
OUTPUT = "/opt/tracelens/out"

_PROGRAMS = ("docker", "podman", "nerdctl")
# Every other option takes a value.
_SHORT_SWITCHES = "ditPq"
_SWITCHES = frozenset(
    {"--detach", "--disable-content-trust", "--help", "--init", "--interactive", "--no-healthcheck", "--privileged"}
    | {"--oom-kill-disable", "--publish-all", "--quiet", "--read-only", "--rm", "--sig-proxy", "--tty"}
    | {"--use-api-socket", "--replace", "--rmi", "--env-host", "--no-hosts", "--http-proxy", "--read-only-tmpfs"}
)


@dataclass(frozen=True)
class DockerRun:
    client: Sequence[str]  # up to `run`: perhaps `sudo`, the program and its own options
    words: Sequence[str]  # up to the image
    options: Sequence[tuple[str, str]]
    image: str
    command: Sequence[str]

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    @property
    def is_detached(self) -> bool:
        return any(value != "false" for value in self.values("-d", "--detach"))

    def given_python_path(self) -> str | None:
        """Return the PYTHONPATH that the command sets, if any. `-e` wins over a file; a bare name takes the host's."""
        lines = "\n".join(Path(file).read_text(errors="replace") for file in self.values("--env-file")).splitlines()
        for setting in reversed([*lines, *self.values("-e", "--env")]):
            name, has_value, value = setting.lstrip().partition("=")
            if name == "PYTHONPATH":
                return value if has_value else os.environ.get(name, "")
        return None

    def image_python_path(self) -> str | None:
        """Return the image's PYTHONPATH; None if it cannot be inspected, as before it is pulled."""
        question = [*self.client, "image", "inspect", "--format", "{{json .Config.Env}}", self.image]
        try:
            answer = subprocess.run(question, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60)
            settings = dict(setting.partition("=")[::2] for setting in json.loads(answer.stdout) or ())
        except (OSError, ValueError, TypeError, AttributeError, subprocess.SubprocessError):
            return None
        return str(settings.get("PYTHONPATH", ""))

    def on_host(self, name: str) -> Path | None:
        """Where a file of the container is outside it, if it is in a bind mount."""
        inside = PurePosixPath(*self.values("-w", "--workdir")[-1:], name)
        for source, target in sorted(self._mounts(), key=lambda mount: -len(mount[1])):
            if inside.is_relative_to(target):
                return Path(source, inside.relative_to(target))
        return None

    def _mounts(self) -> Iterator[tuple[str, str]]:
        for volume in self.values("-v", "--volume"):
            if found := re.match(r"([./][^:]*):([^:]+)", volume):
                yield found[1], found[2]
        for mount in self.values("--mount"):
            fields = dict(field.partition("=")[::2] for field in mount.split(","))
            source = fields.get("source") or fields.get("src")
            target = fields.get("target") or fields.get("destination") or fields.get("dst")
            if fields.get("type") == "bind" and source and target:
                yield source, target

    def recording(
        self, recorder: Path, folder: Path, variables: Mapping[str, str], command: Sequence[str]
    ) -> list[str]:
        """Return the command with the recorder's mounts and variables. They come last, so that they override others."""
        for path in (recorder, folder):
            if ":" in str(path):
                raise TraceError(f"{path}: a path with a colon cannot be mounted into a container")
        mounts = ["-v", f"{recorder}:{RECORDER}:ro", "-v", f"{folder}:{OUTPUT}"]
        settings = [word for name, value in variables.items() for word in ("-e", f"{name}={value}")]
        return [*self.words, *mounts, *settings, self.image, *command]


def parse(command: Sequence[str]) -> DockerRun | None:
    """Return the parts of a `docker run` command; None for any other command."""
    names = [os.path.basename(word) for word in command]
    program = next((position for position, name in enumerate(names) if name in _PROGRAMS), None)
    if program is None or (program and names[0] not in ("sudo", "env")):
        return None
    run = next((position for position in range(program, len(command)) if command[position] == "run"), None)
    if run is None or {"exec", "compose"} & set(command[program:run]):
        return None
    options, position = _options(command, run + 1)
    image = position + (command[position : position + 1] == ["--"])
    if image >= len(command):
        raise TraceError(f"{names[program]} run: the command names no image")
    client = command[: run - (command[run - 1] == "container")]
    return DockerRun(client, command[:position], options, command[image], command[image + 1 :])


def _options(command: Sequence[str], position: int) -> tuple[list[tuple[str, str]], int]:
    options = []
    while position < len(command) and re.match("-(?!-$).", word := command[position]):
        position += 1
        if word.startswith("--"):
            name, joined, value = word.partition("=")
            takes_next = not joined and name not in _SWITCHES
        else:  # -it, -dp 80:80, -eNAME=1
            rest = word[1:].lstrip(_SHORT_SWITCHES)
            options += [(f"-{letter}", "") for letter in word[1 : len(word) - len(rest)]]
            name, value, takes_next = f"-{rest[:1]}", rest[1:].removeprefix("="), len(rest) == 1
        if takes_next:
            value, position = "".join(command[position : position + 1]), position + 1
        options.append((name, value))
    return options, position
