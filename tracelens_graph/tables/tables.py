"""All the tables of one analysis, each built when it is first needed."""

from functools import cached_property

import pandas as pd

from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.categories import categories_table, coverage_table
from tracelens_graph.tables.category_ops import category_tables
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

# Without `events`, which is large and written only on request.
TABLE_NAMES = (
    *("priorities", "categories", "ops", "kernels", "coverage", "graphs", "layers"),
    *("steps", "phases", "timeline", "gaps", "diagnostics", "parts", "stages", "modules"),
)


class Tables:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis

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

    @cached_property
    def events(self) -> pd.DataFrame:
        return events_table(self.analysis, self.op_rows)

    @property
    def ops(self) -> pd.DataFrame:
        return self.op_rows.table

    @property
    def modelled_percent(self) -> float:
        """The share of the shown time that has a roofline; NaN where no time is shown."""
        ops = self.ops
        return float(ratio(100 * ops.time_us[ops.roofline_time_us.notna()].sum(), ops.time_us.sum()))

    @cached_property
    def categories(self) -> pd.DataFrame:
        return categories_table(self.op_rows)

    @cached_property
    def by_category(self) -> dict[str, pd.DataFrame]:
        return category_tables(self.analysis, self.op_rows)

    @cached_property
    def coverage(self) -> pd.DataFrame:
        return coverage_table(self.op_rows, self.analysis.replays.health)

    @cached_property
    def kernels(self) -> pd.DataFrame:
        return kernels_table(self.analysis)

    @cached_property
    def graphs(self) -> pd.DataFrame:
        return graphs_table(self.analysis)

    @cached_property
    def layers(self) -> pd.DataFrame:
        return layers_table(self.analysis, self.op_rows)

    @cached_property
    def parts(self) -> pd.DataFrame:
        return parts_table(self.analysis, self.op_rows)

    @cached_property
    def stages(self) -> pd.DataFrame:
        return stages_table(self.analysis, self.op_rows)

    @cached_property
    def modules(self) -> pd.DataFrame:
        return modules_table(self.analysis, self.op_rows)

    @cached_property
    def steps(self) -> pd.DataFrame:
        return steps_table(self.analysis, self.op_rows.work, self.all_gaps, self.losses)

    @cached_property
    def phases(self) -> pd.DataFrame:
        return phases_table(self.steps)

    @cached_property
    def timeline(self) -> pd.DataFrame:
        return timeline_table(self.analysis, self.all_gaps)

    @cached_property
    def gaps(self) -> pd.DataFrame:
        return gaps_table(self.analysis, self.all_gaps)

    @cached_property
    def priorities(self) -> pd.DataFrame:
        return priorities_table(self.analysis, self.op_rows, self.all_gaps, self.host_idle, self.gaps, self.timeline)

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        return diagnostics_table(self.analysis, self.op_rows, self.host_idle, self.gaps, self.steps)
