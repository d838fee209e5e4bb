"""The files of a source tree, as text."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tracelens_graph.base.errors import TraceError, describe_os_error
from tracelens_graph.base.user_files import decode_text

MAX_FILE_BYTES = 16 << 20
_SKIPPED_FOLDERS = frozenset({".git", ".hg", "__pycache__", "node_modules"})


def folders_of(sources: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None) -> list[Path]:
    """Return the folders that the option `sources` names. Raises TraceError for one that cannot be read."""
    folders = [Path(folder) for folder in ([sources] if isinstance(sources, str | os.PathLike) else sources or [])]
    for folder in folders:
        try:
            os.scandir(folder).close()
        except OSError as error:
            raise TraceError(f"{describe_os_error(error)}; sources must be folders") from None
        except ValueError as error:
            raise TraceError(f"{str(folder)!r}: {error}") from None
    return folders


def walk(folders: Iterable[Path], suffixes: tuple[str, ...]) -> Iterator[str]:
    """Yield each file once, in a fixed order. Links come last, so that a file is known by its real path."""
    seen: set[tuple[int, int] | str] = set()
    plain, links = [str(folder) for folder in folders][::-1], list[str]()
    while plain or links:
        path = (plain or links).pop()
        with suppress(OSError):  # a dangling link or a closed folder hides only itself
            status = os.stat(path)
            identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            if identity in seen or not (is_folder or path.endswith(suffixes)):
                continue
            seen.add(identity)
            if not is_folder:
                yield path
                continue
            for entry in sorted(os.scandir(path), key=lambda entry: entry.name, reverse=True):
                if entry.name not in _SKIPPED_FOLDERS and (entry.name.endswith(suffixes) or os.path.isdir(entry)):
                    (links if entry.is_symlink() else plain).append(entry.path)


def read_text(path: str) -> str:
    """Return the file's text; "" if it is unreadable, too large or no regular file."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path) and 0 < os.path.getsize(path) <= MAX_FILE_BYTES:
            return decode_text(Path(path).read_bytes())
    return ""
