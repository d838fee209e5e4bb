"""Profiles each graph's capture, marks its replays, and profiles replays on request."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import cupti, log, torch_api
from .patches import Function, replace
from .profiles import Profile, Profilers
from .state import State

CAPTURE_FOLDER = "capture"
_MARK = "_tracelens_mark"


@dataclass
class _Capture:
    mark: str
    profile: Profile | None = None
    annotation: torch_api.Range | None = None
    by_program: bool = False


class _AtThreadEnd:
    """Kept in a `threading.local`, it is freed on its thread as that ends."""

    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action

    def __del__(self) -> None:
        self._action()


def _file_name(stem: str) -> str:
    rank = torch_api.rank()
    return f"{stem}{'' if rank is None else f'_rank{rank}'}_pid{os.getpid()}.json.gz"


def _synchronise() -> None:
    if torch_api.torch.cuda.is_initialized():
        torch_api.torch.cuda.synchronize()


class Graphs:
    def __init__(self, state: State, on_profiler_change: Callable[[bool], object]) -> None:
        self._state = state
        self._profilers = Profilers(on_profiler_change, self._give_way)
        self._of_thread = threading.local()
        self.begin_process()

    def begin_process(self) -> None:
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._captures: dict[int, _Capture] = {}  # those under way, by their graph's id
        self._cupti_attached = False
        self._to_skip = self._state.settings.skip_replays
        self._wants_replays = self._state.settings.profile_replays > 0
        self._replay_profile: Profile | None = None
        self._profiled = 0

    def install(self) -> None:
        undo, graph = self._state.undo, torch_api.torch.cuda.CUDAGraph
        self._profilers.install(undo)
        replace(undo, graph, "capture_begin", self._wrap_capture_begin)
        replace(undo, graph, "capture_end", self._wrap_capture_end)
        replace(undo, graph, "replay", self._wrap_replay)
        self._state.at_exit.append(self._give_way)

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
            if not (torch_api.profiling or self._wants_replays or self._cupti_attached):
                return replay(graph, *args, **kwargs)
            self._before_replay()
            annotation = _open_mark(getattr(graph, _MARK, None))
            try:
                return replay(graph, *args, **kwargs)
            finally:
                if annotation is not None:
                    torch_api.close(annotation)
                self._after_replay()

        return replay_marked

    @log.guarded("starting a capture's profile")
    def _before_capture(self, graph: Any) -> None:
        with self._lock:
            if id(graph) in self._captures:  # torch will refuse this second beginning
                return
            capture = _Capture(f"tracelens_graph#{os.getpid()}-{os.urandom(6).hex()}")
            setattr(graph, _MARK, capture.mark)
            if self._replay_profile is not None:
                # The program is still starting up. A later profile of replays will take this one's place.
                self._end_replay_profile(again=True)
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
        names = (f"{CAPTURE_FOLDER}/{_file_name(f'graph_{number}')}" for number in self._numbers)
        name = next(name for name in names if not os.path.exists(os.path.join(folder, name)))
        profile.save(os.path.join(folder, name))
        return name

    def _stop(self, profile: Profile) -> None:
        cupti.stop(profile)
        self._cupti_attached = True

    @log.guarded("starting a profile of replays")
    def _before_replay(self) -> None:
        with self._lock:
            if self._captures or self._replay_profile is not None or self._profilers.program_is_profiling:
                return
            if not self._wants_replays:
                self._detach_cupti()
            elif self._to_skip:
                self._to_skip -= 1
            else:
                self._wants_replays, self._profiled = False, 0  # should it fail, it is not tried at every replay
                self._state.journal.expect_exit()
                _synchronise()
                self._replay_profile = self._profilers.start(all_threads=True)
                if self._replay_profile.has_one_thread and not hasattr(self._of_thread, "end"):
                    self._of_thread.end = _AtThreadEnd(self._after_thread)

    @log.guarded("saving a profile of replays")
    def _after_thread(self) -> None:
        """Torch crashes when a thread ends with its profile running."""
        if self._replay_profile is not None and self._replay_profile.can_stop_here:
            with self._lock:
                self._end_replay_profile()

    def _detach_cupti(self) -> None:
        """Once replays begin rather than after each capture: a server may capture thousands of graphs in a row."""
        self._cupti_attached = False
        if cupti.can_detach():
            cupti.detach(self._profilers)

    @log.guarded("saving a profile of replays")
    def _after_replay(self) -> None:
        with self._lock:
            if self._replay_profile is not None and self._replay_profile.can_stop_here:
                self._profiled += 1
                if self._profiled >= self._state.settings.profile_replays:
                    self._end_replay_profile()

    def _end_replay_profile(self, *, again: bool = False) -> None:
        profile = self._replay_profile
        if profile is None or not profile.can_stop_here:
            return
        self._replay_profile, self._wants_replays = None, again
        try:
            _synchronise()
        finally:
            self._stop(profile)
        name = _file_name("replay")
        profile.save(os.path.join(self._state.settings.folder, name))
        self._state.journal.write("replay_profile", file=name, replays=self._profiled)

    def _give_way(self) -> None:
        """Ends the recorder's profile, since the program starts one or exits."""
        with self._lock:
            self._end_replay_profile()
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
