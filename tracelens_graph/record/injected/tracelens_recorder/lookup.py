"""From MODULE:ATTR to the thing that it names, and what kind of thing that is."""

from __future__ import annotations

import inspect
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .triton_hooks import kernel_function

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_TORCH_OPS = ("OpOverload", "OpOverloadPacket", "CustomOpDef")


class NotFoundError(Exception):
    """The message says why, for the report of missed targets."""


class Found(NamedTuple):
    owner: Any
    name: str
    value: Any

    @property
    def is_torch_op(self) -> bool:
        return any(kind.__name__ in _TORCH_OPS for kind in type(self.value).__mro__)


def suspends(function: FunctionType) -> bool:
    return bool(function.__code__.co_flags & _SUSPENDS)


def find(module: ModuleType, attribute: str) -> Found:
    """Runs none of the program's code: a property or a lazy attribute could import modules or touch the GPU."""
    owner = value = module
    for name in attribute.split("."):
        try:
            owner, value = value, inspect.getattr_static(value, name)
        except AttributeError:
            raise NotFoundError(f"{module.__name__} has no {attribute}") from None
    return checked(Found(owner, name, value.__func__ if isinstance(value, staticmethod | classmethod) else value))


def checked(found: Found) -> Found:
    if isinstance(found.value, type):
        raise NotFoundError(f"{found.name} is a class; name one of its methods")
    if not callable(found.value) and kernel_function(found.value) is None:
        raise NotFoundError(f"{found.name} is a {type(found.value).__name__}, which cannot be called")
    if isinstance(found.value, FunctionType) and suspends(found.value):
        raise NotFoundError(f"{found.name} is a generator or coroutine, which launches nothing when it is called")
    return found
