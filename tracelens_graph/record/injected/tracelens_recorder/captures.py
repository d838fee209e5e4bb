"""Profiles the capture of graphs: one profile, and one file, for all the graphs of a forward pass."""

from __future__ import annotations

import itertools
import os
import threading
from dataclasses import dataclass, field

from . import cupti, log, packing, stack, torch_api
from .profiles import Profile, Profilers, file_name
from .state import State

FOLDER = "capture"
VERSION = 2
_STACKS_BUDGET_S = 2.0  # by default, Python stacks are kept until saving captures has taken this long


def _new_token() -> str:
    return os.urandom(6).hex()


@dataclass
class _Batch:
    """The captures that share a profile. Their marks and their file's name share the token."""

    profile: Profile
    token: str = field(default_factory=_new_token)
    begun: int = 0
    marks: list[str] = field(default_factory=list)  # of the captures that ended well
    forward_pass: int | None = None  # the number of the frame at whose return the profile ends


@dataclass
class _Capture:
    mark: str
    batch: _Batch | None
    by_program: bool
    annotation: torch_api.Range | None


class Captures:
    """Starting and stopping a profile costs more than capturing a piece of a model, and a server has thousands."""

    def __init__(self, state: State, profilers: Profilers) -> None:
        self._state = state
        self._profilers = profilers
        profilers.before_start = self.finish
        self.begin_process()

    def begin_process(self) -> None:
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._batch: _Batch | None = None
        self.under_way: dict[int, _Capture] = {}  # by their graph's id

    def begin(self, graph: int) -> str:
        """Returns the graph's mark."""
        with self._lock:
            if graph in self.under_way:  # torch will refuse this second beginning
                return self.under_way[graph].mark
            batch = self._join_batch()
            mark = f"tracelens_graph#{os.getpid()}-{f'{batch.token}-{batch.begun}' if batch else _new_token()}"
            if batch is not None:
                batch.begun += 1
            by_program = self._profilers.program_is_profiling
            self.under_way[graph] = _Capture(mark, batch, by_program, torch_api.open_mark(mark))
            return mark

    @log.guarded("starting a capture's profile")
    def _join_batch(self) -> _Batch | None:
        frame = stack.forward_pass()
        if self._batch is not None and (frame is None or stack.number_of(frame) != self._batch.forward_pass):
            self.finish()
        if self._batch is None and self._profilers.is_free:
            self._batch = _Batch(self._profilers.start(stacks=self._wants_stacks()))
            self._batch.profile.describe(tracelens_graph_capture={"version": VERSION})
        if self._batch is None or self._profilers.program_is_profiling or not self._batch.profile.covers_this_thread:
            return None
        self._batch.profile.pause(False)
        return self._batch

    def _wants_stacks(self) -> bool:
        if self._state.settings.stacks is not None:
            return self._state.settings.stacks
        return not self._state.in_server and log.seconds["stop"] + log.seconds["export"] < _STACKS_BUDGET_S

    @log.guarded("ending a capture's profile")
    def end(self, graph: int, *, succeeded: bool) -> None:
        with self._lock:
            capture = self.under_way.pop(graph, None)
            if capture is None:
                return
            if capture.annotation is not None:
                torch_api.close(capture.annotation)
            batch = self._batch
            if batch is None or batch is not capture.batch:
                if succeeded:
                    self._state.journal.write("capture", mark=capture.mark, file=None, by_program=capture.by_program)
                return
            if succeeded:
                batch.marks.append(capture.mark)
            if (frame := stack.forward_pass()) is None:
                self.finish()
            elif batch.profile.covers_this_thread and not self.under_way:
                batch.profile.pause()
                batch.forward_pass = stack.number_of(frame)
                stack.when_returns(frame, self.finish)

    def finish(self) -> None:
        """Ends and saves the profile, if no capture is under way in it and no op is open."""
        with self._lock:
            if not any(capture.batch for capture in self.under_way.values()):
                self.give_way()

    @log.guarded("saving a capture's profile")
    def give_way(self) -> None:
        """Ends and saves the profile even during a capture, since the program starts its own or exits."""
        with self._lock:
            batch = self._batch
            if batch is None or not batch.profile.can_stop_here:
                return
            by_program = batch.profile.handed_over
            if not by_program and any(capture.batch is batch for capture in self.under_way.values()):
                log.warn("a capture was cut short by the program's profiler or its exit, and is not saved")
            self._batch, name = None, None
            try:
                if not by_program:
                    cupti.stop(batch.profile)
                    name = self._save(batch) if batch.marks else None
            finally:
                for mark in batch.marks:
                    self._state.journal.write("capture", mark=mark, file=name, by_program=by_program)

    def _save(self, batch: _Batch) -> str:
        name = f"{FOLDER}/{file_name(f'graph_{next(self._numbers)}', batch.token)}"
        path = os.path.join(self._state.settings.folder, name)
        batch.profile.export(path)
        packing.pack_soon(path)
        return name
