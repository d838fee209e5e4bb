"""The folder of each trace's report."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tracelens_graph.trace.formats import trace_suffixes

_UNSAFE = re.compile(r"[^\w.+=,@-]+|^[.-]|\.$|\.(?=(?:csv|html|xlsx)$)", re.IGNORECASE)  # as the batch's files
_LONGEST_BYTES = 200


def folder_names(traces: Sequence[Path]) -> list[str]:
    """Return a unique folder name per trace: its file name without suffixes, with parent folders if needed."""
    paths = [Path(os.path.abspath(trace)) for trace in traces]
    of_formats = "|".join(map(re.escape, trace_suffixes()))
    suffixes = re.compile(rf"(?<=.)(?:\.pt)?(?:\.trace)?(?:{of_formats})?(?:\.gz|\.zip)*$", re.IGNORECASE)
    stems = [suffixes.sub("", path.name, count=1) for path in paths]
    namesakes: dict[str, list[Path]] = {}
    for path, stem in zip(paths, stems, strict=True):
        namesakes.setdefault(stem.casefold(), []).append(path)
    shared = {stem: set.intersection(*(set(path.parent.parts) for path in alike)) for stem, alike in namesakes.items()}
    names = [
        _safe("_".join([*(part for part in path.parent.parts if part not in shared[stem.casefold()]), stem]))
        for path, stem in zip(paths, stems, strict=True)
    ]
    uses = Counter(name.casefold() for name in names)  # some file systems ignore letter case
    return [
        name if uses[name.casefold()] == 1 else f"{name}-{zlib.crc32(os.fsencode(path)):08x}"
        for name, path in zip(names, paths, strict=True)
    ]


def _safe(name: str) -> str:
    tail = name.encode("utf-8", "replace")[-_LONGEST_BYTES:].decode("utf-8", "ignore")
    return _UNSAFE.sub("_", tail) or "trace"
