"""Asks a recorded program for a profile, waits for every process, and files the result in the recording."""

import contextlib
import os
import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from tracelens_graph.base import snapshots
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.snapshots import SnapshotFacts
from tracelens_graph.base.text import counted
from tracelens_graph.record import folder
from tracelens_graph.record.folder import Tell
from tracelens_graph.record.injected.tracelens_recorder import control
from tracelens_graph.record.injected.tracelens_recorder.control import Request

_Answer = TypeVar("_Answer")

_TICK_S = control.POLL_S / 2
_ANSWER_S = 2.0  # a live process has answered by then
_STRAGGLERS_S = 5.0  # after the last profile, for processes that have not begun theirs


class Status(msgspec.Struct, frozen=True):
    pid: int
    rank: int | None = None
    steps: int = 0
    steps_waited: int = 0
    warming_up: bool = False
    own_profiler: bool = False


class Result(msgspec.Struct, frozen=True):
    pid: int
    rank: int | None = None
    file: str | None = None
    facts: SnapshotFacts = SnapshotFacts()
    error: str = ""


@dataclass(frozen=True)
class _Process:
    alive: bool
    status: Status | None
    begun: bool
    result: Result | None

    @property
    def label(self) -> str:
        answer = self.result or self.status
        if answer is None:
            return "a process"
        return f"process {answer.pid}" if answer.rank is None else f"rank {answer.rank} (process {answer.pid})"


@dataclass(frozen=True)
class TakenSnapshot:
    folder: Path
    profiles: dict[Path, SnapshotFacts]
    left_out: list[str]  # why a process has no profile
    is_whole: bool  # every process that began a profile has saved it


def take_snapshot(recording: Path, *, steps: int, timed_steps: int, timeout: float, tell: Tell) -> TakenSnapshot:
    """Return a new snapshot, or raise TraceError if no process gives a profile. The request is always withdrawn."""
    if not any((recording / name).is_dir() for name in (folder.LAUNCH, folder.JOURNALS)):
        raise TraceError(f"{recording}: no recording here. {_how_to_start(recording)}")
    exchange = recording / control.FOLDER
    exchange.mkdir(exist_ok=True)
    request = Request(os.urandom(4).hex(), steps, timed_steps)
    with _turn(exchange, timeout, tell):
        _clear(exchange)
        try:
            control.write_json(str(exchange / control.REQUEST), {"version": control.VERSION, **request._asdict()})
            (exchange / control.REQUEST).chmod(0o644)  # a container's user must read it, whatever our umask
            processes = _Wait(recording, request, timeout, tell).until_done()
            return _file_away(recording, request, processes)
        finally:
            _clear(exchange)


@contextlib.contextmanager
def _turn(exchange: Path, timeout: float, tell: Tell) -> Iterator[None]:
    """Wait until no other snapshot is being taken, since a process has only one profiler."""
    deadline = time.monotonic() + timeout
    with (exchange / "snapshot.lock").open("a+b") as lock:
        if not folder.try_lock(lock.fileno()):
            tell("another snapshot is being taken; this one follows it")
        while not folder.try_lock(lock.fileno()):
            if time.monotonic() > deadline:
                raise TraceError(f"{exchange.parent}: another snapshot has not ended within {timeout:g} s")
            time.sleep(_TICK_S)
        yield


def _clear(exchange: Path) -> None:
    """Removes the request, and all that processes have answered to it or to earlier ones."""
    for path in [exchange / control.REQUEST, *exchange.glob(f"{'[0-9a-f]' * 8}.*")]:
        with contextlib.suppress(OSError):
            path.unlink()


