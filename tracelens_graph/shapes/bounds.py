"""Holds every assumption in the ledger to the hardware: no call does more than the GPU can in its time."""

import numpy as np
from msgspec.structs import replace

from tracelens_graph.base.arrays import Bools, Floats, Ints, distinct, sums
from tracelens_graph.base.estimate import Estimate, Guess
from tracelens_graph.shapes.costs import cost_of, limit_of
from tracelens_graph.shapes.cuts import can_be_refuted, cut_to_time
from tracelens_graph.shapes.ledger import Entry, Ledger
from tracelens_graph.trace.busy import busy_by_step
from tracelens_graph.trace.columns import GpuEvents

_ALIKE = 1.02  # calls whose times are within this factor share an entry, which fits the shortest of them


def within_hardware(ledger: Ledger, gpu: GpuEvents, step_of_event: Ints, gpu_of_event: Ints) -> Ledger:
    """Return the ledger with entries of their own for the calls whose assumed work, or its range, does not fit."""
    is_assumed = np.array([bool(e.roofline) and can_be_refuted(_with_guesses(e)) for e in ledger.entries], bool)
    if not is_assumed.any():
        return ledger
    part, first = ledger.part_of_event, ledger.first_of_part
    entry, time_us = ledger.of_event[first], sums(part, gpu.duration, len(first)) / 1000
    step, _, busy_us = busy_by_step(gpu, step_of_event, gpu_of_event)
    is_judged = is_assumed[entry] & (time_us > 0)
    memory_us, most_memory_us, compute_us = np.array([_needed_us(e) for e in ledger.entries]).T.take(entry, axis=1)
    step = step.take(first).astype(np.intp)  # which NumPy would otherwise do at each use
    memory_limit, compute_limit = (
        _available_us(needed_us, time_us, is_judged, step, busy_us) for needed_us in (memory_us, compute_us)
    )
    over = np.flatnonzero(is_judged & ((most_memory_us > memory_limit) | (compute_us > compute_limit)))
    if not len(over):
        return ledger

    limits = np.array([memory_limit[over], compute_limit[over]])
    is_refuted = (memory_us > memory_limit) | (compute_us > compute_limit)
    case, examples = distinct(
        entry[over], is_refuted[over], *np.floor(np.log(limits) / np.log(_ALIKE)).astype(np.int64)
    )
    shortest = np.full((len(examples), 2), np.inf)
    np.minimum.at(shortest, case, limits.T)
    bounded = [
        _bounded(ledger.entries[number], *times)
        for number, times in zip(entry[over[examples]].tolist(), shortest.tolist(), strict=True)
    ]
    entry[over] = len(ledger.entries) + case
    of_part, used = distinct(entry)
    entries = [*ledger.entries, *bounded]
    return replace(ledger, entries=[entries[number] for number in entry[used].tolist()], of_event=of_part.take(part))


def _with_guesses(entry: Entry) -> Estimate:
    """Return the estimate. Sizes that come from a config count as a guess, since it may be another model's."""
    estimate = entry.estimate
    if entry.label.shape_provenance != "model_config":
        return estimate
    return replace(estimate, assumptions=(*estimate.assumptions, Guess("the config's sizes")))


def _needed_us(entry: Entry) -> tuple[float, float, float]:
    """Return a call's time on the memory bus, the same with the most bytes of its range, and its arithmetic's time."""
    cost, limit = entry.cost, entry.roofline
    if not cost or not limit:
        return 0, 0, 0
    return limit.memory_us, limit.memory_us * (cost.most_bytes / cost.bytes if cost.bytes else 1), limit.compute_us


def _available_us(needed_us: Floats, time_us: Floats, is_assumed: Bools, step: Ints, busy_us: Floats) -> Floats:
    """Return how long each call can have had the bus, or the arithmetic units: at most its own time.

    Kernels that overlap share them. Where a step needs more than its busy time, its assumed calls give way alike.
    """
    used_us = np.minimum(needed_us, time_us)
    assumed_us, known_us = (sums(step, used_us * own, len(busy_us)) for own in (is_assumed, ~is_assumed))
    left_us = np.where(known_us < busy_us, busy_us - known_us, busy_us)  # known work beyond that came from the cache
    is_short = assumed_us > left_us * (1 + 1e-9)
    if not is_short.any():
        return time_us
    share = np.divide(left_us, assumed_us, out=np.zeros(len(busy_us)), where=is_short)[step]
    return np.where((share > 0) & (used_us > 0), used_us * share, time_us)


def _bounded(entry: Entry, memory_us: float, compute_us: float) -> Entry:
    model, device = entry.estimate.model, entry.device
    assert model is not None and device is not None
    if cut := cut_to_time(_with_guesses(entry), device, memory_us, compute_us):
        return replace(entry, cut=cut, cost=cost_of(cut), roofline=limit_of(cut, device))
    return replace(entry, most_bytes=max(memory_us * device.bandwidth_gb_per_s * 1e3, model.bytes))
