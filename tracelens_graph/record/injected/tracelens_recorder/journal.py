"""One JSONL file for each process. Every line is one unbuffered write, so a kill can only cut the last."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import log, torch_api
from .settings import Settings

VERSION = 1
FOLDER = "workloads"
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Journal:
    def __init__(self, settings: Settings, at_exit: Callable[[], object]) -> None:
        self._settings = settings
        self._at_exit = at_exit
        self._descriptor: int | None = None
        self._stopped = False
        self.begin_process()

    def begin_process(self) -> None:
        """Also runs in a forked child, which gets a file and a cap of its own."""
        self._lock = threading.RLock()
        self._close_file()
        self._path = ""
        self._calls = itertools.count(1)
        self.wants_calls = self._settings.records_calls and not self._stopped

    def write_call(self, **fields: Any) -> None:
        line = _line("call", fields)
        number = next(self._calls)
        if number <= self._settings.max_records:
            self._append(line)
        elif self.wants_calls:
            self.wants_calls = False
            self.write("capped", max_records=self._settings.max_records)

    def end_calls(self) -> None:
        """No more calls get a record, since a server's graphs have taken over."""
        if self.wants_calls:
            self.wants_calls = False
            self.write("serving")

    def write(self, event: str, **fields: Any) -> None:
        if log.verbose and event != "capture":  # a server has thousands of those
            log.debug(" ".join([event, *(f"{name}={value}" for name, value in fields.items())]))
        self._append(_line(event, fields))

    def open(self) -> None:
        self._append(b"")

    def close(self) -> None:
        with self._lock:
            self._stopped, self.wants_calls = True, False
            self._close_file()
            atexit.unregister(self._at_exit)

    def _append(self, line: bytes) -> None:
        with self._lock:
            if self._stopped:
                return
            try:
                if self._descriptor is None or not self._is_ours(self._descriptor):
                    self._descriptor = self._open_file()
                while line:
                    line = line[os.write(self._descriptor, line) :]
            except OSError as error:
                self._stopped, self.wants_calls = True, False
                log.warn(f"no more workload records from this process: {error}")

    def _is_ours(self, descriptor: int) -> bool:
        """A daemon closes every descriptor, and the number may now be one of the program's files."""
        try:
            return os.path.samestat(os.fstat(descriptor), self._identity)
        except OSError:
            return False

    def _close_file(self) -> None:
        if self._descriptor is not None and self._is_ours(self._descriptor):
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
        self._descriptor = None

    def _open_file(self) -> int:
        is_new = not self._path
        if is_new:
            folder = os.path.join(self._settings.folder, FOLDER)
            os.makedirs(folder, exist_ok=True)
            # Processes in different containers can have the same id.
            self._path = os.path.join(folder, f"pid{os.getpid()}_{os.urandom(3).hex()}.jsonl")
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._identity = os.fstat(descriptor)
        if is_new:
            self.expect_exit()
            os.write(descriptor, _line("start", self._describe_process()))
        return descriptor

    def expect_exit(self) -> None:
        """The function for the exit may then run twice."""
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)
        if workers := sys.modules.get("multiprocessing.util"):  # a forked worker ends without `atexit`
            workers.Finalize(None, self._at_exit, exitpriority=0)

    def _describe_process(self) -> dict[str, Any]:
        return {
            "pid": os.getpid(),
            "rank": torch_api.rank(),
            "python": sys.executable,
            "path": [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)],
            "settings": self._settings._asdict(),
        }


def _line(event: str, fields: dict[str, Any]) -> bytes:
    return (_encode({"version": VERSION, "event": event, **fields}) + "\n").encode()
