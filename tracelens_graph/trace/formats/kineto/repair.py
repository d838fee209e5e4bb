"""Mends the invalid JSON that profilers write, one event or one top-level key at a time."""

import json
import re
from typing import Any

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_VALUE = r'["\[{\d-]|true|false|null|inf|nan'
# A string ends at the first quote that JSON could go on from. A quote before that is part of the text.
_EVENT_KEY = r'"(?:ph|cat|name|pid|tid|ts|dur|args)"\s*:'
_GOES_ON = rf'\s*(?:,\s*{_EVENT_KEY}|,\s*"[^"\n]*"\s*:\s*(?:{_VALUE})|\}}\s*(?:$|[\]}}]|,\s*["{{]))'
_LOOSE_FIELD = re.compile(rf'("[\w .%()/-]+"\s*:\s*)"(.*?)"(?={_GOES_ON})', re.DOTALL | re.IGNORECASE)
_TOKEN = re.compile(
    rf"{_STRING}|(?<=\d)\.(?!\d)|[-+]?\b(?:inf(?:inity)?|nan)\b(?:\(ind\))?|,(?=\s*[\]}}])", re.I | re.S
)
_SPECIAL = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})|(\\)|["\x00-\x1f]')
_MAX_LOOSE_BYTES = 1 << 16  # the search for a string's end is quadratic at worst
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)


def mend(data: bytes) -> Any:
    """Return the value of invalid JSON, after repair. Raises ValueError if it cannot be repaired."""
    text = data.decode("utf-8", "replace")
    try:
        return _DECODER.decode(_TOKEN.sub(_mend_token, text))
    except ValueError:
        if len(text) > _MAX_LOOSE_BYTES:
            raise
    text = _LOOSE_FIELD.sub(lambda field: f'{field[1]}"{_escape(field[2])}"', text)
    return _DECODER.decode(_TOKEN.sub(_mend_token, text))


def _mend_token(found: re.Match[str]) -> str:
    token = found[0]
    if token.startswith('"'):
        return f'"{_escape(token[1:-1])}"'
    return {".": ".0", ",": ""}.get(token, "null")


def _escape(text: str) -> str:
    """Return the text, escaped so that it can stand between the quotes of a JSON string."""
    if any(found[1] for found in _SPECIAL.finditer(text)):
        return json.dumps(text)[1:-1]  # one stray backslash shows that none was escaped: C:\new is no line break
    return _SPECIAL.sub(lambda found: found[0] if len(found[0]) > 1 else json.dumps(found[0])[1:-1], text)
