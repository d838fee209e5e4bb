"""Which files in a folder are an earlier batch's, so that the next run can remove those and no others."""

import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tracelens_graph.base.atomic import write_text

_VERSION = 1
_LIST = ".tracelens-graph-files.json"
_STAGING = ".tracelens-graph-partial-"


def record(folder: Path, *, files: Mapping[str, str] | None = None, folders: Iterable[str] = ()) -> None:
    write_text(folder / _LIST, json.dumps({"version": _VERSION, "files": files or {}, "folders": sorted(folders)}))


@contextmanager
def writing(folder: Path, *, folders: Iterable[str] = ()) -> Iterator[Path]:
    """Yields a hidden folder to write into. Its files are listed before they show, so a kill leaves none unlisted."""
    staging = folder / f"{_STAGING}{os.urandom(4).hex()}"
    staging.mkdir(parents=True)
    try:
        yield staging
        written = sorted(staging.iterdir())
        record(folder, files={path.name: _checksum(path) for path in written}, folders=folders)
        for path in written:
            path.replace(folder / path.name)
    except OSError as error:
        name = str(error.filename or folder).replace(f"{os.sep}{staging.name}", "")
        raise OSError(error.errno, error.strerror or str(error), name) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):
            folder.rmdir()  # succeeds only if nothing was written


def clear(folder: Path, *, keep: Iterable[Path] = ()) -> None:
    """A file that has been edited since is the user's, and stays."""
    kept = {os.path.realpath(path) for path in keep}
    for report in _read_list(folder)[1]:
        if report.is_dir() and not report.is_symlink():
            _clear_files(report, kept)
            with suppress(OSError):
                report.rmdir()
    _clear_files(folder, kept)


def _clear_files(folder: Path, kept: set[str]) -> None:
    for path, checksum in _read_list(folder)[0].items():
        is_plain = path.is_file() and not path.is_symlink()
        if is_plain and os.path.realpath(path) not in kept and _checksum(path) == checksum:
            path.unlink()
    for staging in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(staging, ignore_errors=True)
    with suppress(FileNotFoundError, NotADirectoryError):
        (folder / _LIST).unlink()


def _read_list(folder: Path) -> tuple[dict[Path, str], list[Path]]:
    """Only what lies directly in the folder, whatever the list says."""
    try:
        listed = json.loads((folder / _LIST).read_bytes())
        files, folders = dict(listed["files"]), set(listed["folders"])
        inside = sorted(folder.iterdir()) if listed["version"] == _VERSION else []
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return {}, []
    return {p: files[p.name] for p in inside if p.name in files}, [p for p in inside if p.name in folders]


def _checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return f"{file.tell()}:{crc:08x}"
