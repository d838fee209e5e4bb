"""Detaches CUPTI, which stays attached after a profile and slows every later replay."""

from __future__ import annotations

import os
import time

from . import log, torch_api
from .profiles import Profile, Profilers

_SWITCH = "TEARDOWN_CUPTI"  # Kineto reads it each time that a profile stops
_THREADS = "/proc/self/task"
_OLDEST_SAFE = (12, 6)  # before this CUDA, PyTorch reports crashes when CUPTI attaches again to a process with graphs
_PATIENCE_S = 3.0

is_attached = False  # by a profile of the recorder's


def can_detach() -> bool:
    """Not where the user or torch has decided for or against it."""
    torch = torch_api.torch
    if _SWITCH in os.environ or not torch.version.cuda or not torch.cuda.is_available():
        return False
    return os.path.isdir(_THREADS) and tuple(map(int, torch.version.cuda.split(".")[:2])) >= _OLDEST_SAFE


def detach(profilers: Profilers) -> None:
    """Kineto detaches only as a profile stops, so this runs an empty one."""
    if not profilers.is_free:
        return
    with log.timed("detach"):
        profile = profilers.start()
        os.environ[_SWITCH] = "1"
        try:
            stop(profile)
        finally:
            del os.environ[_SWITCH]


def stop(profile: Profile) -> None:
    """Kineto detaches on a new thread, at some later CUDA call. Unless we wait, that can fall into the next profile."""
    global is_attached
    is_attached = os.environ.get(_SWITCH) != "1"
    if is_attached or not torch_api.torch.version.cuda or not os.path.isdir(_THREADS):
        profile.stop()
        return
    before = set(os.listdir(_THREADS))
    profile.stop()
    new = set(os.listdir(_THREADS)) - before
    deadline = time.monotonic() + _PATIENCE_S
    while new and new <= set(os.listdir(_THREADS)) and time.monotonic() < deadline:
        torch_api.torch.cuda.is_current_stream_capturing()  # a call that is allowed at any time
        time.sleep(0.001)
    log.debug("CUPTI detached" if time.monotonic() < deadline else "CUPTI did not detach in time")
