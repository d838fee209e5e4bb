"""Reads a large file on two cores: this process takes the first part, and a worker the rest.

Both unpack from the start, since gzip cannot seek, and both cut at the same guessed boundary between two events. To
check the guess, a marker event is put after the first part: it decodes only if the cut was between events.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from tracelens_graph.base.workers import in_worker, running_apart
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.formats.kineto.scanned import Scanned, scan

LARGE_BYTES = 96 << 20  # of text; below this, starting Python again costs more than it wins
FIRST_SHARE = 0.56  # of the file; the worker starts later, and has to unpack this part too
_BOUNDARY = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args)")')
_MARK = "end of the first part"


def scan_file(source: ByteSource) -> Scanned:
    if not _is_worth_splitting(source):
        return scan(source.blocks, source)
    with suppress(OSError):  # the worker could not start
        if scanned := _scan_in_halves(source):
            return scanned
    return _scan_again(source.path)


def _is_worth_splitting(source: ByteSource) -> bool:
    """Return whether the file is large and a second core is free. In a batch, other workers use the other cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    is_large = len(source.head) >= LARGE_BYTES * source.share_read > 0
    return is_large and cores > 1 and not in_worker() and not getattr(sys, "frozen", False)


def _scan_in_halves(source: ByteSource) -> Scanned | None:
    """Return None if the cut was not between two events, or the worker failed."""
    with running_apart(_scan_second_part, source.path.resolve()) as wait_for_rest:
        cut = _Cut(source)
        scanned = scan(cut.first_part(), source)
        if cut.rest is not None:
            if scanned.faults["skipped"] or _MARK not in scanned.event_types or not (rest := wait_for_rest()):
                return None
            scanned.continue_with(rest)
        return scanned


def _scan_second_part(path: Path) -> Scanned:
    with ByteSource(path) as source:
        cut = _Cut(source)
        for _ in cut.first_part():
            pass
        opening = b"[" if source.head.lstrip().startswith(b"[") else b'{"traceEvents": ['
        return scan(chain([opening, cut.rest or b""], source.blocks), source)


def _scan_again(path: Path) -> Scanned:
    with ByteSource(path) as source:
        return scan(source.blocks, source)


class _Cut:
    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self.rest: bytes | None = None  # of the block that was cut

    def first_part(self) -> Iterator[bytes]:
        for block in self._source.blocks:
            if self._source.share_read >= FIRST_SHARE and (found := _BOUNDARY.search(block)):
                self.rest = block[found.end() :]
                yield block[: found.end()] + b'{"ph": "%b"}]' % _MARK.encode()
                return
            yield block