class _Wait:
    def __init__(self, recording: Path, request: Request, timeout: float, tell: Tell) -> None:
        self._recording = recording
        self._exchange = recording / control.FOLDER
        self._request = request
        self._timeout = timeout
        self._tell = tell
        self._seen_locked: set[str] = set()
        self._names: set[str] = set()

    def until_done(self) -> list[_Process]:
        """The processes that took part, once all have answered or nothing has changed for too long."""
        began = changed = time.monotonic()
        processes: list[_Process] = []
        told = set()
        while True:
            os.utime(self._exchange / control.REQUEST)
            earlier, processes, now = processes, self._look(), time.monotonic()
            if processes != earlier:
                changed = now
            pending = [process for process in processes if process.alive and not process.result]
            profiling = any(process.begun for process in pending)
            if any(process.result for process in processes):
                if not pending or now - changed > (self._timeout if profiling else _STRAGGLERS_S):
                    return processes
            elif processes and not pending:
                raise TraceError(f"{self._recording}: the server ended before it had saved a profile")
            elif not pending and now - began > _ANSWER_S and not folder.is_being_recorded(self._recording):
                state = "the recorded server has ended" if self._names else "no recorded server is running"
                raise TraceError(f"{self._recording}: {state}. {_how_to_start(self._recording)}")
            elif now - changed > self._timeout:
                raise TraceError(f"{self._recording}: gave up after {self._timeout:g} s: {_obstacle(pending)}")
            elif now - changed > _ANSWER_S and not profiling and (obstacle := _obstacle(pending)) not in told:
                told.add(obstacle)
                self._tell(f"waiting: {obstacle}")
            time.sleep(_TICK_S)

    def _look(self) -> list[_Process]:
        self._names |= {path.stem for path in self._exchange.glob("*.process")}
        processes = []
        for name in sorted(self._names):
            presence, stem = self._exchange / f"{name}.process", f"{self._request.id}.{name}"
            locked = folder.is_locked(presence)  # first, since a process answers before it ends
            if locked:
                self._seen_locked.add(name)
            status, result = (self._read(f"{stem}.status", Status), self._read(f"{stem}.result", Result))
            # Locks do not cross every mount. There, a process that has answered counts as alive.
            alive = locked or (name not in self._seen_locked and status is not None and presence.exists())
            if name in self._seen_locked or status or result:
                processes.append(_Process(alive, status, (self._exchange / f"{stem}.begun").exists(), result))
        return processes

    def _read(self, name: str, kind: type[_Answer]) -> _Answer | None:
        try:
            return msgspec.json.decode((self._exchange / name).read_bytes(), type=kind)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise TraceError(f"{self._exchange / name}: the recorder's answer cannot be read: {error}") from None


def _how_to_start(recording: Path) -> str:
    return f"Start one with: tracelens-graph record -o {shlex.quote(str(recording))} -- COMMAND"


def _obstacle(pending: list[_Process]) -> str:
    """What keeps these live processes from giving a profile."""
    statuses = [process.status for process in pending if process.status]
    if not pending:
        return "the recorded program has started no vLLM or SGLang worker, and has captured no graph"
    if not statuses:
        return "the server does not answer; it may be stopped or stuck"
    if any(process.begun for process in pending):
        return "the profile has begun, but the server has neither run a further step nor saved it"
    if any(status.warming_up for status in statuses):
        return "the server is still starting"
    if any(status.own_profiler for status in statuses):
        return "the server's own profiler is running; stop it (/stop_profile)"
    if waited := max(status.steps_waited for status in statuses):
        return (
            f"the load stopped after {counted(waited, 'step')}, while steps were still being timed; keep it running "
            "for longer, or use --timed-steps 0"
        )
    return "no request has arrived; send the server some load"


def _file_away(recording: Path, request: Request, processes: list[_Process]) -> TakenSnapshot:
    """Moves the profiles into the next numbered folder, which appears with all of them at once."""
    saved = {Path(result.file).name: result.facts for p in processes if (result := p.result) and result.file}
    missing = [process for process in processes if not (process.result and process.result.file)]
    left_out = [f"{process.label} {_why_missing(process)}" for process in missing]
    if not saved:
        raise TraceError(f"{recording}: {'; '.join(left_out)}")
    staging = recording / snapshots.FOLDER / f".{request.id}"
    staging.mkdir(parents=True)
    for name in saved:
        (recording / control.FOLDER / f"{request.id}.{name}").rename(staging / name)
    number = max((int(earlier.name) for earlier in snapshots.snapshots_in(recording)), default=0) + 1
    place = staging.rename(staging.with_name(str(number)))
    is_whole = all(process.alive and not (process.begun or process.result) for process in missing)
    return TakenSnapshot(place, {place / name: facts for name, facts in saved.items()}, left_out, is_whole)


def _why_missing(process: _Process) -> str:
    if process.result:
        return f"could not profile: {process.result.error}"
    return f"has no profile: {_obstacle([process])}" if process.alive else "ended before it had saved its profile"
