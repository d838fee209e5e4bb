"""Changes to the program's objects, each of which can be taken back."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from . import dynamo, log

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]

_SLOT = "_tracelens_wrapper"
_TRAMPOLINE = """
def enclose():
    {cells} = None
    def trampoline(*args, {slot}=None, **kwargs):
        {declaration}
        return {slot}(*args, **kwargs)
    return trampoline
"""


def replace(undo: contextlib.ExitStack, owner: Any, name: str, wrap: Wrap) -> None:
    """Wraps an attribute until `undo` closes. A wrapper that someone put around ours stays."""
    original = getattr(owner, name)
    wrapper = functools.wraps(original)(wrap(original))
    setattr(owner, name, wrapper)

    @undo.callback
    def put_back() -> None:
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)


@functools.cache
def _trampoline(free_variables: int) -> CodeType:
    """Code that hands its arguments on. A function takes only code with as many free variables as its own."""
    cells = [f"cell{number}" for number in range(free_variables)]
    declaration = f"nonlocal {', '.join(cells)}" if cells else ""
    source = _TRAMPOLINE.format(cells=" = ".join(["_", *cells]), slot=_SLOT, declaration=declaration)
    namespace: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), namespace)
    code: CodeType = namespace["enclose"]().__code__
    dynamo.run_eagerly(code)
    return code


class Diversion:
    """Swaps a function's code and keeps the object, so that every holder is caught: imports, tables, instances."""

    def __init__(self, function: FunctionType, wrap: Wrap) -> None:
        self.function = function
        self.applied = False
        code, defaults, closure = function.__code__, function.__defaults__, function.__closure__
        self._original = FunctionType(code, function.__globals__, function.__name__, defaults, closure)
        self._original.__kwdefaults__ = function.__kwdefaults__
        for name in ("__qualname__", "__module__", "__doc__"):
            setattr(self._original, name, getattr(function, name))
        self._wrapper = wrap(self._original)
        # `inspect` reads these before it reads the code.
        disguise = {"__wrapped__": self._original, "__signature__": inspect.signature(function)}
        self._disguise = {name: value for name, value in disguise.items() if name not in vars(function)}

    def apply(self) -> None:
        # In this order, a call from another thread works at every step.
        function = self.function
        vars(function).update(self._disguise)
        function.__kwdefaults__ = {**(self._original.__kwdefaults__ or {}), _SLOT: self._wrapper}
        function.__code__ = _trampoline(len(function.__closure__ or ()))
        self.applied = True

    def undo(self) -> None:
        function = self.function
        function.__code__ = self._original.__code__
        function.__kwdefaults__ = self._original.__kwdefaults__
        for name in self._disguise:
            vars(function).pop(name, None)
        dynamo.forget(function)
        self.applied = False


class Rebinding:
    """For callables without Python code: each module's name for one is bound to a wrapper."""

    def __init__(self, owner: Any, name: str, original: Function, wrap: Wrap) -> None:
        self.original = original
        self.wrapper: Any = wrap(original)
        self._member = (owner, name, inspect.getattr_static(owner, name)) if isinstance(owner, type) else None
        self._holder = None if isinstance(owner, type) else vars(owner)
        self._name = name
        if self._member or inspect.isbuiltin(original) or inspect.ismethod(original):
            functools.update_wrapper(self.wrapper, original)
        else:
            self.wrapper = _CallableProxy(original, self.wrapper)

    def switch_owner(self, applied: bool) -> None:
        if self._holder is not None:
            self._holder[self._name] = self.wrapper if applied else self.original
        elif self._member is not None:
            owner, name, member = self._member
            binds = hasattr(member, "__get__") and not isinstance(member, staticmethod)
            setattr(owner, name, (self.wrapper if binds else staticmethod(self.wrapper)) if applied else member)


class _CallableProxy:
    def __init__(self, original: Function, wrapper: Function) -> None:
        self.__wrapped__ = original
        self._wrapper = wrapper

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


def _rebind(rebindings: Iterable[Rebinding], applied: bool) -> None:
    replacements = {}
    for rebinding in rebindings:
        log.guarded("rebinding a launcher")(rebinding.switch_owner)(applied)
        old, new = (rebinding.original, rebinding.wrapper) if applied else (rebinding.wrapper, rebinding.original)
        replacements[id(old)] = new
    for module in list(sys.modules.values()) if replacements else ():
        # Not `vars`, which would make a lazy module load.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        if not replacements.keys().isdisjoint(map(id, names.values())):
            names.update({name: replacements[id(old)] for name, old in list(names.items()) if id(old) in replacements})


class LauncherPatches:
    """The wrappers of launchers: in place all the time, or only while a profiler runs."""

    def __init__(self, always: bool) -> None:
        self._always = self._applied = always
        self._diversions: list[Diversion] = []
        self._rebindings: list[Rebinding] = []
        self._lock = threading.RLock()

    def after_fork(self) -> None:
        self._lock = threading.RLock()  # its holder may not have come along

    def divert(self, function: FunctionType, wrap: Wrap) -> None:
        with self._lock:
            self._diversions.append(Diversion(function, wrap))
            self._switch(self._diversions[-1])

    def rebind(self, rebinding: Rebinding) -> None:
        with self._lock:
            self._rebindings.append(rebinding)
            if self._applied:
                _rebind([rebinding], True)

    def keep_applied(self, always: bool) -> None:
        """Puts the wrappers in place for good, or takes them out until the next profile."""
        with self._lock:
            self._always = False
            self.follow_profiler(always)
            self._always = always

    def follow_profiler(self, running: bool) -> None:
        with self._lock:
            if not self._always and running != self._applied:
                self._applied = running
                for diversion in self._diversions:
                    self._switch(diversion)
                _rebind(self._rebindings, running)

    def _switch(self, diversion: Diversion) -> None:
        if diversion.applied == self._applied:
            return
        if dynamo.has_traced(diversion.function):
            log.debug(f"{diversion.function.__qualname__}: left as it is, or torch.compile would compile it again")
        elif self._applied:
            diversion.apply()
        else:
            diversion.undo()

    def remove(self) -> None:
        with self._lock:
            for diversion in self._diversions:
                diversion.undo()
            _rebind(self._rebindings, False)
            self._always, self._applied = True, False
