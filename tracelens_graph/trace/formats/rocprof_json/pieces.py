"""Cuts the wanted lists of a JSON text into pieces of whole items, so that the text is never in memory at once."""

import re
from collections.abc import Container, Generator, Iterable, Iterator

import numpy as np

from tracelens_graph.base.arrays import Ints

Place = tuple[str, ...]  # the keys that lead to a list or an object; a list's item has the key ""
_MAX_ITEM_BYTES = 64 << 20
_KEY_BEFORE = re.compile(rb'"([^"]*)"\s*:\s*$')
_KEY_REACH = 200
_QUOTE = ord('"')
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1
_IS_MARK = bytes(byte in b'"[]{}' for byte in range(256))


class Pieces:
    """Iterates over (place, JSON text of some of its items). The text is None where an `ends` place closes."""

    def __init__(self, blocks: Iterable[bytes], wanted: Container[Place], ends: Place, deepest: int) -> None:
        """`deepest` is the length of the longest wanted place."""
        self._blocks, self._wanted, self._ends, self._deepest = blocks, wanted, ends, deepest
        self._open: list[str] = []  # the key of each open bracket, the outermost's first
        self._inside = b""  # the brackets of the wanted place, while it is open
        self.is_whole = False

    def __iter__(self) -> Iterator[tuple[Place, bytes | None]]:
        rest = b""
        for block in self._blocks:
            text = rest + block
            rest = text[(yield from self._cut(text)) :]
            if len(rest) > _MAX_ITEM_BYTES:
                raise ValueError(f"one entry is larger than the limit of {_MAX_ITEM_BYTES >> 20} MiB")

    def _cut(self, text: bytes) -> Generator[tuple[Place, bytes | None], None, int]:
        """Yield the pieces that end in this text, and return how much of it is done with."""
        at, step = _brackets(text)
        depth = len(self._open) + np.cumsum(step)
        done = bracket = 0
        while bracket < len(at):
            place, level = tuple(self._open[1:]), len(self._open)
            if not self._inside and len(place) <= self._deepest - 1 + (step[bracket] < 0):
                yield from self._follow(text, done, int(at[bracket]))
                done, bracket = int(at[bracket]) + 1, bracket + 1
                continue
            # Whole items are taken or skipped together, up to the bracket that closes their list.
            closing = bracket + int(np.append(depth[bracket:] < level, True).argmax())
            whole = np.flatnonzero(depth[bracket:closing] == level)
            end = int(at[closing]) if closing < len(at) else int(at[bracket + whole[-1]]) + 1 if len(whole) else done
            if self._inside and (items := text[done:end].lstrip(b", \t\r\n")):
                yield place, self._inside[:1] + items + self._inside[1:]
            if closing == len(at):
                return end
            self._inside, done, bracket = b"", end, closing
        return done

    def _follow(self, text: bytes, done: int, at: int) -> Iterator[tuple[Place, None]]:
        if _STEP[text[at]] > 0:
            key = _KEY_BEFORE.search(text, max(done, at - _KEY_REACH), at)
            self._open.append(key[1].decode("utf-8", "replace") if key else "")
            if tuple(self._open[1:]) in self._wanted:
                self._inside = b"[]" if text[at] == ord("[") else b"{}"
        elif self._open:
            if tuple(self._open[1:]) == self._ends:
                yield self._ends, None
            self._open.pop()
            self.is_whole = not self._open


def _brackets(text: bytes) -> tuple[Ints, Ints]:
    """Return where the brackets outside strings are, and 1 for each that opens, -1 for each that closes."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    at = np.flatnonzero(np.frombuffer(text.translate(_IS_MARK), bool))
    marks = np.frombuffer(text, np.uint8)[at]
    outside = ~np.logical_xor.accumulate(marks == _QUOTE) & (marks != _QUOTE)
    return at[outside], _STEP[marks[outside]]
