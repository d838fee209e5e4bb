"""Tells `Snapshots` of graph captures and replays. In a program that is no known server, each replay is a step."""

from __future__ import annotations

import threading
from collections.abc import Callable

from . import log
from .loads import UNKNOWN
from .snapshots import Snapshots
from .steps import StepHooks


class _AtThreadEnd:
    """Kept in a `threading.local`, it is freed on its thread as that ends."""

    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action

    def __del__(self) -> None:
        self._action()


class ReplayHooks:
    """`Graphs` calls `before_replay` and `after_replay` while `wanted` is true and no capture is under way."""

    def __init__(self, snapshots: Snapshots, steps: StepHooks) -> None:
        self._snapshots = snapshots
        self._steps = steps
        self._of_thread = threading.local()

    @property
    def wanted(self) -> bool:
        return self._snapshots.active

    def before_capture(self) -> None:
        if self._snapshots.running:
            self._steps.end_mark()
            self._snapshots.interrupt("capture")
        if not self._snapshots.server:
            self._steps.warn_of_unknown_server()
            self._snapshots.listen()

    @log.guarded("starting a profile of replays")
    def before_replay(self) -> None:
        snapshots, load = self._snapshots, self._steps.load
        if snapshots.server:
            snapshots.before_replay(real=load is not None and not load.internal, as_step=None)
            return
        snapshots.before_replay(real=True, as_step=UNKNOWN)
        job = snapshots.running
        if job and job.profile and job.profile.has_one_thread and not hasattr(self._of_thread, "end"):
            # Torch crashes when a thread ends with its profile running.
            self._of_thread.end = _AtThreadEnd(lambda: snapshots.interrupt("exit"))

    @log.guarded("saving a profile of replays")
    def after_replay(self) -> None:
        job = self._snapshots.running
        if not self._snapshots.server and job and job.profile and job.is_over:
            job.profile.when_stoppable(self._snapshots.end_if_complete)
