"""What happens at each call of a launcher: an op while a profiler runs, and a record if the call is sampled."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from . import log, torch_api
from .arguments import Named, Parameters, as_input, describe, flatten, is_tensor
from .journal import Journal
from .patches import Function

# Multiples of the golden ratio spread evenly modulo 1, so the sample does not lock on to one layer of a model.
_SAMPLING_STEP = (5**0.5 - 1) / 2
_HERE = os.path.dirname(__file__)
_PASSES_ON = re.compile(r"torch[/\\](_compile|_dynamo[/\\]eval_frame)\.py$")
_DISPATCHES = re.compile(r"torch[/\\](_ops|_library[/\\]custom_ops)\.py$")


def _is_called_by_dispatcher() -> bool:
    """Then the launcher is the body of a custom op, and the profile has that op already."""
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_filename.startswith(_HERE) or _PASSES_ON.search(frame.f_code.co_filename)):
        frame = frame.f_back
    return bool(frame and _DISPATCHES.search(frame.f_code.co_filename))


@dataclass(eq=False)
class Launcher:
    name: str  # of its op
    target: str  # MODULE:ATTR
    kind: str  # python, triton or inductor
    parameters: Parameters
    journal: Journal
    sample_rate: float
    emits_op: bool = True  # not where torch emits one
    discovered: bool = False
    decorator: str | None = None  # the target that made it
    calls: int = 0

    def count(self) -> bool:
        """Counts a call, and says whether to record it. The first is always in the sample."""
        earlier = self.calls
        self.calls += 1
        if not earlier:
            self.journal.write("called", **self._identity(), decorator=self.decorator)
        return self.journal.wants_calls and earlier * _SAMPLING_STEP % 1 < self.sample_rate

    def record(self, arguments: Named, **more: Any) -> None:
        described = [describe(name, value) for name, value in flatten(arguments)]
        self.journal.write_call(**self._identity(), arguments=described, **more)

    def open_op(self, arguments: Named) -> torch_api.Range:
        named = list(flatten(arguments))
        op = torch_api.op(self.name, [as_input(value) for _, value in named], [name for name, _ in named])
        op.__enter__()
        return op

    def _identity(self) -> dict[str, Any]:
        return {"name": self.name, "target": self.target, "kind": self.kind, "discovered": self.discovered}

    def wrap(self, function: Function) -> Function:
        def launch(*args: Any, **kwargs: Any) -> Any:
            if torch_api.is_compiling():  # Dynamo folds this, and so traces the function as if it were not wrapped
                return function(*args, **kwargs)
            op = self._begin(args, kwargs)
            try:
                return function(*args, **kwargs)
            finally:
                if op is not None:
                    torch_api.close(op)

        return launch

    @log.guarded("recording a launcher's call")
    def _begin(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch_api.Range | None:
        if self.discovered and not (any(map(is_tensor, args)) or any(map(is_tensor, kwargs.values()))):
            return None
        sampled = self.count()
        as_op = torch_api.profiling and self.emits_op and not _is_called_by_dispatcher()
        if not (sampled or as_op):
            return None
        arguments = self.parameters.bind(args, kwargs) + self.parameters.undeclared(kwargs)
        if sampled:
            self.record(arguments)
        return self.open_op(arguments) if as_op else None
