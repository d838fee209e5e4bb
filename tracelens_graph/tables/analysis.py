"""Everything that the stages found out about one trace. Each table is a function of this."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from perf_models import Device, GroupedGemm
from tracelens_graph.architectures.roles import Roles
from tracelens_graph.base.arrays import Bools, Ints, pick, sums
from tracelens_graph.base.diagnostics import Diagnostics
from tracelens_graph.classify import CATEGORIES, Classifier, NameFacts
from tracelens_graph.graphs.linked import Replays
from tracelens_graph.parts.placing import Places, place_events
from tracelens_graph.shapes.ledger import Ledger
from tracelens_graph.shapes.waterfall import Calls
from tracelens_graph.sources import SourceIndex
from tracelens_graph.tables.selection import Selection
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.snapshot import Snapshot
from tracelens_graph.trace.steps import Steps
from tracelens_graph.trace.timing import Timing

if TYPE_CHECKING:
    from tracelens_graph.architectures.served import Served


class Analysis(Struct, frozen=True, dict=True):
    trace: Trace
    timing: Timing
    steps: Steps
    devices: list[Device | None]  # one for each of `timing.gpus`
    classifier: Classifier
    replays: Replays
    roles: Roles
    calls: Calls
    ledger: Ledger
    selection: Selection
    sources: SourceIndex
    diagnostics: Diagnostics
    snapshot: Snapshot
    step_time_us: float | None = None  # the user's figure for a step without the profiler
    served: "Served | None" = None  # the model, where there is a config
    context_length: float | None = None  # the user's figure, for steps that give none

    @property
    def model_name(self) -> str:
        """The name in the config; empty without a config that fits the trace."""
        return self.served.name if self.served and self.roles.ops else ""

    @cached_property
    def total_ns(self) -> int:
        """The GPU time of the chosen steps, whatever the kernel filter. Percentages refer to it."""
        return int(self.trace.gpu.duration[self.selection.in_steps].sum())

    @cached_property
    def places(self) -> Places:
        stages = (self.trace, self.steps, self.classifier, self.replays, self.roles, self.calls, self.ledger)
        return place_events(*stages, self.timing.gpu_of_event)

    @cached_property
    def graph_of_event(self) -> Ints:
        return pick(self.replays.graph, self.replays.of_event)

    @cached_property
    def steps_with_events(self) -> int:
        """How many of the chosen steps have GPU events, over all ranks."""
        return int(np.count_nonzero(np.bincount(self.steps.of_event[self.selection.in_steps] + 1)[1:]))

    @property
    def idle_is_reliable(self) -> bool:
        """Whether no event is lost or mistimed. A lost one would look like idle time."""
        return not self.diagnostics.has("lost_gpu_events", "lost_events", "truncated", "bad_timestamps")

    def time_of_part(self) -> Ints:
        """Return, for each GPU event, the time of all the kernels of its call that share its work."""
        part, first = self.ledger.part_of_event, self.ledger.first_of_part
        return sums(part, self.trace.gpu.duration, len(first)).take(part)

    @cached_property
    def categories(self) -> list[str]:
        """Return the built-in categories, then the plugins' that occur."""
        return list(dict.fromkeys([*CATEGORIES, *(entry.label.category for entry in self.ledger.entries)]))

    def usual_phase(self, events: Ints, weights: Ints) -> str:
        """Return the phase in which these GPU events have the most weight."""
        by_phase: defaultdict[str, float] = defaultdict(float)
        by_entry = np.bincount(self.ledger.of_event[events], weights)
        for entry in np.flatnonzero(by_entry).tolist():
            by_phase[self.ledger.entries[entry].phase] += by_entry[entry]
        return max(by_phase, key=by_phase.__getitem__, default="unknown")

    @cached_property
    def kernels(self) -> dict[int, NameFacts]:
        """What the name of each GPU event says, by the name's number."""
        return {number: self.classifier.classify(name) for number, name in self.trace.gpu_names.items()}

    def named_so(self, holds: Callable[[NameFacts], bool]) -> Bools:
        """Return which GPU events have a name for which this holds."""
        return np.isin(self.trace.gpu.name, [number for number, facts in self.kernels.items() if holds(facts)])

    def in_category(self, *categories: str) -> Bools:
        """Return which GPU events have one of these built-in categories."""
        chosen = [entry.category in categories for entry in self.ledger.entries]
        return np.array(chosen, bool).take(self.ledger.of_event)

    def expert_widths(self, model: GroupedGemm) -> tuple[int, int] | None:
        """Return a gated layer's hidden and intermediate sizes: its products are [2 * I, H] and [H, I]."""
        if model.n % 2 == 0 and (model.experts, model.k, model.n // 2) in self._expert_products:
            return model.k, model.n // 2
        return (model.n, model.k) if (model.experts, 2 * model.k, model.n) in self._expert_products else None

    @cached_property
    def _expert_products(self) -> set[tuple[int, int, int]]:
        models = (entry.estimate.model for entry in self.ledger.entries)
        return {(model.experts, model.n, model.k) for model in models if isinstance(model, GroupedGemm)}
