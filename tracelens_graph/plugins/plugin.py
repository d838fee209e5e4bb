"""One plugin, and the additions that it registers."""

import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from perf_models import DType, Model
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import printable, shorten

_CATEGORY_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")  # it becomes part of a file's name
_NOT_A_PLUGIN = {"tracelens_graph", "perf_models", *sys.stdlib_module_names}


@dataclass(frozen=True)
class InputTensor:
    """An input tensor, as the profiler recorded it."""

    dims: tuple[int, ...]
    dtype: DType | None  # None for a type whose size is unknown


@dataclass(frozen=True)
class OpCall:
    """One call of an op. Equal calls are modelled once."""

    name: str
    inputs: tuple[Any, ...]  # by position: an InputTensor, number, bool or list; None where the trace has no value
    kernels: tuple[str, ...]  # the names of what it launched, in order


class Plugin:
    """Collects what one plugin adds to one analysis."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._categories: list[tuple[str, list[str]]] = []
        self._ops: list[tuple[str, Callable[[OpCall], Model | None], str | None]] = []
        self._families: dict[str, Callable[[Any], Any]] = {}

    def add_category(self, name: str, *, kernels: str | Iterable[str] = ()) -> None:
        """Add a category, or kernels to one that exists. `kernels` are patterns, as in kernel rules."""
        if not _CATEGORY_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is no name for a category: use a letter, then up to 39 letters, digits or '_'")
        self._categories.append((name, [kernels] if isinstance(kernels, str) else list(kernels)))

    def add_op(self, name: str, model: Callable[[OpCall], Model | None], *, category: str | None = None) -> None:
        """Give an op a perf model. `model` returns the work of all of a call's kernels, or None to pass."""
        self._ops.append((_checked(name, model), model, category))

    def add_family(self, model_type: str, read: Callable[[Any], Any]) -> None:
        """Add a model family. `read` turns a config's fields into a `Model` of `tracelens_graph.plugins.blocks`."""
        self._families[_checked(model_type, read)] = read


@contextmanager
def blaming(plugin: Plugin, doing: str) -> Iterator[None]:
    """Turn a failure of a plugin's code into a TraceError that names the plugin and the line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        where = ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_A_PLUGIN:
                where = f" ({frame.f_code.co_filename}, line {line})"
        cause = str(error) if isinstance(error, TraceError) else f"{type(error).__name__}: {error}"
        raise TraceError(printable(f"plugin {plugin._name} failed {doing}: {shorten(cause, 500)}{where}")) from error


def _checked(name: str, function: object) -> str:
    if not isinstance(name, str) or len(name.split()) != 1 or not callable(function):
        raise TypeError(f"expected a name without spaces and a function, not {name!r} and {function!r}")
    return name
