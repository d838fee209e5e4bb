"""Runs calls here, in an executor or on a cluster, so that each fails alone. Only a full disk ends them all."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tracelens_graph.base.errors import TraceError, describe_os_error
from tracelens_graph.base.progress import log, progress_bar
from tracelens_graph.batch.pool import ProcessPool
from tracelens_graph.options import Options, portable
from tracelens_graph.pipeline import Pipeline

_Result = TypeVar("_Result")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Failure:
    message: str
    maybe_blameless: bool = False  # lost with a worker or a pool that held other calls too
    executor_broke: bool = False

    def cause(self, trace: Path) -> str:
        """The message without the trace's name in front."""
        return self.message.removeprefix(f"{trace.absolute()}: ")


def for_workers(options: Options) -> Options:
    """Return the options in a form that a worker can use. Raises TraceError for one that is wrong for every trace."""
    options = portable(options)
    if (capture := options.get("capture")) and not os.path.exists(capture):
        raise TraceError(f"{capture}: no such capture file or folder")
    Pipeline(options)
    return options


def run_all(calls: Sequence[Callable[[], _Result]], executor: Any, progress: bool | None) -> list[_Result | Failure]:
    """The results in the order of the calls. `executor` may also be a Dask client, or None."""
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)  # the same call again may find other files
    results: dict[int, _Result | Failure] = {}
    with progress_bar("Analysing", len(calls), "trace", progress) as advance:
        for number, result in _completed(calls, executor):
            results[number] = result
            advance(int(not _is_suspect(result)))
        with ProcessPool(1) as spare:
            for number, result in sorted(results.items()):
                if isinstance(result, Failure) and result.maybe_blameless:
                    [(_, results[number])] = _completed([calls[number]], spare if result.executor_broke else executor)
                    advance(1)
    return [results[number] for number in range(len(calls))]


def run_each(calls: Sequence[Callable[[], _Result]], traces: Sequence[Path], executor: Any) -> list[_Result]:
    """For calls that are of no use without the others. Each works on one of the traces."""
    if executor is None:
        return [call() for call in calls]
    results = []
    for trace, result in zip(traces, run_all(calls, executor, None), strict=True):
        if isinstance(result, Failure):
            raise TraceError(f"{trace}: {result.cause(trace)}")
        results.append(result)
    return results


def _is_suspect(result: object) -> bool:
    return isinstance(result, Failure) and result.maybe_blameless


def _completed(
    calls: Sequence[Callable[[], _Result]], executor: Executor | None
) -> Iterator[tuple[int, _Result | Failure]]:
    if executor is None:
        yield from enumerate(map(_guarded, calls))
        return
    futures: dict[Future[_Result | Failure], int] = {}
    try:
        for number, call in enumerate(calls):
            try:
                futures[executor.submit(_guarded, call)] = number
            except BrokenExecutor as error:
                yield number, _failure(error)
        for future in as_completed(futures):
            try:
                yield futures[future], future.result()
            except Exception as error:
                yield futures[future], _failure(error)
    finally:
        for future in futures:
            future.cancel()


def _guarded(call: Callable[[], _Result]) -> _Result | Failure:
    """An exception may not survive the way back from a worker, and its message does."""
    try:
        return call()
    except Exception as error:
        return _failure(error)


def _failure(error: Exception) -> Failure:
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        raise error
    if isinstance(error, BrokenExecutor):
        return Failure("a worker of the executor died", maybe_blameless=True, executor_broke=True)
    if type(error).__name__ == "KilledWorker":  # Dask's, which only a cluster's user has installed
        return Failure("its workers died one after the other, perhaps out of memory", maybe_blameless=True)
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
