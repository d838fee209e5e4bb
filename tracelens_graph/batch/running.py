"""Runs calls here, in workers or on a cluster, so that each fails alone. Only a full disk ends them all."""

import errno
import re
from bisect import insort
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tracelens_graph.base.errors import TraceError, describe_os_error
from tracelens_graph.base.progress import log, progress_bar
from tracelens_graph.base.workers import worker_pool

_Result = TypeVar("_Result")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Failure:
    message: str
    worker_died: bool = False  # perhaps because of another call
    executor_broke: bool = False

    def cause(self, trace: Path) -> str:
        """Return the message without the trace's name in front."""
        return self.message.removeprefix(f"{trace.absolute()}: ")


def run_all(calls: Sequence[Callable[[], _Result]], executor: Any, progress: bool | None) -> list[_Result | Failure]:
    """Return the calls' results, in order. `executor` may also be a number of workers, a Dask client, or None.

    A worker that dies takes other calls with it. Calls start in order, so the one at fault is among the first that were
    lost. Those run again one by one, and the rest together.
    """
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)  # the same call again may find other files
    workers = executor if isinstance(executor, int) else 1
    results: dict[int, _Result | Failure] = {}
    rounds = deque([list(range(len(calls)))])
    with progress_bar("Analysing", len(calls), "trace", progress) as advance:
        while rounds:
            numbers, lost = rounds.popleft(), list[int]()
            is_last_try = len(numbers) == 1 and numbers[0] in results
            for number, result in _completed({number: calls[number] for number in numbers}, executor):
                results[number] = result
                if isinstance(result, Failure) and result.worker_died and not is_last_try:
                    insort(lost, number)
                    executor = workers if result.executor_broke else executor
                else:
                    advance(1)
            rounds += filter(None, [*([number] for number in lost[:workers]), lost[workers:]])
    return [results[number] for number in range(len(calls))]


def run_each(calls: Sequence[Callable[[], _Result]], traces: Sequence[Path], executor: Any) -> list[_Result]:
    """Return the result of one call per trace. Raises TraceError if any of them fails."""
    if executor is None:
        return [call() for call in calls]
    results = []
    for trace, result in zip(traces, run_all(calls, executor, None), strict=True):
        if isinstance(result, Failure):
            raise TraceError(f"{trace}: {result.cause(trace)}")
        results.append(result)
    return results


def _completed(calls: Mapping[int, Callable[[], _Result]], executor: Any) -> Iterator[tuple[int, _Result | Failure]]:
    if executor is None:
        yield from ((number, _guarded(call)) for number, call in calls.items())
        return
    futures: dict[Future[_Result | Failure], int] = {}
    with ExitStack() as stack:
        stack.callback(lambda: [future.cancel() for future in futures])
        if isinstance(executor, int):
            executor = stack.enter_context(worker_pool(min(executor, len(calls))))
        for number, call in calls.items():
            try:
                futures[executor.submit(_guarded, call)] = number
            except BrokenExecutor as error:
                yield number, _failure(error)
        for future in as_completed(futures):
            try:
                yield futures[future], future.result()
            except Exception as error:
                yield futures[future], _failure(error)


def _guarded(call: Callable[[], _Result]) -> _Result | Failure:
    """Return the call's result, or a Failure: unlike an exception, that can always be sent back from a worker."""
    try:
        return call()
    except Exception as error:
        return _failure(error)


def _failure(error: Exception) -> Failure:
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        raise error
    if isinstance(error, BrokenExecutor):
        return Failure(_cause_of_death(error), worker_died=True, executor_broke=True)
    if type(error).__name__ == "KilledWorker":  # Dask's, which only a cluster's user has installed
        return Failure("its workers died one after the other, perhaps out of memory", worker_died=True)
    if isinstance(error, CancelledError):
        return Failure("it was cancelled, or the connection to the scheduler was lost")
    if isinstance(error, MemoryError):
        return Failure("out of memory")
    if isinstance(error, OSError):
        return Failure(describe_os_error(error))
    if isinstance(error, TraceError):
        return Failure(str(error))
    log.info("unexpected error", exc_info=error)
    return Failure(f"unexpected {type(error).__name__}: {error}")


def _cause_of_death(error: BrokenExecutor) -> str:
    if not (found := re.search(r"exit codes .*?\((-?\d+)\)", str(error))):  # loky gives them only in its message
        return "its worker died"
    status = int(found[1])
    cause = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return f"its worker {cause}" + "; if memory ran out, use fewer jobs" * (status == -9)
