"""What a profile that the recorder took says about itself."""

from pathlib import Path

import msgspec
from msgspec import Struct

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.snapshots import METADATA_KEY, VERSION, SnapshotFacts, recording_of, snapshots_in
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.discovery import traces_in


class Snapshot(Struct, frozen=True):
    """Both fields are empty for any other profile."""

    place: str  # which snapshot of its recording it is, and which of its processes
    facts: SnapshotFacts

    def lines(self) -> list[str]:
        step_time = self.facts.step_time
        return [line for line in (step_time.describe() if step_time else "", self.place) if line]


def read_snapshot(trace: Trace, diagnostics: Diagnostics) -> Snapshot:
    place = describe_place(trace.path.parent)
    if place and (processes := len(traces_in(trace.path.parent))) > 1:
        place += f"; this is one of its {processes} processes, and `report` or analyze_many covers them all"
    return Snapshot(place, _read_facts(trace, diagnostics))


def describe_place(folder: Path) -> str:
    """Such as "Snapshot 2 of run, the newest of 2"; empty for a folder that is no snapshot."""
    recording, folder = recording_of(folder), folder.resolve()
    if recording is None:
        return ""
    taken = snapshots_in(recording)
    age = f"the newest of {len(taken)}" if folder == taken[-1] else f"older than snapshot {taken[-1].name}"
    return f"Snapshot {folder.name} of {recording.name}, {age}"


def _read_facts(trace: Trace, diagnostics: Diagnostics) -> SnapshotFacts:
    fields = trace.metadata.get(METADATA_KEY)
    if not isinstance(fields, dict):
        return SnapshotFacts()
    try:
        if fields.get("version") != VERSION:
            raise msgspec.ValidationError(f"version {fields.get('version')!r}, and this release reads {VERSION}")
        return msgspec.convert(fields, SnapshotFacts)
    except msgspec.ValidationError as error:
        diagnostics.add("snapshot_unreadable", f"The recorder's step times cannot be read, and are left out: {error}.")
        return SnapshotFacts()
