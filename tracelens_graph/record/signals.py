"""Passes the recorder's signals on to the program, so that each reaches it once.

The program stays in the recorder's process group, where it can read the terminal and be suspended with Ctrl-Z. So
Ctrl-C, a kill of the group and a service manager's stop reach it directly, and only a signal for the recorder alone
must be passed on. A signal does not say which kind it is. A third process in the group, the witness, tells them
apart: if it got the signal too, so did the program.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence

_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_SETTLING_S = 0.05  # for a sender that signals the processes one by one

# For each line "SIGNAL COUNT", it forgets that many arrivals of the last two seconds, and prints whether it had any.
_WITNESS = f"""
import signal, sys, time
seen = {{number: [] for number in {[int(number) for number in _FORWARDED]}}}
for number in seen:
    signal.signal(number, lambda number, _: seen[number].append(time.monotonic()))
signal.pthread_sigmask(signal.SIG_UNBLOCK, seen)
for line in sys.stdin:
    number, count = map(int, line.split())
    arrivals = seen[number]
    old = sum(at < time.monotonic() - 2 for at in arrivals)
    print(int(len(arrivals) > old), flush=True)
    del arrivals[: old + count]
"""


@contextlib.contextmanager
def start_witness(command: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Run the witness. Its arguments are the program's, so that `pkill -f` picks both of them or neither."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)  # until it has its handlers
    try:
        arguments = [os.path.realpath(sys.executable), "-I", "-S", "-c", _WITNESS, *command]
        witness = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with witness:
        try:
            yield witness
        finally:
            witness.kill()


@contextlib.contextmanager
def forwarding(program: subprocess.Popen[bytes], witness: subprocess.Popen[bytes]) -> Iterator[None]:
    """Pass signals on, and outlive them: a server is stopped by one, and its recording must still be summed up."""
    received: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    forwarder = threading.Thread(target=_forward, args=(received, program, witness), daemon=True)
    before = {number: signal.signal(number, lambda number, _: received.put(number)) for number in _FORWARDED}
    forwarder.start()
    try:
        yield
    finally:
        received.put(None)
        forwarder.join(timeout=1)
        for number, handler in before.items():
            signal.signal(number, handler)


def _forward(
    received: queue.SimpleQueue[int | None], program: subprocess.Popen[bytes], witness: subprocess.Popen[bytes]
) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)  # they must wake the main thread, which runs the handlers
    while (first := received.get()) is not None:
        time.sleep(_SETTLING_S)
        # Repeats within that time count as one, as `timeout` signals both its child and the group.
        for number, count in Counter([first, *(received.get() for _ in range(received.qsize()))]).items():
            if number is None:
                return
            if not _has_reached(program, witness, number, count):
                program.send_signal(number)


def _has_reached(program: subprocess.Popen[bytes], witness: subprocess.Popen[bytes], number: int, count: int) -> bool:
    assert witness.stdin is not None and witness.stdout is not None
    try:
        witness.stdin.write(b"%d %d\n" % (number, count))
        return witness.stdout.readline() == b"1\n" and os.getpgid(program.pid) == os.getpgrp()
    except OSError:  # one of the two has ended
        return False
