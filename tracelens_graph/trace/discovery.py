"""Which files a path means."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tracelens_graph.base.errors import TraceError, describe_os_error
from tracelens_graph.base.snapshots import JOURNALS, recording_of, snapshots_in
from tracelens_graph.servers.recorder import is_capture_file
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.formats import format_of, trace_suffixes

VIEW_FORMAT = "tracelens-graph view for Perfetto"  # opens our own export, which is no profile
_STATED_RANK = re.compile(rb'"distributedInfo"\s*:\s*\{[^{]*?"rank"\s*:\s*(\d{1,9})')
_NAMED_AS_TRACE = re.compile(r"\.trace\.json|\.json\.gz$|\.rpd(\.gz)?$", re.IGNORECASE)


def traces_in(folder: Path) -> list[Path]:
    """The folder's own traces, in natural order. Capture folders and files of other kinds are left out."""
    suffixes = (".gz", ".zip", *trace_suffixes())
    try:
        files = [path for path in folder.iterdir() if path.name.lower().endswith(suffixes) and path.is_file()]
    except OSError as error:
        raise TraceError(describe_os_error(error)) from None
    return sorted((path for path in files if not path.name.startswith(".") and _may_be_trace(path)), key=natural_key)


def expand(paths: Iterable[Path]) -> list[Path]:
    """Each folder replaced by its traces, and a recording with snapshots by those of its newest."""
    found = []
    for path in paths:
        inside = traces_in([path, *snapshots_in(path)][-1]) if path.is_dir() else [path]
        if not inside and (path / JOURNALS).is_dir():
            raise TraceError(
                f"{path}: this recording holds no trace yet. While its server runs under load, take one with: "
                f"tracelens-graph snapshot {path}"
            )
        if not inside:
            raise TraceError(f"{path}: this folder holds no trace of torch.profiler, Nsight Systems, rocprofv3 or rpd")
        found += inside
    return found


def find_traces(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Return each trace once. A folder without traces stays in the list, so that it gets a failed row."""
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        try:
            traces = expand([path])
        except (TraceError, OSError):
            traces = [path]
        for trace in traces:
            found.setdefault(os.path.abspath(trace), trace)
    return list(found.values())


def single_trace(path: Path) -> Path:
    """The one trace that a path means. Of a snapshot of several ranks it is the first, and the report says so."""
    first, *others = expand([path])
    if others and recording_of(first.parent) is None:
        raise TraceError(f"{path}: this folder holds {len(others) + 1} traces; name one, or analyse them as a batch")
    return first


def natural_key(path: Path) -> list[tuple[int, str]]:
    """Puts rank2 before rank10."""
    return [(int(digits or 0), text) for digits, text in re.findall(r"(\d*)(\D*)", str(path))]


def stated_rank(path: Path) -> int | None:
    """The rank in a trace's `distributedInfo`, read from the start of the file alone."""
    found = _STATED_RANK.search(_head(path))
    return int(found[1]) if found else None


def _head(path: Path) -> bytes:
    with suppress(TraceError), ByteSource(path) as source:
        return source.head
    return b""


def _may_be_trace(path: Path) -> bool:
    """A broken file counts if it is named like a trace, so that its loss gets reported."""
    if is_capture_file(path):  # there may be thousands, of which few are read
        return True
    head = _head(path)
    if VIEW_FORMAT.encode() in head[:100]:
        return False
    if known := format_of(head):
        return known.is_listed(path)
    is_other_json = head.lstrip().startswith((b"{", b"["))
    return bool(_NAMED_AS_TRACE.search(path.name)) and not is_other_json
