"""The top-level keys around the events."""

import json
import re
from contextlib import suppress
from typing import Any

from tracelens_graph.trace.formats.kineto.repair import mend

_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]', re.DOTALL)
# The keys that the analysis reads. Where the text around the events is long or past repair, only these are kept.
USED_KEYS = (
    r"deviceProperties|distributedInfo|baseTimeNanoseconds|(?:cuda|cupti|hip|roctracer)_\w*version|tracelens_\w+"
)
BLANK = b" \t\r\n\0"
_USED_KEY = re.compile(rf'"({USED_KEYS})"\s*:\s*')
_FOREIGN = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the file with `git lfs pull`",
    b"<": "it is an HTML or XML page; a download may have failed",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd; unpack it first",
    b"\xfd7zXZ": "it is packed with xz; unpack it first",
    b"BZh": "it is packed with bzip2; unpack it first",
    b"{": "its JSON has no 'traceEvents' list",
}


def explain_foreign(head: bytes) -> str:
    """Return what a file that is no trace seems to be."""
    if not head:
        return "it is empty"
    if head[257:262] == b"ustar":
        return "it is a tar archive; unpack it first"
    return next(
        (cause for start, cause in _FOREIGN.items() if head.startswith(start)),
        "it is not JSON, nor a file of Nsight Systems, rocprofv3 or rpd",
    )


def is_top_level(before: bytes) -> bool:
    """Return whether a key after this text belongs to the outermost object. True if the text is invalid."""
    closers = []
    for token in _STRING_OR_BRACKET.findall(before):
        if token in (b"[", b"{"):
            closers.append(b"]" if token == b"[" else b"}")
        elif token in (b"]", b"}") and closers:
            closers.pop()
    try:
        json.loads(before + b'"":0' + b"".join(reversed(closers)))
    except ValueError:
        return True
    return len(closers) == 1


def parse_members(text: bytes) -> tuple[dict[str, Any], bool]:
    """Return the members of a JSON object given without braces, as many as can be read, and whether it was valid."""
    whole = b"{%b}" % text.strip(b" \t\r\n,")
    with suppress(ValueError):
        return json.loads(whole), True
    with suppress(ValueError):
        return mend(whole), False
    members, loose = {}, text.decode("utf-8", "replace")
    for key in _USED_KEY.finditer(loose):
        with suppress(ValueError):
            members[key[1]] = json.JSONDecoder(strict=False).raw_decode(loose, key.end())[0]
    return members, False
