"""Finds and reads the capture files of a trace, and says which of their graphs each rank may use."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from tracelens_graph.base.arrays import Ints
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.progress import progress_bar
from tracelens_graph.base.snapshots import recording_of
from tracelens_graph.base.text import counted
from tracelens_graph.graphs.api_calls import roles_of
from tracelens_graph.graphs.captures.captured import CapturedGraph, Windows, capture_windows, captured_graphs
from tracelens_graph.graphs.captures.origin import describe, differences
from tracelens_graph.servers import CAPTURE_FOLDERS, rank_in_name
from tracelens_graph.servers.recorder import files_with, is_capture_file
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.discovery import stated_rank, traces_in
from tracelens_graph.trace.reader import read_trace


class Wanted(NamedTuple):
    ranks: set[int | None]  # those with replays; None for a trace that does not say which it is
    marks: set[str]
    only_marked: bool  # no graph without one of those marks ran


@dataclass
class Library:
    wanted: Wanted
    files: list[Path]  # all that were found, read or not
    named: bool  # the user chose the very file
    graphs: list[CapturedGraph] = field(default_factory=list)
    of_other_ranks: list[Path] = field(default_factory=list)  # files that some rank of the trace may not use

    def of_rank(self, rank: int, diagnostics: Diagnostics) -> list[CapturedGraph]:
        """The graphs that a rank may use. Another rank's may hold other layers, so they count only on request."""
        ranks = sorted({graph.rank for graph in self.graphs if graph.rank is not None})
        if None in self.wanted.ranks:
            marked = [graph.rank for graph in self.graphs if graph.mark in self.wanted.marks]
            rank = next((known for known in (*marked, *ranks) if known is not None), rank)
            if ranks[1:] and not marked:
                diagnostics.add(
                    "assumed",
                    f"The trace does not say which rank it is, so it is linked to the capture of rank {rank}. "
                    "Pass its own rank's file with --capture.",
                )
        elif self.named and ranks and rank not in ranks:
            diagnostics.add(
                "capture_of_other_rank",
                f"Rank {rank} uses the capture of rank {ranks[0]}, as asked. Its shapes are right only if both ranks "
                "run equal shards of the same layers.",
            )
            rank = ranks[0]
        return [graph for graph in self.graphs if graph.rank in (rank, None)]


def capture_files(trace: Trace, capture: Path | Literal[False] | None) -> list[Path]:
    if capture is False:
        return []
    if capture is not None and not capture.is_dir():
        if not capture.exists():
            raise TraceError(f"{capture}: no such capture file or folder")
        return [capture]
    inner = [(capture or recording_of(trace.path.parent) or trace.path.parent) / name for name in CAPTURE_FOLDERS]
    return [path for folder in (capture, *inner) if folder and folder.is_dir() for path in traces_in(folder)]


def read_library(
    trace: Trace,
    roles: Ints,
    windows: Windows,
    capture: Path | Literal[False] | None,
    wanted: Wanted,
    diagnostics: Diagnostics,
    progress: bool | None,
) -> Library:
    """The graphs of the wanted ranks' capture files. One file is in memory at a time."""
    files = capture_files(trace, capture)
    library = Library(wanted, files, named=files == [capture])
    unread = [path for path in files if not (trace.path.exists() and path.samefile(trace.path))]
    if wanted.ranks and (capture is None or len(unread) < len(files)):
        own = _whole_graphs(trace, roles, windows, diagnostics, diagnostics)
        library.graphs += [replace(graph, in_trace=True) for graph in own]
    if not library.named and None not in wanted.ranks:
        is_foreign = {path: _is_of_other_rank(path, wanted) for path in unread}
        library.of_other_ranks = list(filter(is_foreign.get, unread))
        unread = [path for path in unread if wanted.ranks and not is_foreign[path]]
    if wanted.only_marked:
        unread = files_with(wanted.marks, unread) or unread[:1]  # another run's: one file shows the mismatch
    with progress_bar("Reading captures", len(unread), "file", progress if unread[1:] else False) as advance:
        for path in unread:
            try:
                graphs, metadata = _read_graphs(path, diagnostics, False if unread[1:] else progress)
            except TraceError as error:
                if library.named:
                    raise
                diagnostics.add("capture_damaged", f"A capture file was skipped. {error}")
            else:
                if graphs and (found := differences(metadata, trace.metadata)):
                    is_wanted = library.named or any(graph.mark in wanted.marks for graph in graphs)
                    is_used = is_wanted or not any(each.changes_shapes for each in found)
                    diagnostics.add("capture_mismatch", describe(found, is_used=is_used))
                    if not is_used:
                        graphs, library.files = [], [file for file in library.files if file != path]
                library.graphs += graphs
                library.of_other_ranks += [path] * any(wanted.ranks - {graph.rank, None} for graph in graphs)
            advance(1)
    return library


def _is_of_other_rank(path: Path, wanted: Wanted) -> bool:
    """Whether a file need not be read. Its stated rank overrules its name, which pipeline stages can share."""
    if rank_in_name(path.name) in (None, *wanted.ranks):
        return False
    return is_capture_file(path) or stated_rank(path) not in wanted.ranks


def _read_graphs(
    path: Path, diagnostics: Diagnostics, progress: bool | None
) -> tuple[list[CapturedGraph], dict[str, Any]]:
    """The file's whole graphs, and its top-level keys."""
    damage = Diagnostics()
    trace = read_trace(path, damage, progress=progress)
    if damage.has("truncated", "lost_events"):
        diagnostics.add(
            "capture_damaged",
            f"The capture file {path.name} has lost events, and only graphs that are certainly whole are used. "
            "Copy or record it again.",
        )
    roles = roles_of(trace)
    return _whole_graphs(trace, roles, capture_windows(trace, roles), damage, diagnostics), trace.metadata


def _whole_graphs(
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
