"""Each signal reaches the recorded program once, whoever sends it. The recorder runs in a terminal's foreground."""

import os
import pty
import select
import signal
import subprocess
import sys
import time

import pytest

from tests.record.programs import clean_environment, command_line, write_files

# The wakeup descriptor gets a byte for each delivery, where Python's handlers would merge close ones.
PROGRAM = """
    import os, signal, sys
    if "--own-group" in sys.argv:
        os.setpgid(0, 0)
    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    if "--own-group" not in sys.argv:
        print("ask")
        print("read", input().upper())
    print("ready")
    while (number := os.read(arrivals, 1)[0]) != signal.SIGUSR2:
        print(f"got {signal.Signals(number).name}")
    print("done")
    sys.exit(7)
"""
IN_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execv(sys.argv[1], sys.argv[1:])"
)


class Terminal:
    def __init__(self, folder, *arguments):
        write_files(folder, {"program.py": PROGRAM})
        self.keyboard, own = pty.openpty()
        line = command_line("record", "-o", "out", "--", sys.executable, "program.py", *arguments)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), own)
        self.recorder = subprocess.Popen(
            [sys.executable, "-c", IN_TERMINAL, *line],
            cwd=folder,
            env=clean_environment(),
            start_new_session=True,
            **streams,
        )
        os.close(own)
        self.screen = ""

    def wait_for(self, text, times=1):
        while self.screen.count(text) < times:
            assert select.select([self.keyboard], [], [], 60)[0], self.screen
            self.screen += os.read(self.keyboard, 4096).decode()

    def finish(self):
        """The signals that the program got. The last one is passed on after all others, and ends it."""
        self.recorder.send_signal(signal.SIGUSR2)
        self.wait_for("done")
        assert self.recorder.wait(60) == 7
        return [part.split()[0] for part in self.screen.split("got ")[1:]]


@pytest.fixture
def terminal(tmp_path):
    opened = []

    def start(*arguments):
        opened.append(Terminal(tmp_path, *arguments))
        return opened[-1]

    yield start
    for each in opened:
        if each.recorder.poll() is None:
            os.killpg(each.recorder.pid, signal.SIGKILL)
        os.close(each.keyboard)


def test_the_program_reads_the_terminal_and_gets_each_signal_once(terminal):
    session = terminal()
    session.wait_for("ask")
    os.write(session.keyboard, b"hello\n")
    session.wait_for("ready")
    assert "read HELLO" in session.screen
    pid = session.recorder.pid
    senders = [
        ("SIGINT", lambda: os.kill(pid, signal.SIGINT)),
        ("SIGINT", lambda: os.write(session.keyboard, b"\x03")),
        ("SIGINT", lambda: os.kill(pid, signal.SIGINT)),
        ("SIGQUIT", lambda: os.write(session.keyboard, b"\x1c")),
        ("SIGTERM", lambda: os.killpg(pid, signal.SIGTERM)),
        ("SIGTERM", lambda: os.kill(pid, signal.SIGTERM)),
        ("SIGHUP", lambda: os.killpg(pid, signal.SIGHUP)),
        ("SIGUSR1", lambda: os.kill(pid, signal.SIGUSR1)),
    ]
    for sent, (_, send) in enumerate(senders, 1):
        send()
        session.wait_for("got ", sent)
        time.sleep(0.3)  # closer repeats of a signal are merged
    assert session.finish() == [name for name, _ in senders]


def test_ctrl_c_reaches_a_program_that_left_the_group(terminal):
    session = terminal("--own-group")
    session.wait_for("ready")
    os.write(session.keyboard, b"\x03")
    session.wait_for("got ")
    assert session.finish() == ["SIGINT"]
