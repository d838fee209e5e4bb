"""One pass over a trace's text: its columns, and what was wrong with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collected import Collected
from tracelens_graph.trace.formats.kineto.collector import Collector
from tracelens_graph.trace.formats.kineto.scanner import Chunk, Scanner
from tracelens_graph.trace.formats.kineto.units import Nanoseconds

_EVENTS_PER_APPEND = 256  # NumPy's cost per call would dominate where repairs make the chunks small


@dataclass
class Scanned:
    collected: Collected
    event_types: set[str]  # the values of `ph`
    faults: Counter[str]  # repaired, repaired_keys, skipped, skipped_bytes, huge_starts
    truncated: bool
    damage: str  # to the gzip or zip data

    def continue_with(self, rest: "Scanned") -> None:
        self.collected.absorb(rest.collected)
        self.faults += rest.faults
        self.truncated, self.damage = rest.truncated, rest.damage


def scan(blocks: Iterator[bytes], source: ByteSource, in_ns: Nanoseconds | None = None) -> Scanned:
    scanner, collector = Scanner(blocks, source.path), Collector(in_ns or Nanoseconds())
    for chunks in _gathered(scanner.chunks()):
        collector.add(chunks)
    faults = Counter(
        repaired=scanner.repaired + collector.repaired,
        repaired_keys=int(scanner.metadata_repaired),
        skipped=scanner.skipped,
        skipped_bytes=scanner.skipped_bytes,
        huge_starts=collector.huge_starts,
    )
    collector.collected.metadata = scanner.metadata
    return Scanned(collector.collected, {ph for ph, *_ in collector.headers}, faults, scanner.truncated, source.damage)


def _gathered(chunks: Iterator[Chunk]) -> Iterator[list[Chunk]]:
    waiting, count = [], 0
    for chunk in chunks:
        waiting.append(chunk)
        if (count := count + len(chunk.events)) >= _EVENTS_PER_APPEND:
            yield waiting
            waiting, count = [], 0
    if count:
        yield waiting
