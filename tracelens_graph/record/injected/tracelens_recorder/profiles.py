"""The recorder's own profiles, and how they give way to the program's."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Callable
from typing import Any

from . import log, torch_api
from .patches import Function, replace


def file_name(stem: str) -> str:
    """The name of a profile's file, with this process's rank and id."""
    rank = torch_api.rank()
    return f"{stem}{'' if rank is None else f'_rank{rank}'}_pid{os.getpid()}.json.gz"


class Profilers:
    """Kineto has one session in a process. This knows whose it is."""

    def __init__(self, on_change: Callable[[bool], object], give_way: Callable[[], object]) -> None:
        self.program_is_profiling = False  # from its warm-up on, when nothing is collected yet
        self._on_change = on_change
        self._give_way = give_way
        self._starting_on: int | None = None  # the thread on which the recorder is starting its own

    def install(self, undo: contextlib.ExitStack) -> None:
        module = torch_api.torch.autograd.profiler
        replace(undo, module, "_prepare_profiler", self._wrap_prepare)
        replace(undo, module, "_enable_profiler", self._wrap_enable)
        replace(undo, module, "_disable_profiler", self._wrap_disable)
        undo.callback(self._set_running, False)

    def _wrap_prepare(self, prepare: Function) -> Function:
        def prepare_alone(*args: Any, **kwargs: Any) -> Any:
            self._claim()
            try:
                return prepare(*args, **kwargs)
            except BaseException:
                self.program_is_profiling = torch_api.profiling
                raise

        return prepare_alone

    def _wrap_enable(self, enable: Function) -> Function:
        def enable_with_ops(*args: Any, **kwargs: Any) -> Any:
            self._claim()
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
            try:
                return disable(*args, **kwargs)
            finally:
                self.program_is_profiling = False
                self._set_running(False)

        return disable_with_ops

    @log.guarded("giving way to the program's profiler")
    def _claim(self) -> None:
        if self._starting_on != threading.get_ident():
            self._give_way()
            self.program_is_profiling = True

    @log.guarded("following the profiler")
    def _set_running(self, running: bool) -> None:
        self._on_change(running)
        torch_api.profiling = running

    def start(self, *, stacks: bool = False, all_threads: bool = False) -> Profile:
        self._starting_on = threading.get_ident()
        try:
            return Profile(stacks, all_threads)
        finally:
            self._starting_on = None


class Profile:
    """A running profile. It avoids `torch.profiler`, whose first use imports Inductor and takes seconds."""

    def __init__(self, stacks: bool, all_threads: bool) -> None:
        torch = torch_api.torch
        options: dict[str, Any] = {"use_device": "cuda"} if torch.cuda.is_available() else {}
        self._thread: int | None = threading.get_ident()
        if all_threads:
            with contextlib.suppress(TypeError):  # older releases follow one thread only
                options["experimental_config"] = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
                self._thread = None
        self._profile = torch.autograd.profiler.profile(
            use_kineto=True, record_shapes=True, with_stack=stacks, **options
        )
        self._profile.__enter__()
        self._describe(stacks)

    @log.guarded("describing a profile")
    def _describe(self, stacks: bool) -> None:
        facts: dict[str, Any] = {"record_shapes": 1, "with_stack": int(stacks)}
        if (rank := torch_api.rank()) is not None:
            facts["distributedInfo"] = {"rank": rank}
        for name, value in facts.items():
            torch_api.torch.autograd._add_metadata_json(name, json.dumps(value))

    @property
    def has_one_thread(self) -> bool:
        return self._thread is not None

    @property
    def can_stop_here(self) -> bool:
        return self._thread in (None, threading.get_ident())

    def stop(self) -> None:
        self._profile.use_device = None  # or it would synchronise, which fails while a graph is being captured
        self._profile.__exit__(None, None, None)

    def save(self, path: str) -> None:
        """The file appears whole or not at all."""
        import gzip
        import shutil

        folder, name = os.path.split(path)
        os.makedirs(folder, exist_ok=True)
        plain, packed = (os.path.join(folder, f".{name}.{step}.tmp") for step in ("plain", "packed"))
        try:
            self._profile.export_chrome_trace(plain)
            with open(plain, "rb") as source, gzip.open(packed, "wb", compresslevel=3) as target:
                shutil.copyfileobj(source, target)
            os.replace(packed, path)
        finally:
            for leftover in (plain, packed):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(leftover)
