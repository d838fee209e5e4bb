"""A server's steps: the wrappers that the modules in `servers` put on it, and the marks that they write."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from . import control, log, torch_api
from .frame_room import call_with_room
from .loads import UNKNOWN, Load
from .patches import Function, Wrap, replace
from .snapshots import METADATA_KEY, METADATA_VERSION, Snapshots
from .state import State

CONFIG = "config.json"
Derive = Callable[[Load], Load]


class StepHooks:
    def __init__(self, state: State, snapshots: Snapshots) -> None:
        self._state = state
        self.snapshots = snapshots
        self.load: Load | None = None  # of the latest step; None if nothing was following it
        self._number = 0
        self._mark: torch_api.Range | None = None
        self._marked: Load | None = None

    def is_first_sight(self, worker: Any) -> bool:
        """False for an object that has its hooks already, and warms up or starts its loop again."""
        is_new, worker._tracelens_hooked = not hasattr(worker, "_tracelens_hooked"), True
        return is_new

    def hook(self, owner: Any, name: str, wrap: Wrap) -> None:
        replace(self._state.undo, owner, name, wrap)

    def watch(self, module_name: str, class_name: str, needs: tuple[str, ...], attach: Callable[[Any], None]) -> None:
        """Calls `attach` with a server's class once it is imported, if it has the methods in `needs`."""
        package = module_name.partition(".")[0]
        self._state.server_packages.append(package)

        def on_import(module: Any) -> None:
            owner = getattr(module, class_name, None)
            if missing := [name for name in needs if not hasattr(owner, name)]:
                log.debug(f"{module_name} has no {class_name}.{missing[0]}")
                return
            self.hook(owner, "__init__", self.preceded_by(lambda _: self._starting(package)))
            attach(owner)

        self._state.imports.watch(module_name, on_import)

    def _starting(self, package: str) -> None:
        """From now on replays are the server's warm-up, unless they come in a step."""
        self.snapshots.server.update(server=package, release=_release(package))
        self.snapshots.warming_up = True
        self.snapshots.listen()
        log.debug(f"{package} {_release(package)} is starting")

    def warn_of_unknown_server(self) -> None:
        """For a process that captures graphs although no server has started in it."""
        for package in sys.modules.keys() & self._state.server_packages:
            log.warn(
                f"the steps of {package} {_release(package)} were not found, so they get no marks. Profiles count "
                "graph replays instead, and `report` needs --context-length"
            )

    def serving(self, read_facts: Callable[[], dict[str, Any]], read_config: Callable[[], dict[str, Any]]) -> None:
        """The server has warmed up: keeps what is known of it and of its model."""
        self.snapshots.server.update(log.guarded("reading the server's settings")(read_facts)() or {})
        self._keep_config(read_config)
        self.snapshots.warming_up = False
        log.debug(f"serving: {json.dumps(self.snapshots.server, default=str)}")

    @log.guarded("keeping the model's config")
    def _keep_config(self, read_config: Callable[[], dict[str, Any]]) -> None:
        path = os.path.join(self._state.settings.folder, CONFIG)
        if not os.path.exists(path):  # it may be the user's, or another rank's
            served = {"version": METADATA_VERSION, **self.snapshots.server}
            control.write_json(path, {**read_config(), METADATA_KEY: served})

    @staticmethod
    def preceded_by(action: Callable[[Any], object]) -> Wrap:
        """Wraps a long-running method so that `action` gets the object first."""
        attempt = log.guarded("attaching to the server")(action)

        def wrap(method: Function) -> Function:
            def preceded(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
                attempt(owner)
                return call_with_room(method, owner, *args, **kwargs)

            return preceded

        return wrap

    def step(self, read_load: Callable[..., Load | None], first: Derive = lambda load: load) -> Wrap:
        """Wraps the function that runs one step.

        `read_load` gets its arguments, and returns None if the model will not run. `first` gives the first mark.
        """
        snapshots = self.snapshots

        def wrap(run: Function) -> Function:
            def run_step(*args: Any, **kwargs: Any) -> Any:
                self._number += 1
                if not (snapshots.active or torch_api.profiling):
                    self.load = None
                    return run(*args, **kwargs)
                snapshots.enter_call()
                try:
                    self.load = _read(read_load, args, kwargs)
                    snapshots.before_step(self._number, self.load)
                    self._begin_mark(first)
                    return run(*args, **kwargs)
                finally:
                    self.end_mark()
                    snapshots.leave_call()

            return run_step

        return wrap

    def part(self, during: Derive | None = None, after: Derive | None = None) -> Wrap:
        """Wraps a function that does part of a step. `during` and `after` give new marks from the step's load."""
        snapshots = self.snapshots

        def wrap(run: Function) -> Function:
            def run_part(*args: Any, **kwargs: Any) -> Any:
                if not torch_api.profiling:
                    return run(*args, **kwargs)
                is_nested = self._mark is not None
                snapshots.enter_call()
                try:
                    self._begin_mark(during)
                    result = run(*args, **kwargs)
                    self._begin_mark(after)
                    return result
                finally:
                    if not is_nested:
                        self.end_mark()
                    snapshots.leave_call()

            return run_part

        return wrap

    @log.guarded("marking a step")
    def _begin_mark(self, derive: Derive | None) -> None:
        if derive is None or self.load in (None, UNKNOWN) or not torch_api.profiling:
            return
        assert self.load is not None
        load = self.load if self.load.phase == "idle" else derive(self.load)
        if load != self._marked:
            self.end_mark()
            mark = torch_api.annotation(load.mark())
            mark.__enter__()
            self._mark, self._marked = mark, load

    def end_mark(self) -> None:
        """Also called when any profiler starts or stops: a range must not stay open into the next profile."""
        mark, self._mark, self._marked = self._mark, None, None
        if mark is not None:
            torch_api.close(mark)


def _read(read_load: Callable[..., Load | None], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Load | None:
    try:
        return read_load(*args, **kwargs)
    except Exception as error:
        message = f"this server's batches cannot be read, so its steps get no marks and no times: {error!r}"
        log.warn(message, key="reading a batch", traceback=log.verbose)
        return UNKNOWN


def _release(package: str) -> str:
    return str(getattr(sys.modules.get(package), "__version__", "unknown"))
