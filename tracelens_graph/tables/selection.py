"""Which GPU events a report is narrowed to."""

import re
from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import Bools, pick
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.base.errors import TraceError
from tracelens_graph.base.globs import Globs
from tracelens_graph.classify import Classifier
from tracelens_graph.options import Options
from tracelens_graph.servers.step_load import PHASES
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.steps import Steps

_RANGE = re.compile(r"(\d{1,18})(?:\s*(-)\s*(\d{1,18})?)?")


class Selection(Struct, frozen=True):
    steps: Bools  # per step
    in_steps: Bools  # per GPU event: in the chosen steps
    shown: Bools  # per GPU event: also one of the chosen kernels
    by_kernel: bool = False


class Narrowing:
    """The options `kernels`, `steps` and `phase`, checked before any file is read."""

    def __init__(self, options: Options) -> None:
        steps, phase = options.get("steps"), options.get("phase")
        self._globs = Globs(options.get("kernels") or ())
        self._ranges = None if steps is None else _parse_steps(steps)
        self._phases = None if phase is None else _parse_phases(phase)

    def select(self, trace: Trace, steps: Steps, classifier: Classifier, diagnostics: Diagnostics) -> Selection:
        chosen, in_steps = np.ones(len(steps), bool), np.ones(len(trace.gpu), bool)
        if self._ranges is not None or self._phases is not None:
            chosen = self._choose_steps(trace, steps)
            in_steps = pick(chosen, steps.of_event, False)
        if not self._globs.patterns:
            return Selection(chosen, in_steps, in_steps)
        wanted = np.zeros(len(trace.names), bool)
        for number, name in trace.gpu_names.items():
            facts = classifier.classify(name)
            wanted[number] = self._globs.match(name, facts.parts.function, facts.short_name)
        shown = in_steps & wanted[trace.gpu.name]
        if in_steps.any() and not shown.any():
            diagnostics.add(
                "no_match",
                f"No kernel matches {', '.join(self._globs.patterns)}. A pattern must match a whole name, with its "
                "letter case: write *gemm* for a part of one.",
            )
        return Selection(chosen, in_steps, shown, by_kernel=True)

    def _choose_steps(self, trace: Trace, steps: Steps) -> Bools:
        if not len(steps):
            raise TraceError(f"{trace.path}: has no step annotations and shows no steps, so it cannot be narrowed")
        chosen = np.ones(len(steps), bool)
        if self._ranges is not None:
            chosen &= np.any([(low <= steps.number) & (steps.number <= high) for low, high in self._ranges], axis=0)
        if self._phases is not None:
            chosen &= np.isin(steps.phase, list(self._phases))
        if not chosen.any():
            phases = ", ".join(sorted({load.phase for load in steps.loads}))
            raise TraceError(f"{trace.path}: no such step; it has steps 0-{steps.number.max()}, with phases {phases}")
        return chosen


def _parse_steps(steps: str | int | Iterable[int]) -> list[tuple[int, int]]:
    texts = map(str, steps) if isinstance(steps, Iterable) and not isinstance(steps, str) else str(steps).split(",")
    if isinstance(steps, str) and re.search(r"\d,0\d\d", steps):
        raise TraceError(f"steps: a comma separates steps, so write {steps!r} without a thousands separator")
    ranges = []
    for text in texts:
        if not (found := _RANGE.fullmatch(text.strip())):
            raise TraceError(f"steps: {text!r} is no step number or range; write 3, 2-5, 10- or 1,4-6")
        ranges.append((int(found[1]), int(found[3] or (2**31 - 1 if found[2] else found[1]))))
    return ranges


def _parse_phases(phase: str | Iterable[str]) -> set[str]:
    phases = {name.strip().lower() for name in (phase.split(",") if isinstance(phase, str) else phase)}
    if unknown := phases - set(PHASES):
        raise TraceError(f"phase: {min(unknown)!r} is not one of {', '.join(PHASES)}")
    return phases
