"""Reads a large file on several cores: this process unpacks it, and workers decode it piece by piece.

A piece ends at a guessed boundary between two events, and reads as a whole list only if the guess was right. From the
first piece that does not, this process reads on alone. It always reads the keys around the events.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from functools import cached_property
from itertools import chain
from os import getpid
from pathlib import Path
from typing import NamedTuple

from tracelens_graph.base.workers import copies_apart, free_cores
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collected import Renumbering, Rows
from tracelens_graph.trace.formats.kineto.collector import Collector
from tracelens_graph.trace.formats.kineto.scanner import Scanner
from tracelens_graph.trace.formats.kineto.units import Nanoseconds

BYTES_PER_WORKER = 48 << 20  # of text; with less, starting Python again costs more than it wins
MAX_WORKERS = 12  # more would only wait for the unpacking
PIECE_BYTES = 8 << 20  # at least; a worker waits between two pieces
_PIECES_AHEAD = 2
_LONGEST_PIECE = 32 << 20
_LAST_BYTES = 1 << 16  # of a block, in which a boundary is looked for
_BOUNDARY = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args)")')


class _Decoded(NamedTuple):
    worker: int
    rows: Rows
    counts: Counter[str]


def workers_for(source: ByteSource) -> int:
    """Return how many workers the file's size and the free cores are good for. One alone would win nothing."""
    text_bytes = len(source.head) / source.share_read if source.share_read else 0
    workers = min(int(text_bytes / BYTES_PER_WORKER), free_cores(), MAX_WORKERS)
    return workers if workers > 1 else 0


def collect_apart(collector: Collector, workers: int, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Add the events at the start of the text to the collector, and return the text that is left."""
    unsent: list[bytes] = []
    pieces = _pieces(blocks, unsent)
    waiting: deque[tuple[bytes, Future[_Decoded | None]]] = deque()
    numbers: dict[int, Renumbering] = defaultdict(dict)
    with copies_apart(_PieceDecoder(collector.in_ns), workers) as submit:
        while True:
            while len(waiting) < workers + _PIECES_AHEAD and (piece := next(pieces, None)):
                waiting.append((piece, submit(piece)))
            if not waiting or not (decoded := waiting[0][1].result()):
                return chain([piece[1:-1] for piece, _ in waiting], unsent, blocks)
            waiting.popleft()
            collector.collected.absorb(decoded.rows, numbers[decoded.worker])
            collector.counts += decoded.counts


def _pieces(blocks: Iterator[bytes], unsent: list[bytes]) -> Iterator[bytes]:
    """Yield pieces that seem to end between two events, in brackets. `unsent` holds what was read after the last."""
    while (size := sum(map(len, unsent))) < _LONGEST_PIECE and (block := next(blocks, None)) is not None:
        if size + len(block) >= PIECE_BYTES and (cut := _BOUNDARY.search(block, len(block) - _LAST_BYTES)):
            piece = b"".join((b"[", *unsent, memoryview(block)[: cut.end()], b"]"))
            unsent[:] = [block[cut.end() :]]
            yield piece
        else:
            unsent.append(block)


class _PieceDecoder:
    """A worker's function. It keeps its collector, so that it works out and sends each distinct name once."""

    def __init__(self, in_ns: Nanoseconds) -> None:
        self._in_ns = in_ns

    @cached_property
    def _collector(self) -> Collector:
        return Collector(self._in_ns)

    def __call__(self, piece: bytes) -> _Decoded | None:
        """Return None unless the piece is whole events and nothing else."""
        scanner = Scanner(iter([piece]), Path())
        self._collector.counts = Counter()
        self._collector.add_all(scanner)
        if scanner.skipped or scanner.truncated:
            return None
        return _Decoded(getpid(), self._collector.collected.hand_over(), self._collector.counts)
