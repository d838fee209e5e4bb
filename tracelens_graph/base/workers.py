"""Worker processes."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tracelens_graph.base.memory import reuse_large_blocks
from tracelens_graph.base.progress import OBJECTS_PER_COLLECTION

# It sets the path before any import, so that a random.py in the working directory cannot hide Python's own.
_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as workers; workers._serve()"
_IS_COPY = "_TRACELENS_WORKER"
_PIPE_BYTES = 1 << 20  # the most that Linux grants by default


def free_cores() -> int:
    """Return how many cores new processes may use. In a worker, the other workers use the other cores."""
    if _IS_COPY in os.environ or multiprocessing.parent_process() or getattr(sys, "frozen", False):
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def copies_apart(function: Callable[[Any], Any], copies: int) -> Iterator[Callable[[object], Future[Any]]]:
    """Yield a `submit` that calls one of several copies of the function, each in a process of its own.

    Each copy gets its calls in the order of `submit`. A result is None if the call or its process failed.
    Unlike a pool, this starts no helper processes, and sends large arguments side by side without copying them.
    """
    own = threading.local()
    started: list[subprocess.Popen[bytes]] = []

    def call(argument: object) -> Any:
        with suppress(IndexError, OSError, EOFError, pickle.UnpicklingError):
            if not hasattr(own, "process"):
                own.process = unowned.pop()
                pickle.dump(function, own.process.stdin)
            pickle.dump(argument, own.process.stdin, 5)
            own.process.stdin.flush()
            return pickle.load(own.process.stdout)

    threads = ThreadPoolExecutor(copies)
    try:
        with suppress(OSError):
            started.extend(_start_server() for _ in range(copies))
        unowned = started.copy()
        yield lambda argument: threads.submit(call, argument)
    finally:
        for process in started:
            process.kill()
        threads.shutdown(cancel_futures=True)
        for process in started:
            with suppress(OSError), process:  # closes its pipes, and waits for it
                pass


def _start_server() -> "subprocess.Popen[bytes]":
    command, pipe = [sys.executable, "-c", _SERVE, *map(str, sys.path)], subprocess.PIPE
    variables = {**os.environ, _IS_COPY: "1", "OPENBLAS_NUM_THREADS": "1"}  # its idle threads spin while NumPy loads
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=variables)


def _serve() -> None:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            for pipe in (sys.stdin, sys.stdout):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    reuse_large_blocks()
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    function = pickle.load(sys.stdin.buffer)
    while True:  # ends with an EOFError when the parent has gone
        pickle.dump(function(pickle.load(sys.stdin.buffer)), sys.stdout.buffer, 5)
        sys.stdout.flush()


@contextmanager
def worker_pool(workers: int) -> Iterator[Executor]:
    """Yield a process pool whose workers are killed when the block ends, even in the middle of a call.

    It is loky's, since multiprocessing would either fork beside threads or run the user's script again.
    """
    import loky

    warnings.filterwarnings("ignore", category=UserWarning, module="loky")  # such as that it replaced a large worker
    with ExitStack() as stack:
        # loky's workers and helpers import from the working directory, so they start in the standard library's.
        here = os.getcwd()
        os.chdir(os.path.dirname(os.__file__))
        try:
            safe_path = {"PYTHONSAFEPATH": "1"}  # for a worker that replaces another later
            pool = loky.ProcessPoolExecutor(workers, initializer=_set_up_worker, initargs=(here,), env=safe_path)
            stack.callback(pool.shutdown, kill_workers=True)
            pool.submit(int)  # starts them all
        finally:
            os.chdir(here)
        yield pool


def _set_up_worker(folder: str) -> None:
    """Work in the parent's folder, leave Ctrl-C to the parent, and end with it."""
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
