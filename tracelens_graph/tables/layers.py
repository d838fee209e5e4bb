"""The layers table: the kernels of each kind of layer in a graph, in order and averaged over layers and replays."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_graph.architectures.roles import PARTS
from tracelens_graph.base.arrays import NONE, Bools, Ints, Pool, distinct, groups, pick, places_among_equals, sums
from tracelens_graph.base.text import number_ranges
from tracelens_graph.graphs.linked import ReplayedGraph
from tracelens_graph.parts.repeats import find_repeat
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.columns import ratio, texts
from tracelens_graph.tables.layer_kinds import layer_kinds
from tracelens_graph.tables.ops import OpRows
from tracelens_graph.trace.columns import KERNEL


class _Kind(NamedTuple):
    """Layers of one graph that run the same kernels."""

    graph: int
    number: int  # within the graph
    layers: int
    layer_numbers: str | None
    nodes: list[list[int]]  # for each kernel of the layer, its node in each of the layers that have it


def layers_table(analysis: Analysis, rows: OpRows) -> pd.DataFrame:
    """Return the table. An op's roofline is in its main kernel's row, and its fraction covers all its kernels."""
    slots = [(kind, position) for kind in _kinds(analysis) for position in range(len(kind.nodes))]
    first_node = np.cumsum([0, *(len(graph.nodes) for graph in analysis.replays.graphs)])
    slot_of_node = np.full(first_node[-1], NONE, np.int32)
    for number, (kind, position) in enumerate(slots):
        slot_of_node[first_node[kind.graph] + np.array(kind.nodes[position])] = number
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
    example, mean_us, kinds = example[seen], time_us[seen] / calls[seen], [slots[at][0] for at in seen]
    graph, number_in_graph, layers = np.array([kind[:3] for kind in kinds], np.int64).reshape(-1, 3).T
    layer = distinct(graph, number_in_graph)[0]

    row = rows.of_entry[ledger.of_event[example]]
    names = [analysis.trace.names[name] for name in analysis.trace.gpu.name[example].tolist()]
    is_refuted = pick(rows.table.assumption_refuted.to_numpy(bool), row, False)
    described = ("op", "role", "category", "input_dims", "bound")
    table = pd.DataFrame(
        {
            "graph": graph,
            "layers": layers,
            "position": np.array([slots[at][1] for at in seen], np.int64),
            "kernel": texts(names),
            "short_name": texts(analysis.classifier.classify(name).short_name for name in names),
            **{name: pick(rows.table[name].to_numpy(object), row, None) for name in described},
            "mean_us": mean_us,
            "layer_percent": ratio(100 * mean_us, np.bincount(layer, mean_us)[layer]),
            "roofline_time_us": roofline_us[seen],
            "roofline_time_fraction": np.where(is_refuted, np.nan, ratio(roofline_us[seen], op_us[seen])),
            "kind": number_in_graph,
            "layer_numbers": texts(kind.layer_numbers for kind in kinds),
            "part": pick(texts(PARTS), analysis.places.part[example], None),
            "assumption_refuted": is_refuted,
        }
    )
    return table.iloc[np.flatnonzero(analysis.selection.shown[example])].reset_index(drop=True)


def _kinds(analysis: Analysis) -> Iterator[_Kind]:
    """Yield each graph's kinds of layers, as its most complete replay shows them."""
    replays, places = analysis.replays, analysis.places
    known = np.where(replays.node_of_event != NONE, replays.of_event, NONE)
    placed = np.bincount(known + 1, 1 + (places.layer != NONE), len(replays.graph) + 1)[1:]
    best = [own[np.argmax(placed[own])] for _, own in groups(replays.graph)]
    chosen = np.flatnonzero(np.isin(known, best))
    is_whole = _in_whole_layers(analysis, chosen)
    for number, own in groups(replays.graph[known[chosen]]):
        events = chosen[own][np.argsort(replays.node_of_event[chosen[own]])]
        layer = places.layer[events]
        if (layer == NONE).all():
            yield from _repeat(number, replays.graphs[number])
        elif len(whole := events[is_whole[events]]):
            yield from _decoder_layers(analysis, number, whole)


def _in_whole_layers(analysis: Analysis, chosen: Ints) -> Bools:
    """Return which events are in a layer that lies within one replay. In a piecewise graph none does."""
    places = analysis.places
    events = np.flatnonzero(np.isin(places.forward_pass, places.forward_pass[chosen]) & (places.layer != NONE))
    instance, first = distinct(places.forward_pass[events], places.layer[events])
    replay = analysis.replays.of_event[events]
    elsewhere = (replay != replay[first][instance]) & (analysis.trace.gpu.kind[events] == KERNEL)
    is_whole = np.zeros(len(places.layer), bool)
    is_whole[events] = np.bincount(instance, elsewhere)[instance] == 0
    return is_whole


def _decoder_layers(analysis: Analysis, graph: int, events: Ints) -> Iterator[_Kind]:
    """Yield a decoder's kinds of layers. A kernel that only a few layers of a kind have is left out."""
    gpu = analysis.trace.gpu
    instance, kind_of_instance = layer_kinds(analysis, events)
    look = distinct(gpu.name[events], gpu.geometry[events], analysis.places.part[events])[0]
    node, layer = analysis.replays.node_of_event[events], analysis.places.layer[events]
    by_kind: defaultdict[int, list[Ints]] = defaultdict(list)
    for number, own in groups(instance):
        by_kind[kind_of_instance[number]].append(own)
    for number, layers in enumerate(by_kind.values()):
        # A kernel is known by its look, and by how often that came before in its layer.
        keys = [tuple(zip(look[own].tolist(), places_among_equals(look[own]).tolist(), strict=True)) for own in layers]
        usual = Counter(reversed(keys)).most_common(1)[0][0]  # in a tie a later one, since the first is often special
        nodes = [dict(zip(key, node[own].tolist(), strict=True)) for key, own in zip(keys, layers, strict=True)]
        numbers = sorted({int(layer[own[0]]) for own in layers})
        by_kernel = [[own[key] for own in nodes if key in own] for key in usual]
        yield _Kind(graph, number, len(layers), number_ranges(numbers), by_kernel)


def _repeat(number: int, graph: ReplayedGraph) -> Iterator[_Kind]:
    """Yield the repeating run of kernels in a graph that is no decoder. It may begin in the middle of a layer."""
    looks: Pool[object] = Pool()
    sequence = [looks[n.name, n.geometry, n.link.site.op if n.link and n.link.site else None] for n in graph.nodes]
    if repeat := find_repeat(np.array(sequence, np.int32)):
        start, period, layers = repeat
        nodes = np.arange(start, start + period * layers).reshape(layers, period).T.tolist()
        yield _Kind(number, 0, layers, None, nodes)
