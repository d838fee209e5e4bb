"""Attaches to the chosen targets as the program imports their modules."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import FrameType, FunctionType, ModuleType
from typing import Any

from . import discovery, log, lookup, torch_api
from .arguments import Named, Parameters
from .launchers import Launcher
from .patches import Diversion, Function, Rebinding, replace
from .registry import Target
from .state import State
from .triton_hooks import kernel_function, location_of

_Place = tuple[Target, str]  # a target and one of its locations


class _WithSettings(Parameters):
    """Parameters that also give a target's `settings`. An op's input cannot be text, so text goes into the name."""

    def __init__(self, declared: Parameters, settings: Sequence[str]) -> None:
        vars(self).update(vars(declared))
        self._settings = settings

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Named:
        bound = super().bind(args, kwargs)
        given, of_self = dict(bound), getattr(args[0], "__dict__", {}) if args else {}
        for setting in self._settings:
            name, value = setting.lstrip("_"), given.get(setting, of_self.get(setting))
            if type(value) is str and value.isidentifier():
                bound.append((f"{name}={value}", None))
            elif type(value) in (int, float, bool) and setting not in given:
                bound.append((f"self.{name}", value))
        return bound


class TargetHooks:
    def __init__(self, state: State, targets: Iterable[Target]) -> None:
        self._state = state
        self._places = [(target, location) for target in targets for location in target.locations]
        self._waiting: dict[_Place, ModuleType] = {}  # imported, but the attribute is not there yet
        self._attached: dict[int, tuple[object, Launcher]] = {}  # by identity, so that a re-export is wrapped once
        self._in_script: set[_Place] = set()

    def install(self) -> None:
        for place in self._places:
            self._state.imports.watch(place[1].partition(":")[0], partial(self._on_import, place))
        if self._state.settings.trace_all:
            in_scope = partial(discovery.is_candidate, self._state.settings.trace_packages)
            self._state.imports.watch_where(in_scope, self._discover)
        if self._script_places(_started_as()) and sys.gettrace() is None:
            sys.settrace(self._trace_script)
            self._state.undo.callback(self._stop_tracing)

    @log.guarded("looking for targets again")
    def retry(self) -> None:
        """For what no import announces: the script's own functions, and attributes that are set later."""
        self._state.imports.catch_up()
        self._attach_in_script()
        for place, module in list(self._waiting.items()):
            self._attach(place, module)
        if self._state.settings.trace_all:
            self._discover(sys.modules["__main__"])

    def _on_import(self, place: _Place, module: ModuleType) -> None:
        if not self._attach(place, module) and "__getattr__" in vars(module):
            replace(self._state.undo, module, "__getattr__", partial(self._wrap_lazy_lookup, place, module))

    def _attach(self, place: _Place, module: ModuleType) -> bool:
        target, location = place
        try:
            found = lookup.find(module, location.partition(":")[2])
        except lookup.NotFoundError as error:
            if self._waiting.get(place) is not module and module.__name__ != "__main__":
                self._state.journal.write("not_found", id=target.id, location=location, detail=str(error))
            self._waiting[place] = module
            return False
        self._activate(place, found)
        return True

    def _wrap_lazy_lookup(self, place: _Place, module: ModuleType, look_up: Function) -> Function:
        @log.guarded("attaching to a lazy attribute")
        def adopt(name: str, value: Any) -> None:
            if place in self._waiting and place[1].endswith(f":{name}") and isinstance(value, FunctionType):
                self._activate(place, lookup.checked(lookup.Found(module, name, value)))

        def look_up_and_adopt(name: str) -> Any:
            value = look_up(name)
            if not torch_api.is_compiling():
                adopt(name, value)
            return value

        return look_up_and_adopt

    def _activate(self, place: _Place, found: lookup.Found) -> None:
        target, location = place
        self._waiting.pop(place, None)
        write = partial(self._state.journal.write, id=target.id, location=location)
        if found.is_torch_op:
            write("skipped", detail="it is a torch op, which has its shapes in any profile")
        elif recorded_as := self._record_as(target, location, found):
            write("activated", target=recorded_as)
        else:
            write("skipped", detail="it is not in the allowlist")

    def _record_as(self, target: Target, location: str, found: lookup.Found) -> str | None:
        """The `target` that its calls will have in the journal, or None if the allowlist leaves it out."""
        if function := kernel_function(found.value):  # every Triton launch is hooked already
            return location_of(function) if self._state.allows(function.__name__) else None
        if target.kind == "decorator":
            self._hook_decorator(location, found.value)
            return location
        parameters = _WithSettings(Parameters.of(found.value), target.settings) if target.settings else None
        launcher = self._wrap(target.op or location.partition(":")[2], location, found, parameters)
        if launcher is None:
            return None
        launcher.discovered = False
        return launcher.target

    def _wrap(
        self, name: str, location: str, found: lookup.Found, parameters: Parameters | None = None, **traits: Any
    ) -> Launcher | None:
        if id(found.value) in self._attached:
            launcher = self._attached[id(found.value)][1]
            log.debug(f"{location}: already wrapped, as {launcher.target}")
            return launcher
        new = self._state.launcher(name, location, "python", parameters or Parameters.of(found.value), **traits)
        if new is None:
            return None
        if isinstance(found.value, FunctionType):
            self._state.patches.divert(found.value, new.wrap)
        else:
            rebinding = Rebinding(found.owner, found.name, found.value, new.wrap)
            self._state.patches.rebind(rebinding)
            self._attached[id(rebinding.wrapper)] = (rebinding.wrapper, new)
        self._attached[id(found.value)] = (found.value, new)
        log.debug(f"{location}: wrapped")
        return new

    def _hook_decorator(self, location: str, factory: FunctionType) -> None:
        """For `@factory(options)`, such as AITER's `compile_ops`. It is hooked even between profiles: it runs once."""

        def wrap_factory(make_decorator: Function) -> Function:
            def make(*args: Any, **kwargs: Any) -> Function:
                decorate = make_decorator(*args, **kwargs)

                def decorate_and_wrap(declaration: FunctionType) -> Any:
                    decorated = decorate(declaration)
                    self._wrap_decorated(location, declaration, decorated)
                    return decorated

                return decorate_and_wrap

            return make

        diversion = Diversion(factory, wrap_factory)
        diversion.apply()
        self._state.undo.callback(diversion.undo)

    @log.guarded("wrapping a decorated launcher")
    def _wrap_decorated(self, decorator: str, declaration: FunctionType, decorated: Any) -> None:
        if not isinstance(decorated, FunctionType):
            return
        package, name = decorator.partition(":")[0].partition(".")[0], declaration.__name__
        has_op = torch_api.torch is not None and hasattr(getattr(torch_api.torch.ops, package), name)
        found = lookup.Found(None, name, decorated)
        traits = {"emits_op": not has_op, "decorator": decorator}
        self._wrap(f"{package}::{name}", location_of(declaration), found, Parameters.of(declaration), **traits)

    def _discover(self, module: ModuleType) -> None:
        for name, function in discovery.launchers_in(self._state.settings.trace_packages, module):
            if id(function) not in self._attached:
                self._wrap(name, f"{module.__name__}:{name}", lookup.Found(module, name, function), discovered=True)

    def _script_places(self, names: Iterable[str]) -> list[_Place]:
        prefixes = tuple(f"{name}:" for name in ("__main__", *names))
        return [place for place in self._places if place[1].startswith(prefixes) and place not in self._in_script]

    def _attach_in_script(self) -> None:
        script = sys.modules["__main__"]
        for place in self._script_places(_names_of(script)):
            if self._attach(place, script):
                self._in_script.add(place)

    def _trace_script(self, frame: FrameType, event: str, _: object) -> Any:
        """Follows the script's top level line by line, until it has defined its targets."""
        if frame.f_code.co_name != "<module>" or frame.f_globals.get("__name__") != "__main__":
            return None
        log.guarded("attaching to the script")(self._attach_in_script)()
        waiting = self._script_places(_names_of(sys.modules["__main__"]))
        if any(location.partition(":")[2].partition(".")[0] in frame.f_code.co_names for _, location in waiting):
            return self._trace_script
        self._stop_tracing()
        return None

    def _stop_tracing(self) -> None:
        if sys.gettrace() == self._trace_script:
            sys.settrace(None)


def _started_as() -> list[str]:
    """What the script may be called, before it runs."""
    return [os.path.basename(argument).removesuffix(".py") for argument in sys.orig_argv[1:]]


def _names_of(script: ModuleType) -> list[str]:
    spec, path = getattr(script, "__spec__", None), getattr(script, "__file__", None)
    return [spec.name] if spec else [os.path.basename(path).removesuffix(".py")] if path else []
