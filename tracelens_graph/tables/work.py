"""The ledger's entries as columns, for sums over ops, categories and steps."""

from dataclasses import dataclass
from math import nan

import numpy as np

from tracelens_graph.base.arrays import Floats
from tracelens_graph.shapes.ledger import Entry


@dataclass(frozen=True)
class Work:
    """The work and times of one call of each ledger entry. NaN where there is no model, or no roofline."""

    flops: Floats
    bytes: Floats
    fewest_bytes: Floats
    most_bytes: Floats
    roofline_us: Floats
    compute_us: Floats
    memory_us: Floats
    attainable_us: Floats

    @classmethod
    def of(cls, entries: list[Entry]) -> "Work":
        return cls(*np.array([_numbers(entry) for entry in entries], np.float64).reshape(-1, 8).T)

    def roofline_with(self, moved: Floats) -> Floats:
        """Return the roofline time, had each call moved that many bytes."""
        scale = np.divide(moved, self.bytes, out=np.ones(len(moved)), where=self.bytes > 0)
        return np.asarray(np.maximum(self.compute_us, self.memory_us * scale))


def _numbers(entry: Entry) -> tuple[float, ...]:
    model, limit = entry.estimate.model, entry.roofline
    work = (model.flops, model.bytes, *(model.bytes_range or (model.bytes, model.bytes))) if model else (nan,) * 4
    times = (limit.time_us, limit.compute_us, limit.memory_us, limit.attainable_time_us) if limit else (nan,) * 4
    return work + times
