"""One pass over a trace's text: its columns, and what was wrong with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracelens_graph.trace.collector import Collected, Collector
from tracelens_graph.trace.scanner import Batch, Scanner

_EVENTS_PER_APPEND = 256  # NumPy's cost per call would dominate where repairs make the batches small


@dataclass
class Scanned:
    collected: Collected
    metadata: dict[str, Any]
    faults: Counter[str]  # repaired, repaired_keys, skipped, skipped_bytes
    truncated: bool
    damage: str = ""  # of the packing

    def continue_with(self, rest: "Scanned") -> None:
        self.collected.absorb(rest.collected)
        self.metadata |= rest.metadata
        self.faults += rest.faults
        self.truncated, self.damage = rest.truncated, rest.damage


def scan(blocks: Iterator[bytes], path: Path, chunk_bytes: int) -> Scanned:
    scanner, collector = Scanner(blocks, path, chunk_bytes), Collector()
    for batches in _gathered(scanner.batches()):
        collector.add(batches)
    faults = Counter(
        repaired=scanner.repaired + collector.repaired,
        repaired_keys=int(scanner.metadata_repaired),
        skipped=scanner.skipped,
        skipped_bytes=scanner.skipped_bytes,
    )
    return Scanned(collector.collected, scanner.metadata, faults, scanner.truncated)


def _gathered(batches: Iterator[Batch]) -> Iterator[list[Batch]]:
    waiting, count = [], 0
    for batch in batches:
        waiting.append(batch)
        if (count := count + len(batch.events)) >= _EVENTS_PER_APPEND:
            yield waiting
            waiting, count = [], 0
    if count:
        yield waiting
