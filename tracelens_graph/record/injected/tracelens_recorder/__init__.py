"""The recorder inside the program. Environment variables configure it; see `settings`."""

from __future__ import annotations

import os
from contextlib import ExitStack

__all__ = ["install", "uninstall"]

_installed: list[ExitStack] = []


def install() -> None:
    """Starts recording if TRACELENS_RECORD_DIR is set. A second call does nothing."""
    if not _installed and os.environ.get("TRACELENS_RECORD_DIR"):
        from .recorder import start

        _installed.append(start(os.environ))


def uninstall() -> None:
    """Writes what is pending, and puts back all that `install` changed."""
    if _installed:
        _installed.pop().close()
