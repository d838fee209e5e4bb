"""Finds and reads the capture files of a trace, and says which of their graphs each rank may use."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from tracelens_graph.base.arrays import Ints
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.progress import progress_bar
from tracelens_graph.base.snapshots import recording_of
from tracelens_graph.graphs.captures.captured import CapturedGraph, Windows
from tracelens_graph.graphs.captures.files import read_files, whole_graphs
from tracelens_graph.graphs.captures.origin import describe, differences
from tracelens_graph.servers import CAPTURE_FOLDERS, rank_in_name
from tracelens_graph.servers.recorder import files_with, is_capture_file
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.discovery import stated_rank, traces_in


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
    """The graphs of the wanted ranks' capture files."""
    files = capture_files(trace, capture)
    library = Library(wanted, files, named=files == [capture])
    unread = [path for path in files if not (trace.path.exists() and path.samefile(trace.path))]
    if wanted.ranks and (capture is None or len(unread) < len(files)):
        own = whole_graphs(trace, roles, windows, diagnostics, diagnostics)
        library.graphs += [replace(graph, in_trace=True) for graph in own]
    if not library.named and None not in wanted.ranks:
        is_foreign = {path: _is_of_other_rank(path, wanted) for path in unread}
        library.of_other_ranks = list(filter(is_foreign.get, unread))
        unread = [path for path in unread if wanted.ranks and not is_foreign[path]]
    if wanted.only_marked:
        unread = files_with(wanted.marks, unread) or unread[:1]  # another run's: one file shows the mismatch
    with progress_bar("Reading captures", len(unread), "file", progress if unread[1:] else False) as advance:
        for path, file in zip(unread, read_files(unread, False if unread[1:] else progress), strict=True):
            if file.error and library.named:
                raise file.error
            if file.error:
                diagnostics.add("capture_damaged", f"A capture file was skipped. {file.error}")
            for raised in file.diagnostics:
                diagnostics.add(*raised)
            if (graphs := file.graphs) and (found := differences(file.metadata, trace.metadata)):
                is_wanted = library.named or any(graph.mark in wanted.marks for graph in graphs)
                is_used = is_wanted or not any(each.changes_shapes for each in found)
                diagnostics.add("capture_mismatch", describe(found, is_used=is_used))
                if not is_used:
                    graphs, library.files = [], [other for other in library.files if other != path]
            library.graphs += graphs
            library.of_other_ranks += [path] * any(wanted.ranks - {graph.rank, None} for graph in graphs)
            advance(1)
    return library


def _is_of_other_rank(path: Path, wanted: Wanted) -> bool:
    """Whether a file need not be read. Its stated rank overrules its name, which pipeline stages can share."""
    if rank_in_name(path.name) in (None, *wanted.ranks):
        return False
    return is_capture_file(path) or stated_rank(path) not in wanted.ranks
