"""Keeps the recorder's wrappers from pushing a server's calls over the end of a block of Python's frames.

From 3.11, Python keeps its frames in blocks of 16 KiB. A call that does not fit maps a new block, and unmaps it when it
returns. Where that is each kernel's launch, the system calls take as long as the launches.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def call_with_room(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a long-running function with 256 KiB free for its frames."""
    return function(*args, **kwargs)


# A frame of just over 256 KiB gets a block of twice that size. Pages that are never used cost nothing.
call_with_room.__code__ = call_with_room.__code__.replace(co_stacksize=1 << 15)
