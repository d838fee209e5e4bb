"""The layers table: one layer's kernels in order, averaged over the layers and replays of each graph."""

import numpy as np
import pandas as pd

from tracelens_graph.architectures.layers import find_repeat
from tracelens_graph.base.arrays import NONE, Ints, Pool, pick, sums
from tracelens_graph.graphs.linked import ReplayedGraph
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import ratio, texts
from tracelens_graph.tables.ops import OpRows


def layers_table(analysis: Analysis, rows: OpRows) -> pd.DataFrame:
    """Return the table. An op's roofline is in its main kernel's row, and its fraction covers all its kernels."""
    slot_of_node, slots = _slots(analysis.replays.graphs)
    ledger, count = analysis.ledger, len(slots)
    slot = np.where(analysis.selection.in_steps, pick(slot_of_node, analysis.calls.node), NONE)
    events = np.flatnonzero(slot != NONE)
    slot, entry, is_main = slot[events], ledger.of_event[events], ledger.is_main[events]
    calls, time_us = np.bincount(slot, minlength=count), sums(slot, analysis.trace.gpu.duration[events], count) / 1000
    modelled = is_main & ~np.isnan(rows.work.roofline_us[entry])
    modelled_calls = np.bincount(slot[modelled], minlength=count)
    roofline_us = ratio(sums(slot[modelled], rows.work.roofline_us[entry[modelled]], count), modelled_calls)
    op_us = ratio(sums(slot[modelled], analysis.time_of_part()[events[modelled]], count) / 1000, modelled_calls)
    example = np.full(count, len(analysis.trace.gpu))
    np.minimum.at(example, slot, events)
    seen = np.flatnonzero(calls)
    example, (graph, position, layers), mean_us = example[seen], slots[seen].T, time_us[seen] / calls[seen]

    row = rows.of_entry[ledger.of_event[example]]
    names = [analysis.trace.names[name] for name in analysis.trace.gpu.name[example].tolist()]
    described = ("op", "role", "category", "input_dims", "bound")
    table = pd.DataFrame(
        {
            "graph": graph,
            "layers": layers,
            "position": position,
            "kernel": texts(names),
            "short_name": texts(analysis.classifier.classify(name).short_name for name in names),
            **{name: pick(rows.table[name].to_numpy(object), row, None) for name in described},
            "mean_us": mean_us,
            "layer_percent": ratio(100 * mean_us, np.bincount(graph, mean_us)[graph]),
            "roofline_time_us": roofline_us[seen],
            "roofline_time_fraction": ratio(roofline_us[seen], op_us[seen]),
        }
    )
    return table.iloc[np.flatnonzero(analysis.selection.shown[example])].reset_index(drop=True)


def _slots(graphs: list[ReplayedGraph]) -> tuple[Ints, Ints]:
    """Return each node's row of the table, and each row's graph, position and number of layers."""
    slot_of_node = [np.empty(0, np.int32)]
    slots: list[tuple[int, int, int]] = []
    for number, graph in enumerate(graphs):
        looks: Pool[object] = Pool()
        sequence = [looks[n.name, n.geometry, n.link.site.op if n.link and n.link.site else None] for n in graph.nodes]
        own = np.full(len(sequence), NONE, np.int32)
        if repeat := find_repeat(np.array(sequence, np.int32)):
            start, period, layers = repeat
            own[start : start + period * layers] = len(slots) + np.tile(np.arange(period), layers)
            slots += [(number, position, layers) for position in range(period)]
        slot_of_node.append(own)
    return np.concatenate(slot_of_node), np.array(slots, np.int64).reshape(-1, 3)
