"""Profiles a number of graph replays, for `--profile-replays`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from . import cupti, log, torch_api
from .profiles import Profile, Profilers, file_name
from .state import State


class _AtThreadEnd:
    """Kept in a `threading.local`, it is freed on its thread as that ends."""

    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action

    def __del__(self) -> None:
        self._action()


def _synchronise() -> None:
    if torch_api.torch.cuda.is_initialized():
        torch_api.torch.cuda.synchronize()


class Replays:
    """`Graphs` calls `before_replay` and `after_replay` while `wanted` is true and no capture is under way."""

    def __init__(self, state: State, profilers: Profilers) -> None:
        self._state = state
        self._profilers = profilers
        self._of_thread = threading.local()
        self.begin_process()

    def begin_process(self) -> None:
        self._lock = threading.RLock()
        self._to_skip = self._state.settings.skip_replays
        self._pending = self.wanted = self._state.settings.profile_replays > 0
        self._profile: Profile | None = None
        self._profiled = 0

    @log.guarded("ending a profile for a capture")
    def before_capture(self) -> None:
        """The program is still starting up. A later profile of replays will take this one's place."""
        with self._lock:
            self._end(again=True)

    @log.guarded("starting a profile of replays")
    def before_replay(self) -> None:
        with self._lock:
            if not self._pending or self._profilers.program_is_profiling:
                return
            if self._to_skip:
                self._to_skip -= 1
                return
            self._pending, self._profiled = False, 0  # should it fail, it is not tried at every replay
            self._state.journal.expect_exit()
            _synchronise()
            self._profile = self._profilers.start(all_threads=True)
            if self._profile.has_one_thread and not hasattr(self._of_thread, "end"):
                self._of_thread.end = _AtThreadEnd(self.give_way)  # torch crashes if its profile outlives the thread

    @log.guarded("saving a profile of replays")
    def after_replay(self) -> None:
        with self._lock:
            if self._profile is not None and self._profile.covers_this_thread:
                self._profiled += 1
                if self._profiled >= self._state.settings.profile_replays:
                    self._profile.when_stoppable(self.give_way)

    @log.guarded("saving a profile of replays")
    def give_way(self) -> None:
        """Ends the profile, since the program starts its own or exits."""
        with self._lock:
            self._end()

    def _end(self, *, again: bool = False) -> None:
        profile = self._profile
        if profile is None or not profile.can_stop_here:
            return
        self._profile = None
        self._pending = self.wanted = again
        try:
            _synchronise()
        finally:
            cupti.stop(profile)
        name = file_name("replay")
        profile.save(os.path.join(self._state.settings.folder, name))
        self._state.journal.write("replay_profile", file=name, replays=self._profiled)
        if not again and cupti.can_detach():
            cupti.detach(self._profilers)
