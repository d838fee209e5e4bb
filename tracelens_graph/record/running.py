"""Runs the user's program as a shell would: its streams, its signals and its exit status pass through."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence

from tracelens_graph.base.errors import TraceError

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run(command: Sequence[str], variables: Mapping[str, str], *, keep_stdout_free: bool) -> int:
    try:
        program = subprocess.Popen(
            command,
            env={**os.environ, **variables},
            close_fds=False,
            stdout=sys.__stderr__ if keep_stdout_free else None,
        )
    except OSError as error:
        raise TraceError(f"{command[0]}: cannot be run: {error.strerror}") from None
    with _forwarding_signals(program):
        status = program.wait()
    return 128 - status if status < 0 else status


@contextlib.contextmanager
def _forwarding_signals(program: subprocess.Popen[bytes]) -> Iterator[None]:
    """A server is stopped by a signal, and its recording must still be summed up."""

    def forward(number: int, _: object) -> None:
        if not (number in _FROM_KEYBOARD and _is_in_foreground()):  # there the terminal has told the program already
            program.send_signal(number)

    before = {number: signal.signal(number, forward) for number in _FORWARDED}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    for stream in range(3):
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(stream) == os.getpgrp()
    return False
