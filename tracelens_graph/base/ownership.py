"""Writes a folder's files all at once, and lists them, so that the next run can remove those and no others."""

import os
import shutil
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from tracelens_graph.base.atomic import replacing

_LIST = ".tracelens-graph-files.json"
_STAGING = ".tracelens-graph-partial-"


class _Listing(msgspec.Struct):
    version: Literal[1]
    files: dict[str, str]  # name: checksum
    subject: str


@contextmanager
def writing(
    folder: Path,
    *,
    subject: str = "",
    supersedes: tuple[str, ...] = (),
    sweep: bool = True,
    keep: Collection[Path] = (),
) -> Iterator[Path]:
    """Yield a hidden folder. If the block ends without an error, its files move into `folder`, and stale ones go.

    subject: A fingerprint of what the files show.
    supersedes: Earlier files whose names end like this are stale.
    sweep: Whether all earlier files are stale, unless they have the same subject.
    keep: This run's inputs, which stay even if an earlier run wrote them.
    """
    is_new, staging = not folder.exists(), folder / f"{_STAGING}{os.urandom(4).hex()}"
    try:
        staging.mkdir(parents=True)
        yield staging
        written = {path.name: _checksum(path) for path in sorted(staging.iterdir())}
        earlier = _read_listing(folder)
        lasting = {} if sweep and not (subject and subject == earlier.subject) else earlier.files
        listing = _Listing(
            1, {name: lasting[name] for name in lasting if not name.endswith(supersedes)} | written, subject
        )
        with replacing(folder / _LIST) as file:  # first, so that a kill leaves no file unlisted
            file.write(msgspec.json.encode(listing))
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
    """Remove the earlier files that are no longer listed. One that was edited since is the user's, and stays."""
    for name in earlier.files.keys() - current.files.keys():
        path = folder / name
        if path.is_file() and os.path.realpath(path) not in kept and _checksum(path) == earlier.files[name]:
            path.unlink()
    for staging in folder.glob(f"{_STAGING}*"):  # a killed run leaves its own behind
        shutil.rmtree(staging, ignore_errors=True)


def _read_listing(folder: Path) -> _Listing:
    """Return the earlier run's list, without links and without any name that is not directly in the folder."""
    try:
        listing = msgspec.json.decode((folder / _LIST).read_bytes(), type=_Listing)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return _Listing(1, {}, "")
    inside = {path.name for path in folder.iterdir() if not path.is_symlink()}
    return _Listing(1, {name: listing.files[name] for name in listing.files if name in inside}, listing.subject)


def _checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return f"{file.tell()}:{crc:08x}"
