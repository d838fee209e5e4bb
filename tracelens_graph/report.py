"""The result of `analyze`."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import NONE
from tracelens_graph.render import summary
from tracelens_graph.render.folder import write_report
from tracelens_graph.render.formats import Formats
from tracelens_graph.tables.tables import Tables
from tracelens_graph.trace.tree import PerfTree


class _Table:
    """A table as an attribute of a report. It is a copy, so that a caller's edits reach no other table or file."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, report: "Report", owner: type) -> pd.DataFrame:
        if report is None:
            return self  # looked up on the class, as help() does
        table: pd.DataFrame = getattr(report._tables, self._name).copy()
        report.__dict__[self._name] = table
        return table


class Report:
    """The tables of one trace, as pandas DataFrames. Times are microseconds; an unknown number is NaN."""

    priorities = _Table("What to fix, by the time that it could win.")
    categories = _Table("A row per category.")
    ops = _Table("A row per op, category, main kernel, shapes, dtypes, provenance and phase.")
    kernels = _Table("A row per kernel name.")
    events = _Table("A row per GPU kernel, memcpy or memset.")
    coverage = _Table("A row per source of shapes.")
    graphs = _Table("A row per distinct replayed graph.")
    layers = _Table("The kernels of each kind of layer in each graph, in order and averaged.")
    parts = _Table("A row per phase and part of the model.")
    stages = _Table("A row each for the forward pass, the backward pass and the optimizer of a training run.")
    modules = _Table("A row per class of `nn.Module`, where the trace or its capture has Python stacks.")
    steps = _Table("A row per inference or training step.")
    phases = _Table("The steps of each phase, with percentiles and the speed of light.")
    timeline = _Table("A row per rank and device.")
    gaps = _Table("The largest idle gaps, with the host call under each.")
    diagnostics = _Table("What you should know about this report.")

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    @cached_property
    def tree(self) -> PerfTree:
        """The time-indexed tree of host and GPU events."""
        analysis = self._tables.analysis
        op_row = np.where(analysis.selection.shown, self._tables.op_rows.of_entry[analysis.ledger.of_event], NONE)
        return PerfTree(analysis.trace, self._captured_stack, op_row)

    def write(
        self, folder: str | os.PathLike[str], *, formats: str | Iterable[str] = ("csv",), events: bool = False
    ) -> list[Path]:
        """Writes the report into the folder and returns the files. `events` adds the events table."""
        return write_report(self._tables, Path(folder), Formats(formats, events), sweep=False)

    def __repr__(self) -> str:
        return f"<Report of {summary.headline(self._tables)!r}>"

    def _repr_html_(self) -> str:
        from tracelens_graph.render.notebook import summary_html

        return summary_html(self._tables)

    def _captured_stack(self, event: int) -> list[str] | None:
        replays = self._tables.analysis.replays
        if replays.node_of_event[event] == NONE:
            return None
        link = replays.graphs[replays.graph[replays.of_event[event]]].nodes[replays.node_of_event[event]].link
        if not link:
            return None
        ops = [*reversed(link.site.ancestors), link.site.op] if link.site else []
        return [*(link.stack.frames if link.stack else ()), *(op.name for op in ops)]
