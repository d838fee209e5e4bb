"""All the tables of one analysis, each built when it is first needed."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from operator import attrgetter

import pandas as pd

from tracelens_graph.base.workers import free_cores
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.categories import categories_table, coverage_table
from tracelens_graph.tables.category_ops import category_parameters, category_table
from tracelens_graph.tables.columns import ratio
from tracelens_graph.tables.diagnostics import diagnostics_table
from tracelens_graph.tables.events import events_table
from tracelens_graph.tables.gaps import Gaps, find_gaps, gaps_table
from tracelens_graph.tables.graphs import graphs_table
from tracelens_graph.tables.host_idle import HostIdle, host_idle
from tracelens_graph.tables.kernels import kernels_table
from tracelens_graph.tables.layers import layers_table
from tracelens_graph.tables.losses import Losses, find_losses
from tracelens_graph.tables.ops import OpRows, op_rows
from tracelens_graph.tables.parts import modules_table, parts_table, stages_table
from tracelens_graph.tables.priorities import priorities_table
from tracelens_graph.tables.steps import phases_table, steps_table
from tracelens_graph.tables.timeline import timeline_table

_EVENTS_FOR_THREADS = 100_000
# Pairs that two threads build at the same time. Neither half needs anything of the other.
_SIDE_BY_SIDE = (
    (("analysis.places", "op_rows", "losses", "kernels"), ("timeline", "gaps", "host_idle")),
    (("priorities",), ("layers", "steps", "parts", "modules", "stages")),
)


class _LazyTable(cached_property[pd.DataFrame]):
    """One of a report's tables, with the function that builds it."""

    def __init__(self, build: Callable[["Tables"], pd.DataFrame]) -> None:
        super().__init__(build)


class Tables:
    analysis: Analysis

    # In the order in which files list them.
    priorities = _LazyTable(
        lambda t: priorities_table(t.analysis, t.op_rows, t.all_gaps, t.host_idle, t.gaps, t.timeline)
    )
    categories = _LazyTable(lambda t: categories_table(t.op_rows))
    ops = _LazyTable(lambda t: t.op_rows.table)
    kernels = _LazyTable(lambda t: kernels_table(t.analysis))
    coverage = _LazyTable(lambda t: coverage_table(t.op_rows, t.analysis.replays.health))
    graphs = _LazyTable(lambda t: graphs_table(t.analysis))
    layers = _LazyTable(lambda t: layers_table(t.analysis, t.op_rows))
    steps = _LazyTable(lambda t: steps_table(t.analysis, t.op_rows.work, t.all_gaps, t.losses))
    phases = _LazyTable(lambda t: phases_table(t.steps))
    timeline: _LazyTable = _LazyTable(lambda t: timeline_table(t.analysis, t.all_gaps))
    gaps: _LazyTable = _LazyTable(lambda t: gaps_table(t.analysis, t.all_gaps))
    diagnostics = _LazyTable(lambda t: diagnostics_table(t.analysis, t.op_rows, t.host_idle, t.gaps, t.steps))
    parts = _LazyTable(lambda t: parts_table(t.analysis, t.op_rows))
    stages = _LazyTable(lambda t: stages_table(t.analysis, t.op_rows))
    modules = _LazyTable(lambda t: modules_table(t.analysis, t.op_rows))
    events = _LazyTable(lambda t: events_table(t.analysis, t.op_rows))

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis

    def build_side_by_side(self) -> None:
        """Build a long trace's tables on two cores, as NumPy releases the GIL. More would take too much memory."""
        if len(self.analysis.trace.gpu) >= _EVENTS_FOR_THREADS and free_cores() > 1:
            with ThreadPoolExecutor(1) as thread:
                for here, aside in _SIDE_BY_SIDE:
                    built = thread.submit(attrgetter(*aside), self)
                    attrgetter(*here)(self)
                    built.result()

    def keep_until_collected(self) -> None:
        """Leave the tables to the garbage collector, so that a command can exit without freeing each object."""
        self._cycle = self

    def named(self, *, events: bool = False) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in (*TABLE_NAMES, *["events"] * events)}

    @cached_property
    def op_rows(self) -> OpRows:
        return op_rows(self.analysis)

    @cached_property
    def all_gaps(self) -> Gaps:
        return find_gaps(self.analysis)

    @cached_property
    def host_idle(self) -> HostIdle:
        run_us = (self.timeline.span_us - self.timeline.one_off_stall_us).sum()
        return host_idle(self.analysis, self.all_gaps, run_us)

    @cached_property
    def losses(self) -> Losses:
        return find_losses(self.analysis)

    @property
    def modelled_percent(self) -> float:
        """The share of the shown time that has a roofline; NaN where no time is shown."""
        ops = self.ops
        return float(ratio(100 * ops.time_us[ops.roofline_time_us.notna()].sum(), ops.time_us.sum()))

    @cached_property
    def parameters(self) -> dict[str, pd.DataFrame]:
        return category_parameters(self.analysis, self.op_rows)

    @cached_property
    def by_category(self) -> dict[str, pd.DataFrame]:
        return {name: category_table(self.ops, own) for name, own in self.parameters.items()}


# Without `events`, which is large and written only on request.
TABLE_NAMES = tuple(
    name for name, member in vars(Tables).items() if isinstance(member, _LazyTable) and name != "events"
)
