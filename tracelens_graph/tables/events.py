"""The events table: a row per GPU kernel, memcpy or memset."""

from typing import Any

import numpy as np
import pandas as pd

from tracelens_graph.architectures.roles import PARTS
from tracelens_graph.base.arrays import NONE, distinct, microseconds, pick
from tracelens_graph.parts.training import STAGES
from tracelens_graph.shapes.geometry import describe_geometry
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import integers, texts
from tracelens_graph.tables.ops import OpRows
from tracelens_graph.trace.columns import NO_CORRELATION


def events_table(analysis: Analysis, rows: OpRows) -> pd.DataFrame:
    trace, gpu = analysis.trace, analysis.trace.gpu
    events = np.flatnonzero(analysis.selection.shown)
    row = rows.of_entry[analysis.ledger.of_event[events]]
    name, geometry, correlation = gpu.name[events], gpu.geometry[events], gpu.correlation[events]
    launch, first = distinct(name, geometry)
    geometries = texts(describe_geometry(trace.names[name[at]], trace.geometries[geometry[at]]) for at in first)
    stacks, stack = analysis.calls.stacks, analysis.calls.stack[events]

    def of_op(column: str) -> Any:
        return rows.table[column].to_numpy(object)[row]

    absent = correlation == NO_CORRELATION
    return pd.DataFrame(
        {
            "kernel": texts(trace.names)[name],
            "category": of_op("category"),
            "start_us": microseconds(gpu.start[events]),
            "duration_us": microseconds(gpu.duration[events]),
            "exclusive_us": microseconds(analysis.timing.exclusive[events]),
            "rank": gpu.rank[events].astype(np.int64),
            "device": gpu.device[events].astype(np.int64),
            "stream": gpu.stream[events],
            "correlation": pd.arrays.IntegerArray(correlation, absent) if absent.any() else correlation,
            "in_graph": analysis.replays.of_event[events] != NONE,
            "graph": integers(analysis.graph_of_event[events]),
            "step": integers(pick(analysis.steps.number, analysis.steps.of_event[events])),
            "op": of_op("op"),
            "input_dims": of_op("input_dims"),
            "shape_provenance": of_op("shape_provenance"),
            "role": of_op("role"),
            "module": pick(texts(each.module for each in stacks), stack, None),
            "call_site": pick(texts(each.call_site for each in stacks), stack, None),
            "geometry": geometries[launch],
            "op_row": row.astype(np.int64),
            "layer": integers(analysis.places.layer[events]),
            "part": pick(texts(PARTS), analysis.places.part[events], None),
            "stage": pick(texts(STAGES), analysis.places.stage[events], None),
        }
    )
