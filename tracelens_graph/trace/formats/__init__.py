"""The input formats. Each is a module of this package that defines `FORMAT`, and is chosen by a file's content."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import NamedTuple

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collected import Collected


class Format(NamedTuple):
    suffixes: tuple[str, ...]  # of the files that are looked at in a folder, beside .gz and .zip
    recognises: Callable[[bytes], bool]  # given `ByteSource.head`
    read: Callable[[ByteSource, Diagnostics], Collected]
    # Whether a recognised file in a folder is a trace of its own: not foreign, and no second form of another.
    is_listed: Callable[[Path], bool] = lambda _: True


@cache
def all_formats() -> list[Format]:
    """Return the formats. Each imports its reader only when it is needed, to keep the start quick."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    return [module.FORMAT for module in modules if hasattr(module, "FORMAT")]


def trace_suffixes() -> tuple[str, ...]:
    return tuple(dict.fromkeys(suffix for known in all_formats() for suffix in known.suffixes))


def format_of(head: bytes) -> Format | None:
    """Return the format of a file whose unpacked content starts with `head`."""
    return next((known for known in all_formats() if known.recognises(head)), None)


def namesakes(path: Path, ending: str, other_ending: str) -> list[Path]:
    """Return the files, packed or not, whose name is this one's with another ending: those of the same run."""
    prefix, found, _ = path.name.rpartition(ending)
    files = [path.with_name(f"{prefix}{other_ending}{packing}") for packing in ("", ".gz", ".zip")]
    return [file for file in files if found and os.path.isfile(file)]
