"""A process pool in which a worker's death costs only the call that it was running.

The standard library's pool fails every call when one worker dies, and its workers outlive a killed parent.
"""

import _thread
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import IO, Any, TypeVar, cast

from tracelens_graph.base.errors import TraceError
from tracelens_graph.trace.halves import IN_POOL

_Result = TypeVar("_Result")
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_SECONDS_TO_TIDY_UP = 2


class ProcessPool(Executor):
    """A thread feeds each worker. Workers start when first needed, and shutting down stops them in mid-call."""

    def __init__(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers)
        self._workers: dict[int, _Worker] = {}
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> "Future[_Result]":
        return self._threads.submit(lambda: self._own_worker().run(partial(fn, *args, **kwargs)))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
        for worker in self._workers.values():
            worker.dismiss()
        for worker in self._workers.values():
            worker.reap()
        self._threads.shutdown(wait=wait)

    def _own_worker(self) -> "_Worker":
        with self._lock:
            if self._closed:
                raise TraceError("the pool was shut down")
            worker = self._workers.get(threading.get_ident())
            if worker is None or worker.process.poll() is not None:
                if worker:
                    worker.reap()
                worker = self._workers[threading.get_ident()] = _Worker()
            return worker


class _Worker:
    def __init__(self) -> None:
        # In a session of its own, so that Ctrl-C reaches only the parent.
        line = [sys.executable, "-c", _START, *map(str, sys.path)]
        self.process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._calls, self._results = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)

    def run(self, call: Callable[[], _Result]) -> _Result:
        try:
            _send(call, self._calls)
            result, error = pickle.load(self._results)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self.reap()
            cause = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            raise TraceError(f"its worker {cause}" + "; if memory ran out, use fewer jobs" * (status == -9)) from None
        if error:
            raise error
        return cast(_Result, result)

    def dismiss(self) -> None:
        with suppress(OSError):
            self._calls.close()

    def reap(self) -> int:
        self.dismiss()
        try:
            self.process.wait(_SECONDS_TO_TIDY_UP + 1)
        except subprocess.TimeoutExpired:
            self.process.kill()
        self._results.close()
        return self.process.wait()


def _send(value: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()


def serve() -> None:
    """The worker's side. The end of its input means that the parent is done, interrupted or dead."""
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not get among the results
    os.environ[IN_POOL] = "1"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
    try:
        threading.Thread(target=_listen, args=(calls,), daemon=True).start()
        while call := calls.get():
            _send(_outcome(call), results)
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except BaseException as error:
        print(f"tracelens-graph: a worker ends with {error!r}", file=sys.stderr)
        os._exit(1)
    os._exit(0)  # the listener holds the input's lock, which a normal exit would wait for


def _outcome(call: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        return call(), None
    except Exception as error:
        return None, error


def _listen(calls: "SimpleQueue[Callable[[], object] | None]") -> None:
    with suppress(Exception):
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    _thread.interrupt_main()  # so that it removes its half-written files
    calls.put(None)
    time.sleep(_SECONDS_TO_TIDY_UP)
    os._exit(1)
