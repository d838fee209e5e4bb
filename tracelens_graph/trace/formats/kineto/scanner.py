"""Cuts a trace's JSON into chunks of events, without holding more than a few megabytes of it."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tracelens_graph.base.errors import TraceError
from tracelens_graph.trace.formats.kineto.long_keys import VIEW_BYTES, LongKeys
from tracelens_graph.trace.formats.kineto.records import MALFORMED, Event, RecordDecoder
from tracelens_graph.trace.formats.kineto.top_level import BLANK, explain_foreign, is_top_level, parse_members

MAX_EVENT_BYTES = 64 << 20  # also for the used keys before the events, and for those after them
MAX_DEPTH = 256  # always read; the parsers give up at a depth that depends on the Python version
CHUNK_BYTES = 1 << 18  # a chunk ends at the first event in the second half of this window

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_FILLER = re.compile(rb"[\s,]*")
_CUT = re.compile(rb"\}\s*,\s*\{")
_EVENT_START = rb'\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args|id|bp|s)"\s*:'
_EVENT_END = re.compile(rb"\}(?=\s*,?\s*%b|[\s,]*\]|[\s,]*\Z)" % _EVENT_START)
_NEXT_EVENT = re.compile(rb'(?<![:\s])\s*(%b)|\}(?=[\s,]*\]\s*(?:,\s*"\w+"\s*:|\}?\s*\Z))' % _EVENT_START)
_EXTENT = json.JSONDecoder(strict=False, parse_int=len, parse_float=len)  # only its end is of interest
_HOLE = bytes(8)  # what a file system leaves of data that never reached the disk
_SMALL_BYTES = 2048
_LONG_KEYS_BYTES = 1 << 19  # parsed whole, keys can take 30 times their size
_REPAIR_BYTES = 1 << 20
_REPAIR_TRIES = 4

# Gets the text from the first event on, and returns it without the events that it has read.
TakeEvents = Callable[[Iterator[bytes]], Iterator[bytes]]


class Chunk(Struct, frozen=True):
    events: list[Event]
    text: bytes  # a JSON array of the same events, or empty for a repaired one


class Scanner:
    """Yields the events in `chunks`. After that, its attributes hold the other top-level keys and the faults."""

    def __init__(self, blocks: Iterator[bytes], path: Path) -> None:
        self.metadata: dict[str, Any] = {}
        self.truncated = False
        self.metadata_repaired = False
        self.skipped = 0  # stretches past repair
        self.skipped_bytes = 0
        self._blocks, self._path, self._chunk_bytes = blocks, path, CHUNK_BYTES
        self._buffer, self._at, self._exhausted = b"", 0, False
        self._decode_chunk = msgspec.json.Decoder(list[Event], strict=False).decode
        self._single = RecordDecoder(Event)

    @property
    def repaired(self) -> int:
        return self._single.repaired

    def chunks(self, take_events: TakeEvents | None = None) -> Iterator[Chunk]:
        bare = self._open_array()
        if take_events:
            self._blocks = take_events(chain([self._buffer[self._at :]], self._blocks))
            self._buffer, self._at, self._exhausted = b"", 0, False
        yield from self._events()
        if self._fill(1):
            self._close_array(bare)
        else:
            self.truncated = True

    def _fill(self, wanted: int) -> int:
        """Make that many bytes available from the current place, if the file has them. Returns how many there are."""
        available = len(self._buffer) - self._at
        if available < wanted and not self._exhausted:
            parts: list[bytes | memoryview] = [memoryview(self._buffer)[self._at :]] if available else []
            while available < wanted and (block := next(self._blocks, None)) is not None:
                parts.append(block)
                available += len(block)
            self._buffer, self._at, self._exhausted = b"".join(parts), 0, available < wanted
        return available

    def _skip_filler(self) -> bytes:
        """Return the next byte that is no space or comma; empty at the end of the file."""
        while self._fill(1):
            self._at = _FILLER.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer):
                break
        return self._buffer[self._at : self._at + 1]

    def _growing_views(self) -> Iterator[bytes]:
        """Yield ever longer texts from the current place, up to the end of the file or the size limit."""
        size = _SMALL_BYTES
        while True:
            available = self._fill(size + 1)
            yield self._buffer[self._at : self._at + size]
            if available <= size:
                return
            if size >= MAX_EVENT_BYTES:
                raise self._too_large("an event")
            size = min(size * 4, MAX_EVENT_BYTES)

    def _too_large(self, what: str) -> TraceError:
        return TraceError(f"{self._path}: {what} is over the size limit of {MAX_EVENT_BYTES >> 20} MiB")

    def _open_array(self) -> bool:
        """Move to the first event. Returns whether the file is an array of events and nothing else."""
        first = self._skip_filler()
        if first == b"[":
            self._at += 1
            if self._skip_filler() not in (b"{", b"]"):
                raise TraceError(f"{self._path}: not a profiler trace: it is a list of something other than events")
            return True
        for head in self._growing_views():
            if first != b"{":
                break
            for key in islice(_EVENTS_KEY.finditer(head), 100):
                if is_top_level(head[: key.start()]):
                    self._add_metadata(head[1 : key.start()])
                    self._at += key.end()
                    return False
            if len(head) >= _LONG_KEYS_BYTES:
                self._at += 1
                if (keys := self._long_keys()).reached_events:
                    self._add_metadata(bytes(keys.used), keys.is_damaged)
                    return False
                break
        raise TraceError(f"{self._path}: not a profiler trace: {explain_foreign(head)}")

    def _close_array(self, bare: bool) -> None:
        self._at += 1
        if self._fill(_LONG_KEYS_BYTES) < _LONG_KEYS_BYTES:
            tail = self._buffer[self._at :].strip(BLANK)
            members, size, is_closed, is_damaged = tail.removesuffix(b"}"), len(tail), tail.endswith(b"}"), False
            has_more_events = bool(_EVENTS_KEY.search(tail)) and not parse_members(members)[1]
        else:
            keys = self._long_keys()
            members, size, is_closed, is_damaged = bytes(keys.used), keys.size, keys.is_closed, keys.is_damaged
            has_more_events = keys.reached_events
        if has_more_events:
            raise TraceError(f"{self._path}: holds more than one trace; give each as a file of its own")
        if bare:
            self.skipped, self.skipped_bytes = self.skipped + bool(size), self.skipped_bytes + size
        else:
            self.truncated = not is_closed
            self._add_metadata(members, is_damaged)

    def _long_keys(self) -> LongKeys:
        """Read on to the first event, or else to the end of the file."""
        keys = LongKeys()
        while not keys.reached_events and self._fill(VIEW_BYTES):
            self._at += keys.read(self._buffer[self._at : self._at + VIEW_BYTES])
            if len(keys.used) > MAX_EVENT_BYTES:
                raise self._too_large("a key beside 'traceEvents'")
        return keys

    def _add_metadata(self, text: bytes, is_damaged: bool = False) -> None:
        members, valid = parse_members(text)
        self.metadata.update(members)
        self.metadata_repaired |= (is_damaged or not valid) and not self.truncated

    def _events(self) -> Iterator[Chunk]:
        """Yield the events in chunks, cut at a guess: text that is cut in the wrong place never decodes.

        After a failure the chunks shrink, down to one event that is repaired alone, and then grow again.
        """
        window = self._chunk_bytes
        while self._skip_filler() not in (b"]", b""):
            if chunk := self._next_chunk(window):
                window = min(window * 2, self._chunk_bytes)
            elif window > _SMALL_BYTES:
                window //= 4
            else:
                chunk = self._one_event()
            if chunk:
                yield chunk

    def _next_chunk(self, window: int) -> Chunk | None:
        available = self._fill(window + _SMALL_BYTES)
        least = window // 2 if available > window else max(available - _SMALL_BYTES, 0)
        cut = _CUT.search(self._buffer, self._at + least, self._at + window + _SMALL_BYTES)
        if not cut:
            return None
        text = b"".join((b"[", memoryview(self._buffer)[self._at : cut.start() + 1], b"]"))
        try:
            events = self._decode_chunk(text)
        except MALFORMED:
            return None
        self._at = cut.end() - 1
        return Chunk(events, text)

    def _one_event(self) -> Chunk | None:
        length = self._extent()
        if length is None or self._buffer.find(_HOLE, self._at, self._at + length) >= 0:
            return self._repair()
        text = self._buffer[self._at : self._at + length]
        self._at += length
        return Chunk([self._single.one(text)], b"[%b]" % text)

    def _extent(self) -> int | None:
        """Return the length of the JSON object at the current place; None if there is none."""
        for view in self._growing_views():
            if not view.startswith(b"{"):
                break
            try:
                return _EXTENT.raw_decode(view.decode("latin-1"))[1]  # one character a byte
            except json.JSONDecodeError as error:
                if error.pos < len(view) - 16 and not error.msg.startswith("Unterminated"):
                    break  # more data would not help
        return None

    def _repair(self) -> Chunk | None:
        self._fill(_REPAIR_BYTES)
        ends = _EVENT_END.finditer(self._buffer, self._at, self._at + _REPAIR_BYTES)
        following = _NEXT_EVENT.search(self._buffer, self._at + 1, self._at + _REPAIR_BYTES)
        for end in islice(ends, _REPAIR_TRIES if self._buffer.startswith(b"{", self._at) else 0):
            text = self._buffer[self._at : end.end()]
            if _HOLE in text or (following and end.start() > following.end()):
                break  # a repair that swallowed a later event would give this one the other's times
            try:
                event = self._single.one(text)
            except ValueError:
                continue
            self._at = end.end()
            return Chunk([event], b"")
        self._skip_damage()
        return None

    def _skip_damage(self) -> None:
        length = 0
        while not (found := _NEXT_EVENT.search(self._buffer, self._at + 1)):
            passed = max(len(self._buffer) - self._at - _SMALL_BYTES, 0)
            if self._exhausted:
                self._at = len(self._buffer)  # a file cut inside an event: that is told as truncation
                return
            self._at, length = self._at + passed, length + passed
            self._fill(_REPAIR_BYTES)
        resume = found.start(1) if found[1] else found.end()
        self.skipped, self.skipped_bytes = self.skipped + 1, self.skipped_bytes + length + resume - self._at
        self._at = resume
