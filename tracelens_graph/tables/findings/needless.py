"""Work that need not happen at all. All of its time can be won, not only its distance from the roofline."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from tracelens_graph.base.arrays import NONE, Bools, Ints, distinct, groups, pick, places_among_equals, sums
from tracelens_graph.base.text import first_few, shorten
from tracelens_graph.classify import Category, Role
from tracelens_graph.servers.action import Facts
from tracelens_graph.shapes.ledger import Entry
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.findings.copies import TensorCopy, copy_of, rope_operands
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.ops import OpRows
from tracelens_graph.trace.ops import Dims

_LEAST_CALLS = 3
_REACH = 4  # calls from a copy to its consumer: autocast casts a bias, a weight and the input first
_REACH_OF_HEADS = 8  # V's copy and the mask come between K's copy and attention
_MOST_ROWS_PER_TOKEN = 256  # an activation has a row for each token and head, or token and expert
_LEAST_TABLE = 1 << 20  # elements
_MAX_FINDINGS = 20
_SHORT_FLOORS = 4  # a bookkeeping kernel takes at most this many times the shortest kernels' time
_LEAST_EAGER_SHARE = 0.01  # of the phase's GPU time
_BOOKKEEPING = (Category.MEMORY, Category.ELEMENTWISE, Category.INDEX, Category.KV_CACHE)
_EVIDENCE = {
    "constant table": "Casts the whole RoPE table again, {calls:,} times. Once would do.",
    "constant": "Casts or copies a tensor that its shape shows to be a weight or a table, {calls:,} times. Once would "
    "do, assuming that it does not change.",
    "repeated heads": "Writes each KV head once for every query head, {calls:,} times, which attention does not need.",
    "round trip": "{calls:,} casts or copies come in pairs, of which the second restores the dtype and layout from "
    "before the first. Assumes that both are of one tensor.",
}


def needless_work(analysis: Analysis, rows: OpRows) -> tuple[list[Finding], Bools]:
    """Return the findings, and which GPU events they count."""
    findings, taken = [], np.zeros(len(analysis.trace.gpu), bool)
    for cause, found in _Copies(analysis).needless():
        # The second copy of a round trip goes with the first one's row.
        leading = np.repeat(found[::2], 2) if cause == "round trip" else found
        is_free = analysis.selection.shown[found] & ~taken[found]
        events, row = found[is_free], rows.of_entry[analysis.ledger.of_event[leading[is_free]]]
        ranked = sorted((events[own] for _, own in groups(row)), key=lambda own: -analysis.timing.exclusive[own].sum())
        for own in [own for own in ranked if len(own) >= _LEAST_CALLS][:_MAX_FINDINGS]:
            findings.append(_copy_finding(analysis, rows, cause, own))
            taken[own] = True
    for own in _between_replays(analysis, rows, taken):
        findings.append(_eager_finding(analysis, own))
        taken[own] = True
    return findings, taken


class _Copies:
    """Finds needless copies among the calls, which it holds in the order of their launches."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._entries = analysis, analysis.ledger.entries
        self._copies = {number: copy for number, entry in enumerate(self._entries) if (copy := copy_of(entry))}
        order = analysis.places.order if self._copies else np.empty(0, np.int32)
        self._events = order[analysis.ledger.is_main[order]]
        self._entry = analysis.ledger.of_event[self._events]

    def needless(self) -> Iterator[tuple[str, Ints]]:
        """Yield each cause with its GPU events."""
        if not self._analysis.steps.is_training:  # there the weights change in every step
            tables = self._where(lambda copy, entry: copy.is_cast and copy.dims in self._rope_tables)
            yield "constant table", self._events[tables]
            constants = np.union1d(self._before(TensorCopy.is_parameter_of, _REACH), self._unrelated_to_batch())
            yield "constant", self._events[constants]
        yield "repeated heads", self._events[self._before(TensorCopy.repeats_heads_for, _REACH_OF_HEADS)]
        yield "round trip", self._events[self._round_trips()]

    def _where(self, holds: Callable[[TensorCopy, Entry], bool]) -> Ints:
        """Return the places of the copies for which this holds."""
        chosen = np.zeros(len(self._entries), bool)
        chosen[[number for number, copy in self._copies.items() if holds(copy, self._entries[number])]] = True
        return np.flatnonzero(chosen.take(self._entry))

    def _before(self, fits: Callable[[TensorCopy, Entry], bool], reach: int) -> Ints:
        """Return the places of the copies that fit one of the next calls of their step and stream."""
        copies, found = self._where(lambda copy, entry: True), []
        step, stream = self._analysis.steps.of_event, self._analysis.trace.gpu.stream
        for distance in range(1, reach + 1):
            at = copies[copies + distance < len(self._events)]
            own, later = self._events[at], self._events[at + distance]
            at = at[(step[own] == step[later]) & (stream[own] == stream[later])]
            pair, first = distinct(self._entry[at], self._entry[at + distance])
            pairs = zip(self._entry[at[first]].tolist(), self._entry[at[first] + distance].tolist(), strict=True)
            found.append(at[np.array([fits(self._copies[a], self._entries[b]) for a, b in pairs], bool)[pair]])
        return np.unique(np.concatenate(found))

    def _round_trips(self) -> Ints:
        firsts = self._before(lambda copy, entry: bool((second := copy_of(entry)) and second.undoes(copy)), 1)
        # In a chain of copies there and back, each belongs to one pair.
        in_chain = places_among_equals(firsts - np.arange(len(firsts)))
        return np.union1d(firsts[in_chain % 2 == 0], firsts[in_chain % 2 == 0] + 1)

    @cached_property
    def _batches(self) -> set[int]:
        """Return the sizes that the batch has anywhere in the trace."""
        loads, graphs = self._analysis.steps.loads, self._analysis.replays.graphs
        sizes = [size for load in loads for size in (load.queries, load.requests)] + [graph.tokens for graph in graphs]
        return set(filter(None, sizes))

    @cached_property
    def _rope_tables(self) -> set[Dims]:
        operands = set(filter(None, map(rope_operands, self._entries)))
        tokens = self._batches | {tokens for _, tokens in operands}
        return {dims for matrices, _ in operands for dims in matrices if dims[0] not in tokens}

    def _unrelated_to_batch(self) -> Ints:
        """Return the places of casts, several in each decode step, of a matrix far too tall to be an activation."""
        steps = self._analysis.steps
        decoding = [load for number in steps.load.tolist() if (load := steps.loads[number]).phase == "decode"]
        tallest = _MOST_ROWS_PER_TOKEN * max((load.tokens or 0 for load in decoding), default=0)

        def is_table(copy: TensorCopy, entry: Entry) -> bool:
            is_large = len(copy.dims) == 2 and copy.dims[0] > tallest > 0 and copy.result.numel >= _LEAST_TABLE
            return is_large and copy.is_cast and entry.phase == "decode" and self._batches.isdisjoint(copy.dims)

        at = self._where(is_table)
        return at[np.bincount(self._entry[at])[self._entry[at]] >= _LEAST_CALLS * len(decoding)]


