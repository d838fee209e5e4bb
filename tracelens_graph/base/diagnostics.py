"""Things that the user should know about a result."""

from collections.abc import Iterator
from typing import NamedTuple


class Diagnostic(NamedTuple):
    code: str
    message: str


class Diagnostics:
    """Each message once, in the order raised. A message gives the cause and what to do."""

    def __init__(self) -> None:
        self._raised: dict[Diagnostic, None] = {}

    def add(self, code: str, message: str) -> None:
        self._raised[Diagnostic(code, message)] = None

    def has(self, *codes: str) -> bool:
        return any(raised.code in codes for raised in self._raised)

    def __iter__(self) -> Iterator[Diagnostic]:
        return iter(self._raised)
