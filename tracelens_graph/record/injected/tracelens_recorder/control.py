"""The files through which `tracelens-graph snapshot` and the recorded processes talk.

All are in DIR/.control:

    NAME.process       a process that can be profiled; it holds a lock on the file while it lives
    request.json       what the command asks for; the command touches it for as long as it waits
    ID.NAME.status     how far a process is with request ID
    ID.start_N         the ranks have agreed to start profiling at their Nth step
    ID.NAME.begun      the process has begun its profile
    ID.STEM.json.gz    a profile
    ID.NAME.result     a process's last word on the request
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from typing import IO, Any, NamedTuple

from . import torch_api

VERSION = 1
FOLDER = ".control"
REQUEST = "request.json"
POLL_S = 0.1
_ABANDONED_S = 2.0


class Request(NamedTuple):
    id: str
    steps: int
    timed_steps: int = 10  # like steps that are timed before the profile begins


def write_json(path: str, document: dict[str, Any]) -> None:
    """The file appears whole or not at all."""
    partial = f"{path}.{os.urandom(3).hex()}.tmp"
    with open(partial, "w", encoding="utf-8") as file:
        json.dump(document, file, default=str)
    os.replace(partial, path)


class Mailbox:
    """One process's side."""

    def __init__(self, recording: str) -> None:
        self._folder = os.path.join(recording, FOLDER)
        self._name = f"pid{os.getpid()}_{os.urandom(3).hex()}"  # processes in different containers can share an id
        self._presence: IO[str] | None = None
        self._stamp: tuple[int, int] | None = None  # the request file's inode and time, as last seen
        self._touched = float("-inf")

    def path(self, request_id: str, name: str) -> str:
        return os.path.join(self._folder, f"{request_id}.{name}")

    def open(self) -> None:
        import fcntl

        os.makedirs(self._folder, exist_ok=True)
        path = self.path(self._name, "process")
        self._presence = open(f"{path}.tmp", "w", encoding="utf-8")  # noqa: SIM115 (it stays open, for the lock)
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(self._presence, fcntl.LOCK_EX)
        os.replace(f"{path}.tmp", path)

    def release(self) -> None:
        """For a forked child, which must not keep its parent's lock alive."""
        if self._presence is not None:
            self._presence.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.remove(self.path(self._name, "process"))
        self.release()

    def request(self) -> Request | None:
        """The request that a command is waiting on. One that nobody touches was left by a killed command."""
        try:
            with open(os.path.join(self._folder, REQUEST), encoding="utf-8") as file:
                status, fields = os.fstat(file.fileno()), json.load(file)
        except FileNotFoundError:
            self._stamp, self._touched = None, float("-inf")
            return None
        stamp = (status.st_ino, status.st_mtime_ns)
        if self._stamp not in (None, stamp):
            self._touched = time.monotonic()
        self._stamp = stamp
        if time.monotonic() - self._touched > _ABANDONED_S:
            return None
        if fields["version"] != VERSION:
            raise ValueError(f"the snapshot request has version {fields['version']}, and this recorder reads {VERSION}")
        return Request(**{name: fields[name] for name in Request._fields})

    def has_request(self) -> bool:
        return os.path.exists(os.path.join(self._folder, REQUEST))

    def answer(self, request_id: str, kind: str, fields: dict[str, Any]) -> None:
        """`kind` is `status`, `begun` or `result`."""
        document = {"version": VERSION, "pid": os.getpid(), "rank": torch_api.rank(), **fields}
        write_json(self.path(request_id, f"{self._name}.{kind}"), document)

    def propose_start(self, request_id: str, step: int) -> None:
        with open(self.path(request_id, f"start_{step}"), "a"):
            pass

    def is_start(self, request_id: str, step: int) -> bool:
        return os.path.exists(self.path(request_id, f"start_{step}"))
