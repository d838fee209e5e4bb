"""The files of a source tree, as text."""

import codecs
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tracelens_graph.base.errors import TraceError, describe_os_error

MAX_FILE_BYTES = 16 << 20
_SKIPPED_FOLDERS = frozenset({".git", ".hg", "__pycache__", "node_modules"})


def folders_of(sources: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None) -> list[Path]:
    """The option `sources`, checked."""
    folders = [Path(folder) for folder in ([sources] if isinstance(sources, str | os.PathLike) else sources or [])]
    for folder in folders:
        _require_folder(folder)
    return folders


def _require_folder(folder: Path) -> None:
    try:
        os.scandir(folder).close()
    except OSError as error:
        raise TraceError(f"{describe_os_error(error)}; sources must be folders") from None
    except ValueError as error:
        raise TraceError(f"{str(folder)!r}: {error}") from None


def walk(folders: Iterable[Path], suffixes: tuple[str, ...]) -> Iterator[str]:
    """Each file once, in a fixed order. Links are followed last, so that a file goes by its own path if it has one."""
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
    """The text with plain line ends; "" for what is unreadable, oversized or no regular file."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or not 0 < status.st_size <= MAX_FILE_BYTES:
            return ""
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES)
    except (OSError, ValueError):
        return ""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
