"""What annotations say about a graph: its batch size, and the recorder's mark."""

import re
from typing import NamedTuple

import numpy as np

from tracelens_graph.base.arrays import NONE, Ints, groups
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.spans import Spans

CAPTURE_LABEL = "capture_"
_LABEL = re.compile(r"capture_(\d{1,9})(?:_(.*))?$")
_MODES_IN_REQUESTS = re.compile("DECODE|VERIFY|DRAFT|IDLE")


class Label(NamedTuple):
    """The padded batch of a captured graph."""

    size: int
    mode: str = ""  # the rest of the annotation: "FULL", "draft_PIECEWISE", "DECODE"
    is_from_shapes: bool = False  # no annotation gave it

    @property
    def counts_tokens(self) -> bool:
        """SGLang sizes its decoding graphs in requests."""
        return not _MODES_IN_REQUESTS.search(self.mode)

    @property
    def is_auxiliary(self) -> bool:
        """Of a model beside the main one, such as a drafter, which has a batch of its own."""
        return "draft" in self.mode.lower() or self.mode.endswith(("_FULL", "_PIECEWISE"))


def parse_label(annotation: str) -> Label | None:
    found = _LABEL.match(annotation)
    return Label(int(found[1]), found[2] or "") if found else None


def annotations_over(trace: Trace, prefix: str, spans: Spans) -> Ints:
    """For each span, the annotation of its thread with that prefix that overlaps it most; NONE where none does."""
    marks = trace.annotations
    names = [number for number in np.unique(marks.name).tolist() if trace.names[number].startswith(prefix)]
    rows = np.flatnonzero(np.isin(marks.name, names))
    found = np.full(len(spans), NONE, np.int32)
    for thread, own in groups(marks.thread[rows]):
        asked, own = np.flatnonzero(spans.thread == thread), rows[own]
        start, end = spans.start[asked], spans.end[asked]
        following = np.searchsorted(marks.start[own], start, "right")
        near = own[np.clip([following - 1, following], 0, len(own) - 1)]
        overlap = np.minimum(marks.end[near], end) - np.maximum(marks.start[near], start)
        best = near[overlap.argmax(axis=0), np.arange(len(asked))]
        found[asked] = np.where(overlap.max(axis=0) >= (end > start), best, NONE)
    return found
