"""The values of a config file, each checked as it is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.text import printable, shorten
from tracelens_graph.base.user_files import fold_keys

LARGEST = 1 << 31


def whole_number(value: object, least: int = 1, most: int = LARGEST) -> int | None:
    """Also 4096.0 and "4096"; None for anything else, or out of range."""
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 20 and least <= int(text) <= most else None


def quoted(value: object) -> str:
    return shorten(printable(repr(value)), 60)


@dataclass(frozen=True)
class Fields:
    path: Path
    values: Mapping[str, Any]

    def error(self, cause: str) -> TraceError:
        return TraceError(f"{self.path}: {cause}")

    def has(self, name: str) -> bool:
        return self.values.get(name) is not None

    def size(self, name: str, default: int | None = None, *, least: int = 1, most: int = LARGEST) -> int:
        if not self.has(name):
            if default is None:
                raise self.error(f"the field {name!r} is missing")
            return default
        number = whole_number(self.values[name], least, most)
        if number is None:
            raise self.error(f"{name!r} is {quoted(self.values[name])}, not a whole number from {least} to {most:,}")
        return number

    def flag(self, name: str) -> bool:
        if self.text(name) not in ("true", "1", "false", "0", ""):
            raise self.error(f"{name!r} is {quoted(self.values[name])}, not true or false")
        return self.text(name) in ("true", "1")

    def text(self, name: str) -> str:
        return str(self.values[name]).strip().lower() if self.has(name) else ""

    def listed(self, name: str) -> list[Any]:
        value = self.values.get(name) or []
        if not isinstance(value, list):
            raise self.error(f"{name!r} is {quoted(value)}, not a list")
        return value

    def numbers(self, name: str) -> list[int | None]:
        numbers = [whole_number(value, least=0) for value in self.listed(name)]
        if None in numbers:
            raise self.error(f"{name!r} is {quoted(self.values[name])}, not a list of whole numbers")
        return numbers

    def nested(self, name: str) -> "Fields":
        value = self.values.get(name) or {}
        if not isinstance(value, dict):
            raise self.error(f"{name!r} is {quoted(value)}, not a table of keys and values")
        return Fields(self.path, fold_keys(value, self.path))
