"""How the process gets its memory."""

from functools import cache

_REUSED_BYTES = 30 << 20  # glibc learns from blocks of under 32 MiB


@cache
def reuse_large_blocks() -> None:
    """Make glibc reuse freed blocks of some megabytes. Fresh memory for each costs as much as unpacking the file.

    glibc gives a freed block back to the system, unless it has freed a larger one before. This frees a larger one.
    """
    bytes(_REUSED_BYTES)
