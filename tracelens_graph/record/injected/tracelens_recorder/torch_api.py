"""What the recorder uses of torch, private parts included. Until the program imports torch, these are stand-ins."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from . import log
from .patches import Function, replace

Range = AbstractContextManager[Any]
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def _never() -> bool:
    return False


torch: Any = None
tensor_types: tuple[type, ...] = ()
is_compiling: Callable[[], bool] = _never
profiling = False  # whether any profiler is collecting, the program's or the recorder's
_fast_op: Any = None
_open_ranges: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()  # in the order of entry


def bind(module: Any) -> None:
    global torch, tensor_types, is_compiling, _fast_op
    torch, tensor_types = module, (module.Tensor,)
    is_compiling = getattr(getattr(module, "compiler", None), "is_compiling", _never)
    _fast_op = getattr(module._C._profiler, "_RecordFunctionFast", None)
    try:
        _fast_op("", [], {})
    except TypeError:
        _fast_op = None


def op(name: str, inputs: list[Any], names: list[str]) -> Range:
    """An op with shapes. Tensors go in one list, since a keyword input loses its dims."""
    if _fast_op is None or not torch.autograd._profiler_enabled():  # the latter is false in a profile of all threads
        return _op_as_annotation(name, inputs, names)
    fast: Range = _fast_op(name, inputs, {"argument_names": ",".join(names)})
    return fast


def _op_as_annotation(name: str, inputs: list[Any], names: list[str]) -> Range:
    """The report reads this as an op. torch's own ops from Python lose their inputs in a profile of all threads."""
    return _Annotation(f"tracelens_op#{name}({','.join(names)})", inputs)


def keep_inductors_inputs(undo: ExitStack) -> None:
    """Gives Inductor's kernels ops that have their shapes in a profile of all threads, until `undo` closes."""

    def with_inputs(fast_op: Function) -> Function:
        def make(*args: Any, **kwargs: Any) -> Any:
            inputs = args[1] if len(args) > 1 else None
            if not inputs or torch.autograd._profiler_enabled():
                return fast_op(*args, **kwargs)
            kept = [value if isinstance(value, (*tensor_types, int, float)) else None for value in inputs]
            return _op_as_annotation(args[0], kept, [])

        return make

    if _fast_op is not None:
        replace(undo, torch._C._profiler, "_RecordFunctionFast", with_inputs)


def annotation(name: str) -> Range:
    return _Annotation(name, [])


@log.guarded("marking a graph")
def open_mark(mark: str | None) -> Range | None:
    """An annotation that has been entered, or None where no profiler would see it."""
    if mark is None or not profiling:
        return None
    opened = annotation(mark)
    opened.__enter__()
    return opened


class _Annotation:
    """Unlike `record_function`, it does not pass through the dispatcher, where the program may be listening."""

    def __init__(self, name: str, inputs: list[Any]) -> None:
        self._arguments = (name, *inputs)

    def __enter__(self) -> None:
        self._handle = torch.autograd._record_function_with_args_enter(*self._arguments)
        _open_ranges[self] = None

    def __exit__(self, *_: object) -> None:
        torch.autograd._record_function_with_args_exit(self._handle)


@log.guarded("closing an op")
def close(opened: Range) -> None:
    opened.__exit__(None, None, None)


def follow_ranges(undo: ExitStack) -> None:
    """Notes the program's `record_function` blocks for `end_ranges`, until `undo` closes."""

    def noting(enter: Function) -> Function:
        def enter_noted(block: Any) -> Any:
            if not is_compiling():
                _open_ranges[block] = None
            return enter(block)

        return enter_noted

    replace(undo, torch.autograd.profiler.record_function, "__enter__", noting)


@log.guarded("ending the open annotations")
def end_ranges() -> None:
    """Ends the recorder's annotations and the noted blocks. torch ignores the second end that their owners give."""
    while _open_ranges:
        close(_open_ranges.popitem()[0])


def collect_ops(collecting: bool) -> None:
    """Switches this thread's ops on or off in the running profile, and with them the ops of Inductor's kernels."""
    global profiling
    profiling = collecting
    torch.autograd._enable_record_function(collecting)
    torch.autograd.profiler._is_profiler_enabled = collecting


def rank() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return int(distributed.get_rank())
    return next((int(text) for name in _RANK_VARIABLES if (text := os.environ.get(name, "")).isdecimal()), None)
