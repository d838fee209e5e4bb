"""What the recorder uses of torch, private parts included. Until the program imports torch, these are stand-ins."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from . import log

Range = AbstractContextManager[Any]
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def _never() -> bool:
    return False


torch: Any = None
tensor_types: tuple[type, ...] = ()
is_compiling: Callable[[], bool] = _never
profiling = False  # whether any profiler is collecting, the program's or the recorder's
_fast_op: Any = None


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
    """A `cpu_op` with shapes. Tensors go in one list, since a keyword input loses its dims."""
    if _fast_op is None:
        log.warn("this torch cannot emit ops with shapes from Python, so launchers appear as annotations")
        return _Annotation(name, inputs)
    fast: Range = _fast_op(name, inputs, {"argument_names": ",".join(names)})
    return fast


def annotation(name: str) -> Range:
    return _Annotation(name, [])


class _Annotation:
    """Unlike `record_function`, it does not pass through the dispatcher, where the program may be listening."""

    def __init__(self, name: str, inputs: list[Any]) -> None:
        self._arguments = (name, *inputs)

    def __enter__(self) -> None:
        self._handle = torch.autograd._record_function_with_args_enter(*self._arguments)

    def __exit__(self, *_: object) -> None:
        torch.autograd._record_function_with_args_exit(self._handle)


@log.guarded("closing an op")
def close(opened: Range) -> None:
    opened.__exit__(None, None, None)


def rank() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return int(distributed.get_rank())
    return next((int(text) for name in _RANK_VARIABLES if (text := os.environ.get(name, "")).isdecimal()), None)
