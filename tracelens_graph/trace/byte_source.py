"""A file's content in blocks: unpacked from gzip or zip and, if it is UTF-16 or UTF-32 text, turned into UTF-8."""

import codecs
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO

from isal import isal_zlib

from tracelens_graph.base.errors import TraceError, describe_os_error
from tracelens_graph.base.memory import reuse_large_blocks

HEAD_BYTES = 1 << 20
_READ_BYTES = 1 << 18
_BLOCK_BYTES = 4 << 20
_GZIP = b"\x1f\x8b"
_GZIP_WINDOW = 31
_MAX_GZIP_LAYERS = 3  # a download can add a layer to a file that had one
_LIKELY_TRACE = re.compile(
    r"(?:(?<!\bconfig)\.json|\.gz|\.sqlite3?|\.rpd|results\.db|kernel_trace\.csv)$", re.IGNORECASE
)


def size_of(path: Path) -> int:
    """Return the file's size; 0 for a pipe or a missing file."""
    return os.path.getsize(path) if os.path.isfile(path) else 0


class ByteSource:
    """A context manager that reads a file once, so that it may be a pipe.

    head: The first block, to tell the format by. It has 1 MiB or more, unless the file is shorter.
    blocks: All blocks, the first included.
    share_read: How much of the file had been read for `head`, from 0 to 1. 0 for a pipe.
    damage: Once `blocks` has ended, what stopped the unpacking early, if anything did.
    """

    def __init__(self, path: Path, advance: Callable[[int], object] = lambda _: None) -> None:
        self.path, self.share_read, self.damage = path, 0.0, ""
        self._size, self._read_bytes, self._advance = size_of(path), 0, advance
        self._bad_block: bytes | None = None  # the packed block in which the inflater met an error

    def __enter__(self) -> "ByteSource":
        reuse_large_blocks()
        self._rest = self._read_ahead()
        self.head = next(self._rest)
        self.blocks: Iterator[bytes] = chain([self.head], self._rest)
        return self

    def __exit__(self, *_: object) -> None:
        self._rest.close()

    def _read_ahead(self) -> Generator[bytes, None, None]:
        """Yield the blocks. After the first, a second thread unpacks the next one: inflating releases the GIL."""
        try:
            with ExitStack() as stack:
                blocks = _as_utf8(self._salvaged(stack.enter_context(self.path.open("rb")), stack))
                head, blocks = _peek(blocks, HEAD_BYTES)
                self.share_read = self._size and self._read_bytes / self._size
                yield next(blocks)
                if len(head) < HEAD_BYTES:
                    return
                worker = stack.enter_context(ThreadPoolExecutor(1))
                ahead = worker.submit(next, blocks, None)
                while (block := ahead.result()) is not None:
                    ahead = worker.submit(next, blocks, None)
                    yield block
        except OSError as error:
            raise TraceError(describe_os_error(error) if error.filename else f"{self.path}: {error}") from None

    def _salvaged(self, file: IO[bytes], stack: ExitStack) -> Iterator[bytes]:
        """Yield the unpacked blocks, up to the last good byte of damaged gzip data.

        The inflater drops a whole block's output on an error, so a second pass feeds it that block byte by byte.
        """
        delivered = 0
        for block in self._unpacked(file, stack):
            delivered += len(block)
            yield block
        if self._bad_block and file.seekable():
            file.seek(0)
            for block in self._unpacked(file, stack):
                if len(block) > delivered:
                    yield block[delivered:]
                delivered = max(delivered - len(block), 0)

    def _unpacked(self, file: IO[bytes], stack: ExitStack) -> Iterator[bytes]:
        head, blocks = _peek(self._read(file))
        if head.startswith(b"PK\x03\x04"):
            head, blocks = _peek(self._unzip(file, stack))
        for _ in range(_MAX_GZIP_LAYERS):
            if head.startswith(_GZIP):
                head, blocks = _peek(self._inflate(blocks))
        return blocks

    def _read(self, file: IO[bytes]) -> Iterator[bytes]:
        while block := file.read(_READ_BYTES):
            self._read_bytes += len(block)
            self._advance(len(block))
            yield block

    def _unzip(self, file: IO[bytes], stack: ExitStack) -> Iterator[bytes]:
        try:
            archive = stack.enter_context(zipfile.ZipFile(file))
            member = stack.enter_context(archive.open(self._trace_in(archive)))
        except (zipfile.BadZipFile, RuntimeError, ValueError) as error:
            raise TraceError(f"{self.path}: cannot open this zip archive: {error}") from None
        try:
            yield from iter(lambda: member.read(_READ_BYTES), b"")
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            self.damage = f"the zip archive is damaged ({error})"

    def _trace_in(self, archive: zipfile.ZipFile) -> str:
        files = [name for name in archive.namelist() if not name.endswith("/")]
        visible = [name for name in files if not PurePosixPath(name).name.startswith(".")]  # macOS adds ._ files
        traces = [name for name in visible if _LIKELY_TRACE.search(name)] or visible
        if len(traces) != 1:
            raise TraceError(f"{self.path}: the zip archive holds {len(traces)} possible traces, not one; unpack it")
        return traces[0]

    def _inflate(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        inflater = _Members()
        for packed in blocks:
            try:
                if packed == self._bad_block:
                    for at in range(len(packed)):
                        yield from inflater.feed(packed[at : at + 1])
                else:
                    yield from inflater.feed(packed)
            except isal_zlib.error as error:  # type: ignore[misc]  # its stub declares an instance
                self.damage = f"the gzip data is damaged ({error}), and values after the damage can be wrong"
                self._bad_block = packed
                return
        if not inflater.ended and not self.damage:
            self.damage = "the gzip data ends early"


class _Members:
    """Inflates the members of a gzip file, one after the other."""

    def __init__(self) -> None:
        self._inflater = isal_zlib.decompressobj(_GZIP_WINDOW)

    @property
    def ended(self) -> bool:
        return self._inflater.eof

    def feed(self, data: bytes) -> Iterator[bytes]:
        more = True
        while more:
            if self.ended:
                if not (data := data.lstrip(b"\0")):  # tape and block devices pad with zeros
                    return
                self._inflater = isal_zlib.decompressobj(_GZIP_WINDOW)
            if block := self._inflater.decompress(data, _BLOCK_BYTES):
                yield block
            data = self._inflater.unused_data if self.ended else self._inflater.unconsumed_tail
            more = bool(data) or len(block) == _BLOCK_BYTES


def _peek(blocks: Iterator[bytes], size: int = 4) -> tuple[bytes, Iterator[bytes]]:
    """Return at least the first `size` bytes, if there are that many, and all the blocks again."""
    head = b""
    while len(head) < size and (block := next(blocks, None)) is not None:
        head += block
    return head, chain([head], blocks)


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    head, blocks = _peek(blocks)
    encoding = json.detect_encoding(head)
    return blocks if encoding == "utf-8" else map(str.encode, codecs.iterdecode(blocks, encoding, "replace"))
