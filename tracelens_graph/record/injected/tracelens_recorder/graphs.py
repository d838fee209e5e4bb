"""Profiles each graph's capture, and marks its replays."""

from __future__ import annotations

import itertools
import os
import threading
from dataclasses import dataclass
from typing import Any

from . import cupti, log, torch_api
from .patches import Function, replace
from .profiles import Profile, Profilers, file_name
from .replays import Replays
from .state import State

CAPTURE_FOLDER = "capture"
_MARK = "_tracelens_mark"


@dataclass
class _Capture:
    mark: str
    profile: Profile | None = None
    annotation: torch_api.Range | None = None
    by_program: bool = False


class Graphs:
    def __init__(self, state: State, profilers: Profilers, replays: Replays) -> None:
        self._state = state
        self._profilers = profilers
        self._replays = replays
        self.begin_process()

    def begin_process(self) -> None:
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._captures: dict[int, _Capture] = {}  # those under way, by their graph's id
        self._cupti_attached = False

    def install(self) -> None:
        undo, graph = self._state.undo, torch_api.torch.cuda.CUDAGraph
        replace(undo, graph, "capture_begin", self._wrap_capture_begin)
        replace(undo, graph, "capture_end", self._wrap_capture_end)
        replace(undo, graph, "replay", self._wrap_replay)
        self._state.at_exit.append(self.give_way)

    def _wrap_capture_begin(self, begin: Function) -> Function:
        def begin_profiled(graph: Any, *args: Any, **kwargs: Any) -> Any:
            self._before_capture(graph)
            try:
                return begin(graph, *args, **kwargs)
            except BaseException:
                self._after_capture(graph, succeeded=False)
                raise

        return begin_profiled

    def _wrap_capture_end(self, end: Function) -> Function:
        def end_profiled(graph: Any, *args: Any, **kwargs: Any) -> Any:
            succeeded = False
            try:
                result = end(graph, *args, **kwargs)
                succeeded = True
                return result
            finally:
                self._after_capture(graph, succeeded=succeeded)

        return end_profiled

    def _wrap_replay(self, replay: Function) -> Function:
        def replay_marked(graph: Any, *args: Any, **kwargs: Any) -> Any:
            if not (torch_api.profiling or self._replays.wanted or self._cupti_attached):
                return replay(graph, *args, **kwargs)
            self._before_replay()
            annotation = _open_mark(getattr(graph, _MARK, None))
            try:
                return replay(graph, *args, **kwargs)
            finally:
                if annotation is not None:
                    torch_api.close(annotation)
                if self._replays.wanted and not self._captures:
                    self._replays.after_replay()

        return replay_marked

    @log.guarded("starting a capture's profile")
    def _before_capture(self, graph: Any) -> None:
        self._replays.before_capture()
        with self._lock:
            if id(graph) in self._captures:  # torch will refuse this second beginning
                return
            capture = _Capture(f"tracelens_graph#{os.getpid()}-{os.urandom(6).hex()}")
            setattr(graph, _MARK, capture.mark)
            self._captures[id(graph)] = capture
            capture.by_program = self._profilers.program_is_profiling
            if not (capture.by_program or torch_api.profiling):
                capture.profile = self._profilers.start(stacks=self._state.settings.stacks)
            capture.annotation = _open_mark(capture.mark)

    @log.guarded("saving a capture's profile")
    def _after_capture(self, graph: Any, *, succeeded: bool) -> None:
        with self._lock:
            capture = self._captures.pop(id(graph), None)
            if capture is None:
                return
            profile, name = self._stop_capture(capture), None
            try:
                if profile is not None and succeeded:
                    name = self._save_capture(profile)
            finally:
                if succeeded:
                    self._state.journal.write("capture", mark=capture.mark, file=name, by_program=capture.by_program)

    def _stop_capture(self, capture: _Capture) -> Profile | None:
        annotation, profile, capture.annotation, capture.profile = capture.annotation, capture.profile, None, None
        if annotation is not None:
            torch_api.close(annotation)
        if profile is not None:
            self._stop(profile)
        return profile

    def _save_capture(self, profile: Profile) -> str:
        folder = self._state.settings.folder
        names = (f"{CAPTURE_FOLDER}/{file_name(f'graph_{number}')}" for number in self._numbers)
        name = next(name for name in names if not os.path.exists(os.path.join(folder, name)))
        profile.save(os.path.join(folder, name))
        return name

    def _stop(self, profile: Profile) -> None:
        cupti.stop(profile)
        self._cupti_attached = True

    @log.guarded("preparing a replay")
    def _before_replay(self) -> None:
        if self._captures:
            return
        if self._replays.wanted:
            self._replays.before_replay()
        with self._lock:
            if self._cupti_attached and not (torch_api.profiling or self._profilers.program_is_profiling):
                self._detach_cupti()

    def _detach_cupti(self) -> None:
        """Once replays begin rather than after each capture: a server may capture thousands of graphs in a row."""
        self._cupti_attached = False
        if cupti.can_detach():
            cupti.detach(self._profilers)

    def give_way(self) -> None:
        """Ends the profiles of captures, since the program starts one or exits."""
        with self._lock:
            for capture in self._captures.values():
                if capture.profile is not None and capture.profile.can_stop_here:
                    self._stop_capture(capture)  # half a capture would link wrongly, so it is not saved
                    log.warn("a capture was cut short by the program's profiler or its exit, and is not saved")


@log.guarded("marking a graph")
def _open_mark(mark: str | None) -> torch_api.Range | None:
    if mark is None or not torch_api.profiling:
        return None
    annotation = torch_api.annotation(mark)
    annotation.__enter__()
    return annotation
