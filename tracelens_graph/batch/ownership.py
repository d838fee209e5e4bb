"""Writes a folder's files all at once, and lists them, so that the next run can remove those and no others."""

import json
import os
import shutil
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tracelens_graph.base.atomic import write_text

_VERSION = 1
_LIST = ".tracelens-graph-files.json"
_STAGING = ".tracelens-graph-partial-"


class _Listing(NamedTuple):
    files: dict[str, str]  # name: checksum
    subject: str


@contextmanager
def writing(folder: Path, *, subject: str = "", keep: Collection[Path] = ()) -> Iterator[Path]:
    """Yields a hidden folder, whose files replace the earlier run's once the block has ended without an error.

    subject: what the files show. Earlier files on the same subject are not stale, and stay.
    keep: this run's inputs, which an earlier run may have written.
    """
    is_new, staging = not folder.exists(), folder / f"{_STAGING}{os.urandom(4).hex()}"
    try:
        staging.mkdir(parents=True)
        yield staging
        written = {path.name: _checksum(path) for path in sorted(staging.iterdir())}
        earlier = _read_listing(folder)
        still_true = earlier.files if subject and subject == earlier.subject else {}
        listing = _Listing(still_true | written, subject)
        # Listed before they show, so that a kill leaves no file unlisted.
        write_text(folder / _LIST, json.dumps({"version": _VERSION, **listing._asdict()}))
        for name in written:
            (staging / name).replace(folder / name)
        _remove_stale(folder, earlier, listing, {os.path.realpath(path) for path in keep})
    except OSError as error:
        name = str(error.filename or folder).replace(f"{os.sep}{staging.name}", "")
        raise OSError(error.errno, error.strerror or str(error), name) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # succeeds only if nothing was written


def _remove_stale(folder: Path, earlier: _Listing, current: _Listing, kept: set[str]) -> None:
    """A file that has been edited since is the user's, and stays."""
    for name in earlier.files.keys() - current.files.keys():
        path = folder / name
        if path.is_file() and os.path.realpath(path) not in kept and _checksum(path) == earlier.files[name]:
            path.unlink()
    for staging in folder.glob(f"{_STAGING}*"):  # a killed run leaves its own behind
        shutil.rmtree(staging, ignore_errors=True)


def _read_listing(folder: Path) -> _Listing:
    """Only what lies directly in the folder and is no link, whatever the list says."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        listed = json.loads((folder / _LIST).read_bytes())
        if listed["version"] == _VERSION:
            inside = {path.name for path in folder.iterdir() if not path.is_symlink()}
            files = {name: checksum for name, checksum in dict(listed["files"]).items() if name in inside}
            return _Listing(files, listed["subject"])
    return _Listing({}, "")


def _checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return f"{file.tell()}:{crc:08x}"
