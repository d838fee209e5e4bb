"""Finds the plugins of an analysis and runs their `register` functions."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType

from tracelens_graph.base.errors import TraceError
from tracelens_graph.options import PathLike
from tracelens_graph.plugins.plugin import Plugin, blaming

ENTRY_POINT_GROUP = "tracelens_graph.plugins"


def load_plugins(named: PathLike | Iterable[PathLike] | None) -> list[Plugin]:
    """Return the named plugins in order, then the installed ones. Each starts empty, so no analysis sees another's."""
    listed = [] if named is None else [named] if isinstance(named, str) or not isinstance(named, Iterable) else named
    sources = [*map(_source, listed), *((point.name, point.load) for point in _installed(tuple(sys.path)))]
    plugins = []
    for name, load in sources:
        plugins.append(plugin := Plugin(name))
        with blaming(plugin, "to load"):
            register = getattr(loaded := load(), "register", loaded)  # an entry point may name the function itself
            if not callable(register):
                raise TraceError("it has no function register(plugin)")
            register(plugin)
    return plugins


def _source(name: object) -> tuple[str, Callable[[], object]]:
    if not isinstance(name, str | os.PathLike):
        raise TraceError(f"plugins: expected a module's name or a .py file, found a {type(name).__name__}")
    if isinstance(name, str) and not name.endswith(".py"):
        return name, partial(_import, name)
    path = Path(name).expanduser()
    if not path.is_file():
        raise TraceError(f"{path}: no such plugin file")
    return path.name, partial(_run_file, path)


def _import(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise TraceError("no such module is installed; a file's name ends in .py") from None
        raise


def _run_file(path: Path) -> ModuleType:
    """Return the file as a new module, so that an edit shows in the next analysis."""
    module = ModuleType(f"tracelens_plugin_{path.stem}")
    module.__file__ = str(path.absolute())
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    return module


@cache
def _installed(search_path: tuple[str, ...]) -> list[EntryPoint]:
    """Return the entry points. Listing them reads every package's metadata, so it is done once per `sys.path`."""
    return sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name)
