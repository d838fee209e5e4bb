"""`--disable-cuda-graph`: adds the server's own flags to a command, or to the text of a launch script."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from tracelens_graph.servers import SERVERS

Flags = Callable[[str], Sequence[str]]  # from a server's package

_LAUNCHES = {server.launch.package: server.launch for server in SERVERS if server.launch}
_GAP = r"(?:[ \t]|\\\r?\n)+"
_STARTS = {package: "|".join(launch.commands).replace(" ", _GAP) for package, launch in _LAUNCHES.items()}
_SERVER = re.compile(rf"(?<![\w.-])(?:{'|'.join(f'(?P<{name}>{start})' for name, start in _STARTS.items())})(?![\w.-])")
_SINGLE, _DOUBLE = r"'[^']*'", r'"(?:[^"\\$]|\\.|\$\((?:[^()]|\([^()]*\))*\)|\$)*"'
_PIECE = rf"{_SINGLE}|{_DOUBLE}|\\[^\r\n]|\$\((?:[^()]|\([^()]*\))*\)|\$\{{[^}}]*\}}|`[^`]*`"
# The arguments of one command: they end at a line's end, a comment, a redirection or an operator.
_ARGUMENTS = re.compile(rf"""(?:{_GAP}(?!#|\d*[<>])(?:{_PIECE}|[^\s;&|<>()'"\\`])+)*""", re.DOTALL)
_COMMENT_OR_QUOTE = re.compile(rf"(?<![^\s;])#[^\n]*|\\.|{_SINGLE}|{_DOUBLE}", re.DOTALL)
_PRINTS = re.compile(r"(?:^|[;&|(])\s*(?:echo|printf|pkill|pgrep|grep)\b[^;&|]*$")


def release_in(version: str | None) -> tuple[int, ...] | None:
    """The first three numbers of a version. None if it is unknown, as in a build from source, which has 0.0.0."""
    release = tuple(map(int, re.findall(r"\d+", version or "")[:3]))
    return release if any(release) else None


def flags_for(server: str, version: str | None) -> tuple[str, ...]:
    """Return the flags that turn graphs off. An unknown version counts as the newest, as in a `latest` image."""
    release = release_in(version)
    return next(flags for first, flags in _LAUNCHES[server].eager_flags.items() if release is None or release >= first)


def depends_on_version(server: str) -> bool:
    return len(_LAUNCHES[server].eager_flags) > 1


def server_of_image(image: str) -> str | None:
    """The server that is this container image's entry point."""
    return next((name for name, launch in _LAUNCHES.items() if any(part in image for part in launch.images)), None)


def server_in(command: Sequence[str]) -> str | None:
    """Return the server that the command starts. Words with spaces, such as a prompt, are not searched."""
    found = _SERVER.search(" ".join(word for word in command if len(word.split()) == 1))
    return found.lastgroup if found else None


def add_to_command(command: Sequence[str], flags: Sequence[str]) -> list[str]:
    return [*command, *(flag for flag in flags if flag not in command)]


def add_to_script(text: str, flags_of: Flags) -> str | None:
    """Return the script with the flags after the arguments of each command that starts a server; None if none does."""
    starts = list(_server_starts(text))
    for found in reversed(starts):
        closed = found.end() + text.startswith(("'", '"'), found.end())
        arguments = _ARGUMENTS.match(text, closed)
        assert arguments is not None  # it may be empty
        missing = [flag for flag in flags_of(str(found.lastgroup)) if flag not in arguments[0].split()]
        text = f"{text[: arguments.end()]}{' ' * bool(missing)}{shlex.join(missing)}{text[arguments.end() :]}"
    return text if starts else None


def _server_starts(text: str) -> Iterator[re.Match[str]]:
    comments = [found.span() for found in _COMMENT_OR_QUOTE.finditer(text) if found[0].startswith("#")]
    for found in _SERVER.finditer(text):
        line = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        if not _PRINTS.search(line) and not any(start <= found.start() < end for start, end in comments):
            yield found
