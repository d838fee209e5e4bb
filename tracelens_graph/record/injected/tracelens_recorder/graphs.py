"""Hooks into `torch.cuda.CUDAGraph`: each capture gets a profile, and each replay the mark of its capture."""

from __future__ import annotations

import threading
from typing import Any

from . import cupti, log, torch_api
from .captures import Captures
from .patches import Function, replace
from .profiles import Profilers
from .replays import ReplayHooks
from .state import State

_MARK = "_tracelens_mark"


class _Thread(threading.local):
    mark: torch_api.Range | None = None  # of the replay under way


class Graphs:
    def __init__(self, state: State, profilers: Profilers, replays: ReplayHooks) -> None:
        self._state = state
        self._profilers = profilers
        self._replays = replays
        self._captures = Captures(state, profilers)
        self._thread = _Thread()
        self._capturing = False  # from a capture until the next replay

    def begin_process(self) -> None:
        self._captures.begin_process()
        self._capturing = False

    def give_way(self) -> None:
        self._captures.give_way()

    def install(self) -> None:
        undo, module = self._state.undo, torch_api.torch.cuda.graphs
        # torch's own capture hooks run once the capture has begun: too late for a profile to see its beginning.
        replace(undo, module.CUDAGraph, "capture_begin", self._wrap_capture_begin)
        replace(undo, module.CUDAGraph, "capture_end", self._wrap_capture_end)
        if hasattr(module, "register_graph_replay_end_hook"):  # from torch 2.14
            undo.callback(module.register_graph_replay_start_hook(self._before_replay).remove)
            undo.callback(module.register_graph_replay_end_hook(self._after_replay).remove)
        else:
            replace(undo, module.CUDAGraph, "replay", self._wrap_replay)
        self._state.at_exit += [log.report_times, self.give_way]

    def _wrap_capture_begin(self, begin: Function) -> Function:
        def begin_profiled(graph: Any, *args: Any, **kwargs: Any) -> Any:
            self._before_capture(graph)
            try:
                return begin(graph, *args, **kwargs)
            except BaseException:
                self._captures.end(id(graph), succeeded=False)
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
                self._captures.end(id(graph), succeeded=succeeded)

        return end_profiled

    def _wrap_replay(self, replay: Function) -> Function:
        def replay_marked(graph: Any, *args: Any, **kwargs: Any) -> Any:
            if not (torch_api.profiling or self._replays.wanted or self._capturing):
                return replay(graph, *args, **kwargs)
            self._before_replay(graph)
            try:
                return replay(graph, *args, **kwargs)
            finally:
                self._after_replay(graph)

        return replay_marked

    @log.guarded("preparing a capture")
    def _before_capture(self, graph: Any) -> None:
        self._replays.before_capture()
        if not self._capturing:
            self._capturing = True
            self._state.begin_capturing()
        setattr(graph, _MARK, self._captures.begin(id(graph)))

    def _before_replay(self, graph: Any) -> None:
        if not self._captures.under_way:
            if self._capturing:
                self._end_capturing()
            if self._replays.wanted:
                self._replays.before_replay()
        if torch_api.profiling:
            self._thread.mark = torch_api.open_mark(getattr(graph, _MARK, None))

    def _after_replay(self, _: Any) -> None:
        if (mark := self._thread.mark) is not None:
            self._thread.mark = None
            torch_api.close(mark)
        if self._replays.wanted and not self._captures.under_way:
            self._replays.after_replay()

    @log.guarded("preparing the first replay")
    def _end_capturing(self) -> None:
        """Takes the recorder out of the program's way. Not after each capture: a server makes thousands in a row."""
        self._captures.finish()
        if self._profilers.is_free:
            self._capturing = False
            if cupti.is_attached and cupti.can_detach():
                cupti.detach(self._profilers)
            self._state.end_capturing()
            log.report_times()
