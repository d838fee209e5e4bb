"""The output formats. A new one is a module with `write(tables, folder, *, events) -> list[Path]`, and a line here."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tracelens_graph.base.errors import TraceError

if TYPE_CHECKING:
    from tracelens_graph.tables.tables import Tables

FORMATS = {
    "csv": "csv_files",
    "md": "markdown",
    "json": "json_file",
    "html": "html",
    "xlsx": "xlsx",
    "perfetto": "perfetto",
    "workloads": "workload_ranges",
    "tuning": "handover.tuning",
    "bench": "handover.bench",
}
_ALIASES = {"markdown": "md", "workload_ranges": "workloads"}


class Formats:
    """What to write of a report. Making one fails for an unknown name, or a format whose extra is not installed."""

    def __init__(self, formats: str | Iterable[str], events: bool = False) -> None:
        listed = formats.split(",") if isinstance(formats, str) else formats
        self.names = [_ALIASES.get(name, name) for name in (name.strip().lower() for name in listed) if name]
        if unknown := [name for name in self.names if name not in FORMATS]:
            raise TraceError(f"format: {unknown[0]!r} is not one of {', '.join(FORMATS)}")
        self._writers = [import_module(f"{__package__}.{FORMATS[name]}").write for name in dict.fromkeys(self.names)]
        self._events = events

    def overview_files(self, stem: str) -> list[str]:
        """Return the names of the page and the workbook that a comparison or a batch adds to its CSV files."""
        return [f"{stem}.{name}" for name in ("html", "xlsx") if name in self.names]

    def write(self, tables: "Tables", folder: Path) -> list[Path]:
        return [path for write in self._writers for path in write(tables, folder, events=self._events)]
