"""Reads the keys that the analysis uses from a long text around the events, and holds none of the others."""

import re

import numpy as np

from tracelens_graph.trace.formats.kineto.top_level import BLANK, USED_KEYS

_WINDOW_BYTES = 1 << 16
VIEW_BYTES = _WINDOW_BYTES + 256  # a key that starts in a window may end after it
_KEY = re.compile(rf'"(?:(traceEvents)"\s*:\s*\[|(?:{USED_KEYS})"\s*:)'.encode())
_STEP = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))  # of the depth, as int8


class LongKeys:
    """Follows the quotes and brackets of a text that starts inside the outermost object, a window at a time."""

    def __init__(self) -> None:
        self.used = bytearray()  # the used keys with their values, each after a comma
        self.reached_events = False
        self.is_damaged = False
        self.size = 0  # in bytes, without padding
        self._depth, self._in_string, self._in_used_key = 1, False, False
        self._after_hole = False  # zeros have replaced some text, so the depth is unknown
        self._ends_in_brace = False

    @property
    def is_closed(self) -> bool:
        """Whether the text ended as the outermost object does."""
        return self._ends_in_brace and (self._depth < 1 or self._after_hole)

    def read(self, view: bytes) -> int:
        """Read the view's first window, at most up to a used key or the first event. Returns how much was read."""
        plain = view.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        end = min(len(view), _WINDOW_BYTES)
        end += end < len(view) and view[:end].replace(b"\\\\", b"").endswith(b"\\")  # an escape is not split
        codes = np.frombuffer(plain, np.uint8, end)
        quoted = np.logical_xor.accumulate(codes == ord('"')) ^ self._in_string
        depth = self._depth + np.cumsum(np.frombuffer(plain.translate(_STEP), np.int8, end) * ~quoted)
        hole = 0 if self._after_hole else (plain + b"\0").index(0)
        is_top_level = (depth <= 1) | ~quoted  # a key's first quote closes a string only after a stray quote
        is_top_level[hole:] = True
        key = next((key for key in _KEY.finditer(plain) if key.start() < end and is_top_level[key.start()]), None)
        end = key.start() if key else end
        if self._in_used_key:
            is_after = (depth < 1) | ((depth == 1) & (codes == ord(",")) & ~quoted)
            length = int(np.append(is_after[:end], True).argmax())
            self.used += view[:length]
            self._in_used_key = length == end
        if text := view[:end].strip(BLANK):
            self.size, self._ends_in_brace = self.size + len(text), text.endswith(b"}")
        if not key:
            self._depth, self._in_string, self._after_hole = int(depth[end - 1]), bool(quoted[end - 1]), hole < end
            return end
        self.is_damaged |= bool(end >= hole or not quoted[end])
        self._depth, self._in_string, self._after_hole, self._ends_in_brace = 1, False, False, False
        self.reached_events, self._in_used_key = bool(key[1]), not key[1]
        self.used += b"" if key[1] else b"," + key[0]
        return key.end()