def _copy_finding(analysis: Analysis, rows: OpRows, cause: str, events: Ints) -> Finding:
    number = analysis.ledger.of_event[events[0]]
    entry, gain_us = analysis.ledger.entries[number], analysis.timing.exclusive[events].sum() / 1000
    return Finding(
        *("needless", entry.label.op, _EVIDENCE[cause].format(calls=len(events))),
        *(analysis.trace.gpu.duration[events].sum() / 1000, gain_us),
        *(entry.label.category, entry.label.kernel, entry.label.input_dims, entry.phase),
        op_row=int(rows.of_entry[number]),
        recoverable_us_min=gain_us,
        facts=Facts(cause=cause),
    )


def _between_replays(analysis: Analysis, rows: OpRows, taken: Bools) -> Iterator[Ints]:
    """Yield, for each phase, the short bookkeeping kernels that steps with graphs launch between two replays."""
    gpu, ledger, step = analysis.trace.gpu, analysis.ledger, analysis.steps.of_event
    is_replayed = analysis.replays.of_event != NONE
    if not is_replayed.any():
        return
    has_graph = np.bincount(step[is_replayed] + 1, minlength=len(analysis.steps) + 1)[1:] > 0
    starts = gpu.start[is_replayed & gpu.timed]
    chosen = ~is_replayed & ~taken & analysis.selection.shown & pick(has_graph, step, False)
    chosen &= (gpu.start > starts.min(initial=np.iinfo(np.int64).max)) & (gpu.start < starts.max(initial=0))
    chosen &= gpu.duration <= _SHORT_FLOORS * rows.floor_us * 1000
    chosen &= np.array([_is_bookkeeping(analysis, entry) for entry in ledger.entries], bool)[ledger.of_event]
    phase = np.unique([entry.phase for entry in ledger.entries], return_inverse=True)[1][ledger.of_event]
    phase_ns = sums(phase, gpu.duration * analysis.selection.in_steps, int(phase.max()) + 1)
    events = np.flatnonzero(chosen)
    for number, at in groups(phase[events]):
        own = events[at[analysis.places.layer[events[at]] == NONE]]  # a layer's kernels are the model's own work
        is_common = len(own) >= _LEAST_CALLS * len(np.unique(step[own]))
        if is_common and analysis.timing.exclusive[own].sum() > _LEAST_EAGER_SHARE * phase_ns[number]:
            yield own


def _is_bookkeeping(analysis: Analysis, entry: Entry) -> bool:
    """Whether the op may only prepare a graph's inputs. Transfers with the host and the model's ops do more."""
    role = analysis.classifier.classify(entry.label.kernel).role
    is_transfer = "HtoD" in entry.label.kernel or "DtoH" in entry.label.kernel
    return entry.category in _BOOKKEEPING and role not in (Role.CACHE, Role.ACTIVATION) and not is_transfer


def _eager_finding(analysis: Analysis, events: Ints) -> Finding:
    gpu = analysis.trace.gpu
    by_name = np.bincount(gpu.name[events], gpu.duration[events])
    longest = np.argsort(-by_name)[: np.count_nonzero(by_name)].tolist()
    names = list(dict.fromkeys(shorten(analysis.kernels[name].short_name, 50) for name in longest))
    per_step = len(events) / len(np.unique(analysis.steps.of_event[events]))
    advice = (
        f"{per_step:.0f} short kernels a step copy and index outside the graphs: {first_few(names, 2, ', ')}. Assumes "
        "that all can be dropped or overlapped."
    )
    phase = analysis.ledger.entries[analysis.ledger.of_event[events[0]]].phase
    times = (gpu.duration[events].sum() / 1000, analysis.timing.exclusive[events].sum() / 1000)
    facts = Facts(cause="between replays")
    return Finding("needless", "eager kernels between replays", advice, *times, phase=phase, facts=facts)
