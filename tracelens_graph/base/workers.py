"""Worker processes."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager


@contextmanager
def worker_pool(workers: int) -> Iterator[Executor]:
    """Yield a process pool whose workers are killed when the block ends, even in the middle of a call.

    It is loky's, since multiprocessing would either fork beside threads or run the user's script again.
    """
    import loky

    warnings.filterwarnings("ignore", category=UserWarning, module="loky")  # such as that it replaced a large worker
    safe_path = {"PYTHONSAFEPATH": "1"}  # a random.py in the working directory must not hide Python's own
    pool = loky.ProcessPoolExecutor(workers, initializer=_leave_control_to_parent, env=safe_path)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def in_worker() -> bool:
    return multiprocessing.parent_process() is not None


def _leave_control_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
