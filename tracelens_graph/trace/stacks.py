"""The Python frames around a launch, and the module and call site that they name."""

import re
from functools import cached_property

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Ints, Pool, distinct, path_hashes, pick
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.spans import Spans

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_MODULE = re.compile(r"nn\.Module: (.*?)(?:_\d+)?$")
_SOURCE_LINE = re.compile(r"[^<].*\(\d+\): ")
# Frames that only pass a call on: the framework, the compiler's runtime, the recorder and decorators.
_PLUMBING = re.compile(
    r"(?:^|[/\\])(?:torch|triton|tracelens_graph|_tracelens\w*|injected)[/\\]|(?:^|[/\\])(?:contextlib|functools)\.py"
    r"|: (?:<lambda>|__torch_function__|\w*wrapper\w*|decorate_\w+)$"
)


class CallStack(Struct, frozen=True, dict=True):
    frames: tuple[str, ...] = ()  # outermost first

    @cached_property
    def modules(self) -> tuple[str, ...]:
        """The classes of the `nn.Module`s, outermost first."""
        return tuple(found[1] for frame in self.frames if (found := _MODULE.match(frame)))

    @property
    def module(self) -> str | None:
        """The class of the innermost `nn.Module`."""
        return self.modules[-1] if self.modules else None

    @cached_property
    def call_site(self) -> str | None:
        """The innermost frame of the program's own code, as `file(line): function`."""
        own = (frame for frame in reversed(self.frames) if _SOURCE_LINE.match(frame) and not _PLUMBING.search(frame))
        return next(own, None)


def stacks_around(trace: Trace, spans: Spans) -> tuple[Ints, list[CallStack]]:
    """Return each span's stack number (NONE outside all frames), and the distinct stacks."""
    if not len(trace.frames):
        return np.full(len(spans), NONE, np.int32), []
    frames = trace.frames.take(trace.frames.holding(spans))
    used, first = distinct(frames.name)
    texts: Pool[str] = Pool()
    # The objects of built-in methods differ from call to call, and would make every stack distinct.
    plain = [texts[_ADDRESS.sub("", trace.names[name])] for name in frames.name[first].tolist()]
    text = np.array(plain, np.int32)[used]
    # Frames are timed by another clock than launches and need not hold their end.
    innermost = frames.innermost(Spans(spans.name, spans.thread, spans.start, spans.start))
    held = np.flatnonzero(innermost != NONE)
    path, first = distinct(path_hashes(text, frames.parent))
    numbers = np.full(len(spans), NONE, np.int32)
    numbers[held], examples = distinct(path[innermost[held]])

    parent_path, names = pick(path, frames.parent[first]).tolist(), text[first].tolist()
    stacks = []
    for at in path[innermost[held[examples]]].tolist():
        found = []
        while at != NONE:
            found.append(texts.listed[names[at]])
            at = parent_path[at]
        stacks.append(CallStack(tuple(reversed(found))))
    return numbers, stacks
