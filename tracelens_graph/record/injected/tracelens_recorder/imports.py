"""Tells the recorder when the program has imported a module. The recorder itself imports none of them."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import log

Listener = Callable[[ModuleType], object]


class ImportWatcher:
    """A finder that finds nothing itself: it asks the others, and listens in on the loader that they give."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[Listener]] = {}
        self._by_test: list[tuple[Callable[[str], bool], Listener]] = []
        self._heard: set[str] = set()
        self._finding: set[tuple[int, str]] = set()

    def watch(self, name: str, listener: Listener) -> None:
        self._by_name.setdefault(name, []).append(listener)

    def watch_where(self, test: Callable[[str], bool], listener: Listener) -> None:
        self._by_test.append((test, listener))

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        self.catch_up()

    def stop(self) -> None:
        self._by_name, self._by_test = {}, []
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def catch_up(self) -> None:
        """Covers modules that came earlier than this finder, or through one that was put before it."""
        for name in list(sys.modules if self._by_test else self._by_name):
            module = None if name in self._heard else sys.modules.get(name)
            if type(module) is ModuleType and not getattr(module.__spec__, "_initializing", False):
                self.announce(name, module)

    def announce(self, name: str, module: ModuleType) -> None:
        self._heard.add(name)
        for listener in self._listeners(name):
            log.guarded(f"attaching to {name}")(listener)(module)

    def _listeners(self, name: str) -> list[Listener]:
        return [*self._by_name.get(name, ()), *(listener for test, listener in self._by_test if test(name))]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # Other hooks also ask every finder, this one included.
        search = (threading.get_ident(), name)
        if search in self._finding or not self._listeners(name):
            return None
        self._finding.add(search)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._finding.discard(search)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _AnnouncingLoader(spec, self)  # type: ignore[assignment]
        return spec


class _AnnouncingLoader:
    def __init__(self, spec: ModuleSpec, watcher: ImportWatcher) -> None:
        self._loader: Any = spec.loader
        self._spec: Any = spec
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        if self._spec.loader is self:
            self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._watcher.announce(self._spec.name, sys.modules.get(self._spec.name, module))
