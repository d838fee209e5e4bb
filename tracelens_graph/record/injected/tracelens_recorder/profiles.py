"""The recorder's own profiles, and how they give way to the program's."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from . import log, packing, stack, torch_api
from .patches import Function, replace

_KINETO_CONFIG = "KINETO_CONFIG"


def file_name(stem: str, token: str = "") -> str:
    """The name of a profile's file, with this process's rank and id."""
    rank = torch_api.rank()
    return f"{stem}{'' if rank is None else f'_rank{rank}'}_pid{os.getpid()}{token and '_'}{token}.json.gz"


def raise_kineto_limits(undo: contextlib.ExitStack) -> None:
    """Points Kineto to `kineto.conf`, unless the user configures it. It reads the variable once, as torch loads."""
    if not (os.environ.keys() & {_KINETO_CONFIG, "KINETO_USE_DAEMON"} or os.path.exists("/etc/libkineto.conf")):
        os.environ[_KINETO_CONFIG] = os.path.join(os.path.dirname(__file__), "kineto.conf")
        undo.callback(os.environ.pop, _KINETO_CONFIG, None)


class Profilers:
    """Kineto has one session in a process. This knows whose it is."""

    def __init__(self, on_change: Callable[[bool], object], give_way: Callable[[], object]) -> None:
        self.program_is_profiling = False  # from its warm-up on, when nothing is collected yet
        self.before_start: Callable[[], object] = lambda: None  # ends a profile that only waits for more captures
        self._on_change = on_change
        self._give_way = give_way
        self._starting_on: int | None = None  # the thread on which the recorder is starting its own
        self._own: Profile | None = None

    def install(self, undo: contextlib.ExitStack) -> None:
        module = torch_api.torch.autograd.profiler
        replace(undo, module, "_prepare_profiler", self._wrap_prepare)
        replace(undo, module, "_enable_profiler", self._wrap_enable)
        replace(undo, module, "_disable_profiler", self._wrap_disable)
        undo.callback(self._set_running, False)

    @property
    def is_free(self) -> bool:
        return self._own is None and not self.program_is_profiling

    def _wrap_prepare(self, prepare: Function) -> Function:
        def prepare_alone(*args: Any, **kwargs: Any) -> Any:
            if self._claim():
                return None
            try:
                return prepare(*args, **kwargs)
            except BaseException:
                self.program_is_profiling = torch_api.profiling
                raise

        return prepare_alone

    def _wrap_enable(self, enable: Function) -> Function:
        def enable_with_ops(*args: Any, **kwargs: Any) -> Any:
            if self._claim():
                return None
            was_running = torch_api.profiling
            self._set_running(True)  # first, so that the wrapping is not in the profile
            try:
                return enable(*args, **kwargs)
            except BaseException:
                self._set_running(was_running)
                self.program_is_profiling = was_running
                raise

        return enable_with_ops

    def _wrap_disable(self, disable: Function) -> Function:
        def disable_with_ops(*args: Any, **kwargs: Any) -> Any:
            torch_api.end_ranges()  # a server may stop its profiler inside a step that the recorder has marked
            try:
                return disable(*args, **kwargs)
            finally:
                self.program_is_profiling, self._own = False, None
                self._set_running(False)

        return disable_with_ops

    @log.guarded("giving way to the program's profiler")
    def _claim(self) -> bool:
        """Ends the recorder's profile for the program's. True if an open op forbids that: the program then gets it."""
        if self._starting_on == threading.get_ident():
            return False
        if not self.program_is_profiling:
            self._give_way()
        self.program_is_profiling = True
        if self._own is None or not self._own.covers_this_thread:
            return False
        log.warn("the program starts its profiler inside an op, so it gets the recorder's running profile")
        self._own.hand_over()
        return True

    @log.guarded("following the profiler")
    def _set_running(self, running: bool) -> None:
        self._on_change(running)
        torch_api.profiling = running

    def start(self, *, stacks: bool = False, all_threads: bool = False) -> Profile:
        self.before_start()
        if not self.is_free:
            raise RuntimeError("another profile is running")
        self._starting_on = threading.get_ident()
        try:
            with log.timed("start"):
                self._own = Profile(stacks, all_threads)
            return self._own
        finally:
            self._starting_on = None


class Profile:
    """A running profile. It avoids `torch.profiler`, whose first use imports Inductor and takes seconds.

    It cannot be stopped while one of its ops is open: if another profile ran when that op ended, torch would write the
    end time to freed memory.
    """

    def __init__(self, stacks: bool, all_threads: bool) -> None:
        torch = torch_api.torch
        options: dict[str, Any] = {"use_device": "cuda"} if torch.cuda.is_available() else {}
        self._thread: int | None = threading.get_ident()
        if all_threads:
            with contextlib.suppress(TypeError):  # older releases follow one thread only
                options["experimental_config"] = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
                self._thread = None
        self._earlier_ops = set(map(stack.number_of, self._op_frames()))
        self._paused = self.handed_over = False
        self._profile = torch.autograd.profiler.profile(
            use_kineto=True, record_shapes=True, with_stack=stacks, **options
        )
        self._profile.__enter__()
        self._ranges = contextlib.ExitStack()
        torch_api.follow_ranges(self._ranges)
        if not self.has_one_thread:
            torch_api.keep_inductors_inputs(self._ranges)
        self.describe(record_shapes=1, with_stack=int(stacks))
        if (rank := torch_api.rank()) is not None:
            self.describe(distributedInfo={"rank": rank})

    @log.guarded("describing a profile")
    def describe(self, **facts: Any) -> None:
        """Adds top-level keys to the profile's file."""
        for name, value in facts.items():
            torch_api.torch.autograd._add_metadata_json(name, json.dumps(value))

    @property
    def has_one_thread(self) -> bool:
        return self._thread is not None

    @property
    def covers_this_thread(self) -> bool:
        return self._thread in (None, threading.get_ident())

    @property
    def can_stop_here(self) -> bool:
        return self.handed_over or (self.covers_this_thread and self._open_op() is None)

    def when_stoppable(self, action: Callable[[], object]) -> None:
        """Runs the action now or, on the op's thread, when the open op has returned. It must not raise."""
        frame = self._open_op() if self.covers_this_thread else None
        if frame is None:
            action()
        else:
            stack.when_returns(frame, partial(self.when_stoppable, action))

    def _op_frames(self) -> list[FrameType]:
        # Not kept in a variable: a frame that refers to itself is freed only by the garbage collector.
        if self.has_one_thread:
            return stack.op_frames(sys._getframe())
        return [frame for top in sys._current_frames().values() for frame in stack.op_frames(top)]

    def _open_op(self) -> FrameType | None:
        return next((frame for frame in self._op_frames() if stack.number_of(frame) not in self._earlier_ops), None)

    def pause(self, paused: bool = True) -> None:
        """While paused, the ops that begin on this thread are left out. That saves most of their cost."""
        if paused != self._paused:
            self._paused = paused
            torch_api.collect_ops(not paused)

    def hand_over(self) -> None:
        """Leaves it to the program, whose profiler will stop it."""
        self.pause(False)
        self._ranges.close()
        self.handed_over = True

    def stop(self) -> None:
        if self.handed_over:
            return
        if not self.can_stop_here:
            raise RuntimeError("a profile can be stopped only on its thread, and outside its ops")
        self._ranges.close()
        self.pause(False)
        if self._profile.use_device and getattr(torch_api.torch.autograd, "_is_kineto_stopped", bool)():
            log.warn(f"a profile is cut short: raise ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB in the file of {_KINETO_CONFIG}")
        self._profile.use_device = None  # or it would synchronise, which fails while a graph is being captured
        with log.timed("stop"):
            self._profile.__exit__(None, None, None)

    def export(self, path: str) -> None:
        """Writes plain JSON, and frees the events. The file appears whole or not at all."""
        if self.handed_over:
            raise RuntimeError("the program's profiler has taken this profile")
        with log.timed("export"), packing.replacing(path) as draft:
            self._profile.export_chrome_trace(draft)
            self._profile.kineto_results = None

    def save(self, path: str) -> None:
        self.export(path)
        packing.pack(path)
