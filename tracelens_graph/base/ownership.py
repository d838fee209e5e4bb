"""Writes a folder's files all at once, and lists them, so that the next run replaces or removes those and no others."""

import os
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal

import msgspec

from tracelens_graph.base.atomic import replacing
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import first_few
from tracelens_graph.base.unlisted import is_unlisted_output

_LIST = ".tracelens-graph-files.json"
_STAGING = ".tracelens-graph-partial-"


class _Listing(msgspec.Struct, omit_defaults=True):
    version: Literal[1]
    files: dict[str, str]  # a path below the folder: its checksum
    subject: str
    outgoing: dict[str, str] = {}  # the earlier run's files, while they are being replaced


def check_writable(folder: Path, names: Iterable[str] = ()) -> None:
    """Raise an error now if these files could not be written into `folder` later. Nothing is changed."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from error
    _refuse_users_files(folder, names, _read_listing(folder))


@contextmanager
def writing(
    folder: Path,
    *,
    subject: str = "",
    supersedes: tuple[str, ...] = (),
    subfolders: tuple[str, ...] = (),
    sweep: bool = True,
    keep: Collection[Path] = (),
) -> Iterator[Path]:
    """Yield a hidden folder. If the block ends without an error, its files move into `folder`, and stale ones go.

    Raises TraceError, before any file moves, if one would replace a file of the user's.

    subject: A fingerprint of what the files show.
    supersedes: Earlier files whose names end like this are stale.
    subfolders: Earlier files in these are stale. Each name ends with a slash.
    sweep: Whether all earlier files are stale, unless they have the same subject.
    keep: This run's inputs, which stay even if an earlier run wrote them.
    """
    is_new, staging = not folder.exists(), folder / f"{_STAGING}{os.urandom(4).hex()}"
    try:
        staging.mkdir(parents=True)
        yield staging
        staged = sorted(path for path in staging.rglob("*") if path.is_file())
        written = {path.relative_to(staging).as_posix(): _checksum(path) for path in staged}
        earlier = _read_listing(folder)
        _refuse_users_files(folder, written, earlier)
        swept = sweep and not (subject and subject == earlier.subject)
        lasting = {
            name: value
            for name, value in earlier.files.items()
            if not (swept or name.endswith(supersedes) or name.startswith(subfolders))
        }
        superseded = {path.name for path in folder.iterdir() if path.name.endswith(supersedes)}
        inputs = {os.path.realpath(path) for path in keep}
        gone = (earlier.files.keys() | earlier.outgoing.keys() | superseded) - lasting.keys() - written.keys()
        stale = [n for n in gone if _is_ours(folder, n, earlier) and os.path.realpath(folder / n) not in inputs]
        # Old and new files are both listed while they move, so that a kill leaves none that looks like the user's.
        _write_listing(folder, _Listing(1, lasting | written, subject, earlier.files | earlier.outgoing))
        for name in written:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)
        _remove(folder, stale)
        _write_listing(folder, _Listing(1, lasting | written, subject))
    except OSError as error:
        name = str(error.filename or folder).replace(f"{os.sep}{staging.name}", "")
        raise OSError(error.errno, error.strerror or str(error), name) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # succeeds only if nothing was written


def _refuse_users_files(folder: Path, names: Iterable[str], listing: _Listing) -> None:
    in_the_way: dict[str, None] = {}
    for name in names:
        for above in (folder / parent for parent in Path(name).parents[:-1]):
            if above.is_symlink() or above.is_file():
                in_the_way[str(above)] = None
        if os.path.lexists(folder / name) and not _is_ours(folder, name, listing):
            in_the_way[str(folder / name)] = None
    if in_the_way:
        raise TraceError(
            f"{first_few(list(in_the_way), 3, ', ')}: not written by tracelens-graph, or edited since, so nothing is "
            "replaced. Move that away, or write to another folder."
        )


def _is_ours(folder: Path, name: str, listing: _Listing) -> bool:
    """Return whether an earlier run wrote this file, and nobody edited it. A link, or a path that leads out, is not."""
    path = folder / name
    if not os.path.isfile(path) or not path.is_relative_to(folder) or path.resolve() != folder.resolve() / name:
        return False
    checksums = {files[name] for files in (listing.files, listing.outgoing) if name in files}
    return _checksum(path) in checksums if checksums else is_unlisted_output(path)


def _remove(folder: Path, names: Iterable[str]) -> None:
    """Remove these files, the folders that this empties, and the hidden folders of killed runs."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
    for staging in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(staging, ignore_errors=True)


def _read_listing(folder: Path) -> _Listing:
    """Return the earlier run's list, without the files that are gone since."""
    try:
        listing = msgspec.json.decode((folder / _LIST).read_bytes(), type=_Listing)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return _Listing(1, {}, "")
    listing.files = {name: value for name, value in listing.files.items() if os.path.isfile(folder / name)}
    return listing


def _write_listing(folder: Path, listing: _Listing) -> None:
    with replacing(folder / _LIST) as file:
        file.write(msgspec.json.encode(listing))


def _checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return f"{file.tell()}:{crc:08x}"
