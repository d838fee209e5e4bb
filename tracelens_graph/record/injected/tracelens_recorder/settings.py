"""The environment variables that configure the recorder."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from . import log


class Settings(NamedTuple):
    folder: str
    targets: tuple[str, ...] = ()
    registries: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    trace_all: bool = False
    trace_packages: tuple[str, ...] = ()
    sample_rate: float = 1.0
    max_records: int = 100_000
    profile_replays: int = 0
    skip_replays: int = 0
    count_experts: bool = False
    stacks: bool | None = None  # None: where they are cheap
    debug: bool = False

    @property
    def records_calls(self) -> bool:
        return self.sample_rate > 0 and self.max_records > 0

    def allows(self, *names: str) -> bool:
        """The twin of `tracelens_graph.base.globs.Globs.match`."""
        return not self.kernels or any(fnmatchcase(name, pattern) for pattern in self.kernels for name in names)


def split_list(text: str, separator: str = ",") -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(separator) if item.strip())


def _paths(text: str) -> tuple[str, ...]:
    return split_list(text, os.pathsep)


def _switch(text: str) -> bool:
    return text.strip().lower() not in ("0", "false", "no", "off")


def _rate(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ValueError("expected a number from 0 to 1")
    return float(text)


def _count(text: str) -> int:
    if int(text) < 0:
        raise ValueError("expected 0 or more")
    return int(text)


_VARIABLES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "folder": ("TRACELENS_RECORD_DIR", os.path.abspath),
    "targets": ("TRACELENS_TARGETS", split_list),
    "registries": ("TRACELENS_REGISTRY", _paths),
    "kernels": ("TRACELENS_KERNEL_ALLOWLIST", split_list),
    "trace_all": ("TRACELENS_TRACE_ALL", _switch),
    "trace_packages": ("TRACELENS_TRACE_PACKAGES", split_list),
    "sample_rate": ("TRACELENS_SAMPLE_RATE", _rate),
    "max_records": ("TRACELENS_MAX_RECORDS", _count),
    "profile_replays": ("TRACELENS_PROFILE_REPLAYS", _count),
    "skip_replays": ("TRACELENS_SKIP_REPLAYS", _count),
    "count_experts": ("TRACELENS_COUNT_EXPERTS", _switch),
    "stacks": ("TRACELENS_STACKS", _switch),
    "debug": ("TRACELENS_DEBUG", _switch),
}
VARIABLES = {field: variable for field, (variable, _) in _VARIABLES.items()}


def from_environment(environment: Mapping[str, str]) -> Settings:
    values = {}
    for field, (variable, parse) in _VARIABLES.items():
        if text := environment.get(variable):
            try:
                values[field] = parse(text)
            except ValueError as error:
                log.warn(f"{variable}={text!r} is ignored: {error}")
    return Settings(**values)


def to_environment(settings: Settings) -> dict[str, str]:
    """The variables for what differs from the defaults."""
    variables = {}
    for field, value in settings._asdict().items():
        if value == Settings._field_defaults.get(field):
            continue
        if isinstance(value, tuple):
            value = (os.pathsep if field == "registries" else ",").join(value)
        variables[VARIABLES[field]] = str(int(value) if isinstance(value, bool) else value)
    return variables
