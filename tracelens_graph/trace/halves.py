"""Reads a large file on two cores: this process takes the first part, and a second one the rest.

Both unpack from the start, since gzip cannot seek, and cut at the same guess at a boundary between events. A marker
put after the first part comes out as an event, with nothing skipped before it, only if the guess was right.
"""

import json
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.scanned import Scanned, scan

LARGE_BYTES = 96 << 20  # of text; below this, starting Python again costs more than it wins
FIRST_SHARE = 0.56  # of the file; the second process starts later, and has to unpack this part too
IN_POOL = "_TRACELENS_GRAPH_POOL_WORKER"  # in the environment of a worker that multiprocessing did not start
_BOUNDARY = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args)")')
_MARK = "end of the first part"
_START = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); import {__name__} as m; m.serve(*sys.argv[2:])"


def scan_in_halves(source: ByteSource, chunk_bytes: int) -> Scanned | None:
    """None if the two parts do not fit, or the second process failed: the caller then reads all of it."""
    with ExitStack() as stack:
        blocks = stack.enter_context(closing(source.blocks()))
        first = next(blocks, b"")
        second = _start(source, chunk_bytes, stack) if _pays(source, first) else None
        cut = _Cut(source, chain([first], blocks))
        scanned = scan(cut.before() if second else cut.blocks, source.path, chunk_bytes)
        if not second or cut.rest is None:
            scanned.damage = source.damage
            return scanned
        blocks.close()
        if scanned.faults["skipped"] or not any(ph == _MARK for ph, *_ in scanned.collected.keys):
            return None
        try:
            scanned.continue_with(pickle.load(second.stdout))  # type: ignore[arg-type]
        except (EOFError, pickle.UnpicklingError):
            return None
        return scanned


def serve(path: str, chunk_bytes: str) -> None:
    """The second process."""
    source = ByteSource(Path(path))
    blocks = source.blocks()
    first = next(blocks)
    cut = _Cut(source, chain([first], blocks))
    for _ in cut.before():
        pass
    opening = b"[" if first.lstrip().startswith(b"[") else b'{"traceEvents": ['
    scanned = scan(chain([opening, cut.rest or b""], blocks), source.path, int(chunk_bytes))
    scanned.damage = source.damage
    pickle.dump(scanned, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
    sys.stdout.flush()


class _Cut:
    def __init__(self, source: ByteSource, blocks: Iterator[bytes]) -> None:
        self.blocks, self._source = blocks, source
        self.rest: bytes | None = None  # of the block that was cut

    def before(self) -> Iterator[bytes]:
        for number, block in enumerate(self.blocks):
            if self._source.read_by(number) >= FIRST_SHARE * self._source.size and (found := _BOUNDARY.search(block)):
                self.rest = block[found.end() :]
                yield block[: found.end()] + b'{"ph": "%b"}]' % _MARK.encode()
                return
            yield block


def _pays(source: ByteSource, first: bytes) -> bool:
    """Not in a batch's worker, whose siblings use the other cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    in_pool = IN_POOL in os.environ or (
        "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process()
    )
    is_large = bool(first) and source.size * len(first) >= LARGE_BYTES * source.read_by(0)
    return is_large and cores > 1 and not in_pool and not getattr(sys, "frozen", False)


def _start(source: ByteSource, chunk_bytes: int, stack: ExitStack) -> "subprocess.Popen[bytes] | None":
    """A plain subprocess: forking is unsafe beside threads, and multiprocessing would run the user's script again."""
    arguments = [json.dumps(list(map(str, sys.path))), os.path.realpath(source.path), str(chunk_bytes)]
    with suppress(OSError, TypeError):
        process = subprocess.Popen(
            [sys.executable, "-I", "-B", "-c", _START, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return process
    return None
