"""The output formats. A new one is a module with a `write` function, and a line here."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from tracelens_graph.base.errors import TraceError

if TYPE_CHECKING:
    from tracelens_graph.tables.tables import Tables

FORMATS = {
    "csv": "csv_files",
    "md": "markdown",
    "json": "json_file",
    "html": "html",
    "perfetto": "perfetto",
    "workloads": "workload_ranges",
}
_ALIASES = {"markdown": "md", "workload_ranges": "workloads"}


class Writer(Protocol):
    def __call__(self, tables: "Tables", folder: Path, *, events: bool) -> list[Path]: ...


def load_writers(formats: str | Iterable[str]) -> list[Writer]:
    """Fails before any work is done: on an unknown name, and on a format whose extra is not installed."""
    listed = formats.split(",") if isinstance(formats, str) else formats
    names = [_ALIASES.get(name, name) for name in (name.strip().lower() for name in listed) if name]
    if unknown := [name for name in names if name not in FORMATS]:
        raise TraceError(f"format: {unknown[0]!r} is not one of {', '.join(FORMATS)}")
    return [import_module(f"{__package__}.{FORMATS[name]}").write for name in dict.fromkeys(names)]
