"""Cuts the GPU events into runs that hold whole forward passes, and finds the distinct ones.

A run is a row of items in the order of their launch. An item is a graph's replay or an eager kernel.
"""

import numpy as np

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.marks import RunKernel
from tracelens_graph.base.arrays import NONE, Ints, distinct, groups, mix, pick, range_hashes
from tracelens_graph.classify import Classifier, name_facts
from tracelens_graph.graphs.linked import Replays
from tracelens_graph.trace.columns import KERNEL, MEMSET, Trace
from tracelens_graph.trace.ops import OpSite
from tracelens_graph.trace.owners import find_owners
from tracelens_graph.trace.steps import Steps

_LARGEST_COUNTER_BYTES = 64
_SKIPPED = " "


class Runs:
    """The runs of a trace. `kinds` has the kernels of each distinct one."""

    def __init__(
        self, trace: Trace, replays: Replays, steps: Steps, classifier: Classifier, gpu_of_event: Ints
    ) -> None:
        gpu, reader = trace.gpu, _Reader(trace, classifier)
        graphs, place_of_node = _read_graphs(reader, replays)
        replayed = np.flatnonzero(replays.of_event != NONE)
        first_events = replayed[distinct(replays.of_event[replayed])[1]]
        items = np.concatenate([first_events, np.flatnonzero((replays.of_event == NONE) & reader.is_kept)])
        launched = pick(trace.api.start, trace.launch[items], np.iinfo(np.int64).min)
        items = items[np.lexsort((items, launched, gpu_of_event[items]))]
        graph = pick(replays.graph, replays.of_event[items])

        words = [marks.word_of(kernels) for kernels in graphs]
        begins = pick(np.array([len(marks.core_spans(word)) > 1 for word in words], bool), graph, False)
        ends = pick(np.array([marks.SAMPLING in word for word in words], bool), graph, False)
        ends |= (graph == NONE) & (reader.letters[gpu.name[items]] == marks.SAMPLING)
        begins[:1] = True
        begins[1:] |= ends[:-1] | (np.diff(steps.of_event[items]) != 0) | (np.diff(gpu_of_event[items]) != 0)
        starts, run_of_item = np.flatnonzero(begins), np.cumsum(begins) - 1
        stops = np.append(starts, len(items))[1:]
        looks = mix(graph, *(np.where(graph == NONE, c[items], 0) for c in (gpu.name, gpu.geometry, gpu.stream)))
        self.kind, examples = distinct(range_hashes(looks, starts, stops))
        rows = [slice(start, stop) for start, stop in zip(starts[examples], stops[examples], strict=True)]
        sizes = [{replays.graphs[number].tokens for number in set(graph[row].tolist()) - {NONE}} for row in rows]

        size = pick(np.array([len(kernels) for kernels in graphs], np.int64), graph, 1)
        offset = np.cumsum(size) - size
        offset -= offset[starts][run_of_item]
        item_of_event, within = np.full(len(gpu), NONE, np.int32), np.zeros(len(gpu), np.int32)
        item_of_event[items] = np.arange(len(items))
        item_of_replay = np.full(len(replays.graph), NONE, np.int32)
        item_of_replay[replays.of_event[first_events]] = item_of_event[first_events]
        item_of_event[replayed] = item_of_replay[replays.of_event[replayed]]
        within[replayed] = place_of_node
        events = np.flatnonzero((item_of_event != NONE) & (within != NONE))

        self.kinds = _read_kinds(reader, graphs, [(items[row], graph[row]) for row in rows])
        # Per kind: the padded batch that a capture gives.
        self.captured_tokens = [own.pop() if len(own) == 1 else None for own in sizes]
        self.step: Ints = steps.of_event[items[starts]]  # per run, as are `gpu` and `kind`
        self.gpu: Ints = gpu_of_event[items[starts]]
        self.events = events  # those that have a place in a run
        self.run: Ints = run_of_item[item_of_event[events]]  # per entry of `events`, as is the next
        self.place: Ints = offset[item_of_event[events]] + within[events]


