"""A file's text as blocks of UTF-8, whatever it was packed or encoded in."""

import codecs
import os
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
from tracelens_graph.base.user_files import encoding_of

_READ_BYTES = 1 << 18
_BLOCK_BYTES = 4 << 20
_GZIP = b"\x1f\x8b"
_GZIP_WINDOW = 31
_MAX_GZIP_LAYERS = 3  # a download can add a layer to a file that had one


def size_of(path: Path) -> int:
    """0 for a pipe, and for a path that opening it will complain about."""
    return os.path.getsize(path) if os.path.isfile(path) else 0


class ByteSource:
    """After `blocks` has ended, `damage` says what stopped the unpacking early, if anything did."""

    def __init__(self, path: Path, advance: Callable[[int], object] = lambda _: None) -> None:
        self.path = path
        self.size = size_of(path)
        self.damage = ""
        self._read_bytes = 0
        self._read_by: list[int] = []
        self._advance = advance
        self._bad_block: bytes | None = None  # the packed block in which the inflater met an error

    def blocks(self) -> Generator[bytes, None, None]:
        """Unpacks one block ahead on a second thread: inflating releases the GIL."""
        try:
            with ExitStack() as stack:
                source = self._text(stack.enter_context(self.path.open("rb")), stack)
                worker = stack.enter_context(ThreadPoolExecutor(1))
                ahead = worker.submit(next, source, None)
                while (block := ahead.result()) is not None:
                    ahead = worker.submit(next, source, None)
                    yield block
        except OSError as error:
            raise TraceError(describe_os_error(error) if error.filename else f"{self.path}: {error}") from None

    def read_by(self, block: int) -> int:
        """How much of the file had been read when the block with that number was ready."""
        return self._read_by[block]

    def _text(self, file: IO[bytes], stack: ExitStack) -> Iterator[bytes | None]:
        head, blocks = _peek(self._salvaged(file, stack))
        encoding = encoding_of(head)
        if encoding != "utf-8":
            blocks = _without_mark(blocks) if encoding == "utf-8-sig" else _recode(blocks, encoding)
        for block in blocks:
            self._read_by.append(self._read_bytes)
            yield block

    def _salvaged(self, file: IO[bytes], stack: ExitStack) -> Iterator[bytes]:
        """An error discards what the inflater made of that block, so a second pass feeds it byte by byte."""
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
        traces = [name for name in visible if name.lower().endswith((".json", ".gz"))] or visible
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


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Enough bytes to tell the format by, and all the blocks again, with those bytes in the first."""
    head = b""
    while len(head) < 4 and (block := next(blocks, None)) is not None:
        head += block
    return head[:4], chain([head], blocks)


def _without_mark(blocks: Iterator[bytes]) -> Iterator[bytes]:
    return chain([next(blocks).removeprefix(codecs.BOM_UTF8)], blocks)


def _recode(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    return (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))
