"""What the Python stack says about open ops, and a way to act when one of its functions returns."""

from __future__ import annotations

import functools
import itertools
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

# The modules whose functions keep an op open while they call the program's code.
_OPS = (
    r"torch\.(_ops|_library|_dynamo|_inductor(?!\.compile_worker)|_functorch|autograd\.(function|graph)|utils\._python_dispatch)\b"
    r"|tracelens_recorder\.(launchers|triton_hooks)$"
)
# Cached by module, since each capture walks the whole stack twice.
_RUNS_OP = functools.cache(re.compile(_OPS).match)
_RUNS_MODEL = functools.cache(re.compile(_OPS + r"|torch\.(nn\.modules\.module|fx\.graph_module)$").match)
_numbers = itertools.count()


def op_frames(frame: FrameType | None) -> list[FrameType]:
    """The frames around this one in which an op may be open, outermost first."""
    return list(_frames_in(_RUNS_OP, frame))[::-1]


def forward_pass() -> FrameType | None:
    """The outermost call of a module, a compiled function or an op on this thread's stack."""
    return next(reversed(list(_frames_in(_RUNS_MODEL, sys._getframe()))), None)


def _frames_in(is_wanted: Callable[[str], object], frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        if is_wanted(str(frame.f_globals.get("__name__"))) or frame.f_code.co_name == "__torch_dispatch__":
            yield frame
        frame = frame.f_back


def number_of(frame: FrameType) -> int:
    """A number that no other call has. A frame's id is reused, and a reference would keep its tensors alive."""
    return _tag_of(frame).number


def when_returns(frame: FrameType, action: Callable[[], object]) -> None:
    """Runs the action once, as the frame is freed: when it returns or, if a traceback holds it, later."""
    _tag_of(frame).actions[action] = None


def _tag_of(frame: FrameType) -> _Tag:
    tag = frame.f_trace
    if not isinstance(tag, _Tag):
        frame.f_trace = tag = _Tag(tag)
    return tag


class _Tag:
    """Lives in a frame's `f_trace`, which costs nothing unless a debugger is tracing, and dies with the frame."""

    def __init__(self, trace: Callable[..., Any] | None) -> None:
        self.number = next(_numbers)
        self.actions: dict[Callable[[], object], None] = {}
        self._trace = trace

    def __call__(self, *event: Any) -> _Tag:
        if self._trace is not None:
            self._trace = self._trace(*event) or self._trace
        return self

    def __del__(self) -> None:
        try:
            for action in self.actions:
                action()
        except (KeyboardInterrupt, SystemExit) as request:
            _raise_soon(type(request))


def _raise_soon(error: type[BaseException]) -> None:
    """Python drops what `__del__` raises, and a signal handler's request to stop must not be lost."""
    import ctypes

    arguments = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(error)
    threading.Timer(0.01, ctypes.pythonapi.PyThreadState_SetAsyncExc, arguments).start()
