"""Compresses a profile's file in place. Until then it holds plain JSON, which the reader opens under the same name."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

from . import log

_WORTH_A_THREAD = 1 << 18  # bytes
_BLOCK = 1 << 22  # large, since a thread has to wait for the interpreter's lock after each block


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """A hidden path to write to, which replaces `path` if no error occurs."""
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".{name}.draft")  # Kineto would compress a name that ends in .gz
    try:
        yield draft
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)


@log.guarded("compressing a profile")
def pack(path: str) -> None:
    import gzip
    import shutil

    with log.timed("pack"), replacing(path) as draft, open(path, "rb") as source, gzip.open(draft, "wb", 6) as target:
        shutil.copyfileobj(source, target, _BLOCK)


def pack_soon(path: str) -> None:
    """Packs a large file on another thread, for which Python waits before it exits."""
    if os.path.getsize(path) >= _WORTH_A_THREAD:
        with contextlib.suppress(RuntimeError):  # no thread starts while Python exits
            threading.Thread(target=pack, args=(path,), name="tracelens-pack", daemon=False).start()
            return
    pack(path)
