"""Stops and exports a profile on another thread, without the interpreter's lock.

The two take as long as a server's whole warm-up pass, and torch's Python bindings hold the lock throughout. So this
calls the C++ functions behind them, which torch exports in `torch/csrc/autograd/profiler_kineto.h`.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from . import torch_api

# A symbol spells its parameters' types, so one that has changed is not found. It does not spell the result's type,
# hence the list of releases. The result is returned as on x86-64.
_RELEASES = ("2.11.", "2.13.")
_MACHINE = "x86_64"
_PROFILER = "_ZN5torch8autograd8profiler"
_SYMBOLS = {
    "is_running": f"{_PROFILER}29isProfilerEnabledInMainThreadEv",
    "leave": f"{_PROFILER}28disableProfilerInChildThreadEv",
    "join": f"{_PROFILER}27enableProfilerInChildThreadEv",
    "stop": f"{_PROFILER}15disableProfilerEv",
    "export": f"{_PROFILER}14ProfilerResult4saveERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
    "destroy": f"{_PROFILER}14ProfilerResultD1Ev",
    "free": "_ZdlPv",
}


@functools.cache
def _functions() -> dict[str, Any]:
    """The C++ functions by their names here. Empty unless this torch is known to have them all."""
    import ctypes

    torch = torch_api.torch
    if os.uname().machine != _MACHINE or torch.version.hip or not str(torch.__version__).startswith(_RELEASES):
        return {}
    library = ctypes.CDLL(torch._C.__file__)
    if not all(hasattr(library, symbol) for symbol in _SYMBOLS.values()):
        return {}
    functions = {name: library[symbol] for name, symbol in _SYMBOLS.items()}
    functions["is_running"].restype = ctypes.c_bool
    return functions


def is_possible() -> bool:
    """Whether this thread has a profile that it can leave. A C++ error in the calls below would end the process."""
    return bool(_functions() and _functions()["is_running"]() and torch_api.torch.autograd._profiler_enabled())


def leave() -> None:
    """Takes this thread out of its profile. No profile may start until `stopped` has run."""
    _functions()["leave"]()


@contextlib.contextmanager
def stopped() -> Iterator[Callable[[str], None]]:
    """Stops the profile that a thread has left, and gives a function that writes it to a path, once."""
    import ctypes

    def write(path: str) -> None:
        name = os.fsencode(path)
        # libstdc++'s std::string: address, length and spare room.
        string = (ctypes.c_char_p * 4)(name, ctypes.c_char_p(len(name)))
        functions["export"](result, string)

    functions, result = _functions(), ctypes.c_void_p()
    functions["join"]()
    functions["stop"](ctypes.byref(result))
    try:
        yield write
    finally:
        functions["destroy"](result)
        functions["free"](result)
