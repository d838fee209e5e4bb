"""The input formats. Each is a module of this package that defines `FORMAT`, and is chosen by a file's content."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import NamedTuple

from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.trace.byte_source import ByteSource
from tracelens_graph.trace.collected import Collected


class Format(NamedTuple):
    suffixes: tuple[str, ...]  # of the files that are looked at in a folder, beside .gz and .zip
    recognises: Callable[[bytes], bool]  # given `ByteSource.head`
    read: Callable[[ByteSource, Diagnostics], Collected]


@cache
def all_formats() -> list[Format]:
    return [import_module(f"{__name__}.{module.name}").FORMAT for module in iter_modules(__path__)]


def format_of(head: bytes) -> Format | None:
    """Return the format of a file whose unpacked content starts with `head`."""
    return next((known for known in all_formats() if known.recognises(head)), None)
