"""The recorder's messages. Each appears once in a process, and no error gets past `guarded`."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    import logging

_P = ParamSpec("_P")
_R = TypeVar("_R")

verbose = False
seconds: defaultdict[str, float] = defaultdict(float)  # where the recorder's time went
_times: Counter[str] = Counter()
_said: set[str] = set()


@functools.cache
def _logger() -> logging.Logger:
    import logging

    # Outside logging's tree, so that the program's configuration neither silences nor repeats it.
    logger = logging.Logger("tracelens_recorder")
    logger.addHandler(logging.StreamHandler(sys.stderr))
    return logger


def warn(message: str, *, key: str = "", traceback: bool = False) -> None:
    if (key or message) not in _said:
        _said.add(key or message)
        _logger().warning("tracelens-graph[%d]: %s", os.getpid(), message, exc_info=traceback)


def debug(message: str) -> None:
    if verbose:
        warn(message)


@contextlib.contextmanager
def timed(task: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds[task] += time.perf_counter() - start
        _times[task] += 1


def report_times() -> None:
    if verbose and _times:
        debug("time spent: " + ", ".join(f"{task} {seconds[task]:.3f} s ({n}x)" for task, n in list(_times.items())))


def guarded(doing: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R | None]]:
    """An error in the decorated function is logged the first time, and the call returns None."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R | None]:
        def attempt(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                warn(f"error while {doing}; the program goes on: {error!r}", key=doing, traceback=verbose)
                return None

        return attempt

    return decorate
