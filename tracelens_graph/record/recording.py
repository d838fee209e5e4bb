"""Reads the JSONL files of a recording."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.snapshots import snapshots_in
from tracelens_graph.record import folder
from tracelens_graph.record.injected.tracelens_recorder.journal import VERSION


class LoggedTensor(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str = ""
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    strides: tuple[int, ...] | None = None


class LoggedArgument(LoggedTensor, frozen=True):
    value: bool | int | float | str | tuple[bool | int | float | str, ...] | None = None
    tensors: tuple[LoggedTensor, ...] = ()
    type: str | None = None  # of what is neither a tensor nor a small value

    def each_tensor(self) -> Iterator[LoggedTensor]:
        if self.shape is not None:
            yield LoggedTensor(self.name, self.shape, self.dtype, self.strides)
        for position, item in enumerate(self.tensors):
            if item.shape is not None:
                yield LoggedTensor(f"{self.name}.{position}", item.shape, item.dtype, item.strides)


class _Settings(msgspec.Struct):
    targets: list[str] = []
    sample_rate: float = 1.0
    max_records: int = 1
    profile_replays: int = 0


class LogEvent(msgspec.Struct):
    """Any line; docs/recorder.md says which fields each event has."""

    event: str
    version: int = VERSION
    name: str = ""
    target: str = ""
    kind: str = ""
    discovered: bool = False
    decorator: str | None = None
    arguments: tuple[LoggedArgument, ...] = ()
    grid: tuple[int | None, ...] | None = None
    id: str = ""
    location: str = ""
    detail: str = ""
    calls: dict[str, int] = {}
    file: str | None = None
    by_program: bool = False
    replays: int = 0
    python: str = ""
    path: list[str] = []
    settings: _Settings = msgspec.field(default_factory=_Settings)


@dataclass
class LoggedLauncher:
    name: str
    target: str
    kind: str
    discovered: bool
    workloads: Counter[tuple[tuple[LoggedArgument, ...], tuple[int | None, ...] | None]] = field(
        default_factory=Counter
    )
    calls: int | None = 0  # all, recorded or not; None if a process that called it did not end in order


@dataclass
class Recording:
    events: list[LogEvent] = field(default_factory=list)  # all but the calls
    launchers: dict[str, LoggedLauncher] = field(default_factory=dict)  # by target
    snapshots: list[Path] = field(default_factory=list)
    unreadable_lines: int = 0

    def of(self, event: str) -> list[LogEvent]:
        return [line for line in self.events if line.event == event]

    def named_launchers(self) -> dict[str, LoggedLauncher]:
        """Return the launchers by name, the most recorded first. Those that share a name go by their target."""
        uses = Counter(launcher.name for launcher in self.launchers.values())
        ranked = sorted(self.launchers.values(), key=lambda launcher: (-launcher.workloads.total(), launcher.target))
        return {launcher.name if uses[launcher.name] == 1 else launcher.target: launcher for launcher in ranked}


def read_recording(output: Path) -> Recording:
    recording = Recording(snapshots=snapshots_in(output))
    for path in sorted((output / folder.JOURNALS).glob("*.jsonl")):
        _read_process(path, recording)
    return recording


def _read_process(path: Path, recording: Recording) -> None:
    with path.open("rb") as file:
        lines = Counter(file)  # most lines repeat, and each is decoded once
    called: dict[str, LoggedLauncher] = {}
    totals: dict[str, int] = {}
    for line, count in lines.items():
        event = _decode(line, path)
        if event is None:
            recording.unreadable_lines += count
            continue
        if event.event in ("call", "called"):
            new = LoggedLauncher(event.name, event.target, event.kind, event.discovered)
            called[event.target] = recording.launchers.setdefault(event.target, new)
            called[event.target].discovered &= event.discovered
        if event.event == "call":
            called[event.target].workloads[event.arguments, event.grid] += count
        else:
            recording.events.append(event)
            totals |= event.calls
    for target, launcher in called.items():
        launcher.calls = launcher.calls + totals[target] if launcher.calls is not None and target in totals else None


def _decode(line: bytes, path: Path) -> LogEvent | None:
    try:
        # The standard library wrote it: a path may hold lone surrogates, and an integer may be of any size.
        fields: Any = json.loads(line)
        if fields["version"] != VERSION:
            raise TraceError(f"{path}: 'version' is {fields['version']!r}, and this release reads version {VERSION}")
        return msgspec.convert(fields, LogEvent)
    except (ValueError, TypeError, KeyError, RecursionError, msgspec.ValidationError):
        return None
