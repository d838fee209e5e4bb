"""Reads capture files into their whole graphs, on several cores where there are many."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tracelens_graph.base.arrays import Ints
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import counted
from tracelens_graph.base.workers import copies_apart, free_cores
from tracelens_graph.graphs.api_calls import roles_of
from tracelens_graph.graphs.captures.captured import CapturedGraph, Windows, capture_windows, captured_graphs
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.reader import read_trace

FILES_PER_WORKER = 50  # with fewer, starting Python again costs more than it wins
_MOST_WORKERS = 7
_FILES_AT_ONCE = 8


class CaptureFile(NamedTuple):
    graphs: list[CapturedGraph]
    metadata: dict[str, Any]  # its top-level keys
    diagnostics: Diagnostics
    error: TraceError | None = None


def read_files(paths: list[Path], progress: bool | None) -> Iterator[CaptureFile]:
    """Yield the files in order. This process reads from the first on, and any workers from the last."""
    if not (workers := min(len(paths) // FILES_PER_WORKER, free_cores() - 1, _MOST_WORKERS)):
        yield from (read_file(path, progress) for path in paths)
        return
    groups = [paths[start : start + _FILES_AT_ONCE] for start in range(0, len(paths), _FILES_AT_ONCE)]
    with copies_apart(_read_group, workers) as submit:
        futures = list(map(submit, reversed(groups)))
        for group in groups:
            future = futures.pop()
            yield from (None if future.cancel() else future.result()) or _read_group(group)


def _read_group(paths: list[Path]) -> list[CaptureFile]:
    return [read_file(path, False) for path in paths]


def read_file(path: Path, progress: bool | None) -> CaptureFile:
    damage, diagnostics = Diagnostics(), Diagnostics()
    try:
        trace = read_trace(path, damage, progress=progress)
    except TraceError as error:
        return CaptureFile([], {}, diagnostics, error)
    if damage.has("truncated", "lost_events"):
        diagnostics.add(
            "capture_damaged",
            f"The capture file {path.name} has lost events, and only graphs that are certainly whole are used. "
            "Copy or record it again.",
        )
    roles = roles_of(trace)
    graphs = whole_graphs(trace, roles, capture_windows(trace, roles), damage, diagnostics)
    return CaptureFile(graphs, trace.metadata, diagnostics)


def whole_graphs(
    trace: Trace, roles: Ints, windows: Windows, damage: Diagnostics, diagnostics: Diagnostics
) -> list[CapturedGraph]:
    if windows.cut:
        diagnostics.add(
            "capture_damaged",
            f"{trace.path.name} holds only a part of {counted(windows.cut, 'capture')}, which cannot be used. "
            "Keep the profiler on from before a capture begins until it has ended.",
        )
    if damage.has("lost_events"):  # a launch whose op is lost would get the shapes of the op around that
        return []
    graphs = captured_graphs(trace, roles, windows)
    if damage.has("truncated"):
        owned = [number for number, graph in enumerate(graphs) if graph.links[-1].site]
        return graphs[: max(owned, default=-1) + 1]
    return graphs
