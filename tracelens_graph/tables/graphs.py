"""The graphs table: a row per distinct replayed graph."""

import numpy as np
import pandas as pd

from tracelens_graph.base.arrays import NONE, Bools, Ints, sums
from tracelens_graph.shapes.waterfall import RECORDED
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import integers, optional, ratio, texts


def graphs_table(analysis: Analysis) -> pd.DataFrame:
    graphs, replays = analysis.replays.graphs, analysis.replays
    slot = np.where(analysis.selection.in_steps, analysis.graph_of_event + 1, 0)
    duration = analysis.trace.gpu.duration
    linked = np.array([entry.label.shape_provenance in RECORDED for entry in analysis.ledger.entries], bool)
    time_ns = sums(slot, duration, len(graphs) + 1)[1:]
    linked_ns = sums(slot, duration * linked[analysis.ledger.of_event], len(graphs) + 1)[1:]
    chosen = np.zeros(len(replays.graph) + 1, bool)
    chosen[np.where(analysis.selection.in_steps, replays.of_event, NONE)] = True

    def total(per_replay: Ints | Bools) -> Ints:
        return sums(replays.graph, per_replay * chosen[:-1], len(graphs))

    table = pd.DataFrame(
        {
            "graph": np.arange(len(graphs)),
            "replays": total(chosen[:-1]),
            "nodes": np.array([len(graph.nodes) for graph in graphs], np.int64),
            "capture": texts(graph.capture for graph in graphs),
            "padded_tokens": integers(optional(graph.tokens for graph in graphs)),
            "time_us": time_ns / 1000,
            "linked_percent": ratio(100 * linked_ns, time_ns),
            "lost_events": total(replays.lost),
            "replays_cut_short": total(replays.lost > 0),
            "replays_without_launch": total(replays.launch == NONE),
            "trace_empty_replays": replays.health.graph_launches_without_kernels,
        }
    )
    return table[table.replays > 0].reset_index(drop=True)