class _Reader:
    """Turns events into kernels with letters. Memcpys and memsets say nothing about a layer, and are left out."""

    def __init__(self, trace: Trace, classifier: Classifier) -> None:
        self.trace, self.classifier = trace, classifier
        self.letters = np.full(len(trace.names), _SKIPPED)
        for name in np.flatnonzero(np.bincount(trace.gpu.name[trace.gpu.kind == KERNEL])).tolist():
            self.letters[name] = marks.letter_of(classifier.classify(trace.names[name]))
        self.is_kept = (self.letters != _SKIPPED)[trace.gpu.name] & trace.gpu.timed

    def kernels(self, events: Ints, sites: list[OpSite | None], in_graph: bool) -> list[RunKernel]:
        gpu, names = self.trace.gpu, self.trace.names
        columns = [column[events].tolist() for column in (gpu.name, gpu.stream, gpu.geometry, gpu.duration)]
        letters = self.letters[gpu.name[events]].tolist()
        return [
            RunKernel(
                names[name],
                self.classifier.classify(names[name]),
                letter,
                stream,
                self.trace.geometries[geometry].grid,
                in_graph,
                duration,
                site.op if letter == marks.GEMM and site and site.op.has_tensors else None,
            )
            for name, stream, geometry, duration, letter, site in zip(*columns, letters, sites, strict=True)
        ]


def _read_graphs(reader: _Reader, replays: Replays) -> tuple[list[list[RunKernel]], Ints]:
    """Each graph's kernels, from its most complete replay, and each replayed event's index among them."""
    replayed = np.flatnonzero(replays.of_event != NONE)
    replay, node = replays.of_event[replayed], replays.node_of_event[replayed]
    counts = np.bincount(replay[node != NONE], minlength=len(replays.graph))
    is_example = np.zeros(len(replays.graph), bool)
    is_example[[own[np.argmax(counts[own])] for _, own in groups(replays.graph)]] = True
    shown = replayed[is_example[replay] & reader.is_kept[replayed]]
    # One more place for each graph takes the events whose node is not settled.
    first_node = np.cumsum([1, *(len(graph.nodes) + 1 for graph in replays.graphs)])
    place = np.full(first_node[-1], NONE, np.int32)
    graphs: list[list[RunKernel]] = [[] for _ in replays.graphs]
    for number, rows in groups(replays.graph[replays.of_event[shown]]):
        nodes = replays.node_of_event[shown[rows]]
        place[first_node[number] + nodes[nodes != NONE]] = np.flatnonzero(nodes != NONE)
        links = [None if at == NONE else replays.graphs[number].nodes[at].link for at in nodes.tolist()]
        graphs[number] = reader.kernels(shown[rows], [link.site if link else None for link in links], in_graph=True)
    return graphs, place[first_node[replays.graph[replay]] + node]


def _read_kinds(
    reader: _Reader, graphs: list[list[RunKernel]], examples: list[tuple[Ints, Ints]]
) -> list[list[RunKernel]]:
    trace = reader.trace
    eager = np.concatenate([np.empty(0, np.int64), *(items[graph == NONE] for items, graph in examples)])
    sites: list[OpSite | None] = [None] * len(eager)
    gemms = np.flatnonzero((reader.letters[trace.gpu.name[eager]] == marks.GEMM) & (trace.launch[eager] != NONE))
    if len(gemms):
        owners = find_owners(trace, trace.launch[eager[gemms]])
        for at, site in zip(gemms.tolist(), owners.site.tolist(), strict=True):
            sites[at] = None if site == NONE else owners.sites[site]
    kernels = iter(reader.kernels(eager, sites, in_graph=False))
    return [
        [kernel for number in graph.tolist() for kernel in ([next(kernels)] if number == NONE else graphs[number])]
        for _, graph in examples
    ]


def memsets_of_gemms(trace: Trace) -> tuple[Ints, Ints]:
    """The memsets with which cuBLAS clears a counter before a GEMM, and those GEMMs. Each pair is one call."""
    gpu = trace.gpu
    is_counter = (gpu.kind == MEMSET) & (gpu.bytes > 0) & (gpu.bytes <= _LARGEST_COUNTER_BYTES)
    first = np.flatnonzero(is_counter[:-1])
    counting = [at for at, name in trace.gpu_names.items() if (blas := name_facts(name).blas) and blas.has_counter]
    first = first[np.isin(gpu.name[first + 1], counting) & (gpu.correlation[first] == gpu.correlation[first + 1])]
    return first, first + 1
