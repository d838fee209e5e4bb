"""Worker processes."""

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
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any, cast

# It sets the path before any import, so that a random.py in the working directory cannot hide Python's own.
_RUN_ONE_CALL = (
    "import sys; sys.path[:] = sys.argv[1:]; import pickle; "
    "pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer, 5); sys.stdout.flush(); import os; os._exit(0)"
)


@contextmanager
def running_apart(function: Callable[..., Any], *arguments: object) -> Iterator[Callable[[], Any]]:
    """Start one call in another process, and yield a function that waits for its result. That is None if it failed.

    A pool would start two helper processes as well, which take the cores just when both are needed.
    """
    command, pipe = [sys.executable, "-c", _RUN_ONE_CALL, *map(str, sys.path)], subprocess.PIPE
    one_thread = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # its idle threads spin while NumPy loads
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=one_thread) as process:
        try:
            with cast(IO[bytes], process.stdin) as call:
                pickle.dump(partial(function, *arguments), call)
            yield partial(_result, cast(IO[bytes], process.stdout))
        finally:
            process.kill()


def _result(output: IO[bytes]) -> Any:
    try:
        return pickle.load(output)
    except (EOFError, pickle.UnpicklingError):
        return None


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


def in_worker() -> bool:
    return multiprocessing.parent_process() is not None


def _set_up_worker(folder: str) -> None:
    """Work in the parent's folder, leave Ctrl-C to the parent, and end with it."""
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
