"""Keeps the recorder and `torch.compile` out of each other's way."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

_traced: weakref.WeakSet[FunctionType] = weakref.WeakSet()
_waiting: list[CodeType] = []


def has_traced(function: FunctionType) -> bool:
    """Whether compiled code may guard on the function. A change then recompiles, which can break a graph capture."""
    return function in _traced


def noting_traced(initialise: Callable[..., None]) -> Callable[..., None]:
    """Wraps the constructor through which each Python function enters a trace."""

    def note(self: Any, *args: Any, **kwargs: Any) -> None:
        _traced.update(value for value in (*args[:1], kwargs.get("fn")) if type(value) is FunctionType)
        initialise(self, *args, **kwargs)

    return note


def forget(function: FunctionType) -> None:
    """Dynamo remembers parameters by function, not by code."""
    getattr(sys.modules.get("torch._dynamo.variables.functions"), "_spec_cache", {}).pop(function, None)


def run_eagerly(*codes: CodeType) -> None:
    """After a graph break Dynamo compiles each frame that it meets. These it leaves alone; it can still inline them."""
    _waiting.extend(codes)
    skip = getattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code", None)
    while skip is not None and _waiting:
        skip(_waiting.pop())


def exempt_recorder(_: object) -> None:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    run_eagerly(*(code for module in modules for member in vars(module).values() for code in _own_code(member)))


def _own_code(member: object) -> Iterator[CodeType]:
    if isinstance(member, CodeType):
        yield member
        inner: Any = member.co_consts
    elif isinstance(member, FunctionType | type) and member.__module__.startswith(f"{__package__}."):
        closure = [cell.cell_contents for cell in getattr(member, "__closure__", None) or ()]
        decorated = [value for value in closure if isinstance(value, FunctionType)]
        inner = vars(member).values() if isinstance(member, type) else [member.__code__, *decorated]
    else:
        return
    for part in inner:
        yield from _own_code(part)
