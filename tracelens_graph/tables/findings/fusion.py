"""Repeated runs of small kernels that one kernel could replace."""

from itertools import groupby

import numpy as np

from tracelens_graph.base.arrays import Bools, Ints, distinct, pick, range_hashes, run_starts, sums
from tracelens_graph.base.text import first_few, shorten
from tracelens_graph.classify import Trait, categories_with
from tracelens_graph.servers.action import Facts
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.tables.findings.finding import Finding
from tracelens_graph.tables.gains import Targets
from tracelens_graph.tables.ops import OpRows
from tracelens_graph.trace.columns import KERNEL

_FUSIBLE = categories_with(Trait.FUSIBLE)
_LEAST_KERNELS = 2
_LEAST_REPEATS = 3
_MAX_FINDINGS = 20
_MAX_NAMED = 8


def fusible_runs(analysis: Analysis, rows: OpRows, needless: Bools) -> tuple[list[Finding], Bools]:
    """Return the fusion findings, and which GPU events they count. `needless` events are taken to be gone."""
    gpu, ledger = analysis.trace.gpu, analysis.ledger
    events, starts = _runs(analysis, rows, needless)
    sizes = np.diff(starts, append=len(events))
    sequence, examples = distinct(range_hashes(gpu.name[events], starts, starts + sizes))
    run = np.repeat(np.arange(len(starts)), sizes)

    exclusive_ns = analysis.timing.exclusive[events]
    time_us = sums(run, exclusive_ns, len(starts)) / 1000
    per_call = (rows.work.attainable_us, rows.work.cautious_us, rows.work.hopeful_us)
    entry, is_main = ledger.of_event[events], ledger.is_main[events]
    fused = Targets(*(sums(run, us.take(entry) * is_main, len(starts)) for us in per_call))
    # With caution, the fused kernel is no faster than the longest of its parts.
    longest_us = np.zeros(len(starts))
    np.maximum.at(longest_us, run, exclusive_ns / 1000)
    fused = fused.with_floor(rows.floor_us)
    fused = fused._replace(cautious_us=np.maximum(fused.cautious_us, longest_us))
    repeats = np.bincount(sequence, minlength=len(examples))
    saved, least, most = (sums(sequence, np.maximum(time_us - us, 0), len(examples)) for us in fused)
    time = sums(sequence, time_us, len(examples))
    worthwhile = np.flatnonzero((repeats >= _LEAST_REPEATS) & (sizes[examples] >= _LEAST_KERNELS) & (saved > 0))
    chosen = worthwhile[np.argsort(-saved[worthwhile], kind="stable")][:_MAX_FINDINGS]

    findings = []
    for number in chosen.tolist():
        begin, size = starts[examples[number]], sizes[examples[number]]
        advice = (
            f"These {size} latency-bound kernels run back to back {repeats[number]:,} times, "
            f"{time[number] / repeats[number]:,.1f} us each time. One kernel could do their work."
        )
        kernels = [analysis.kernels[name].short_name for name in gpu.name[events[begin : begin + size]].tolist()]
        facts = Facts(kernel=" > ".join(kernels))
        finding = Finding("fusion", _sequence_name(kernels), advice, time[number], saved[number], facts=facts)
        findings.append(finding._replace(recoverable_us_min=least[number], recoverable_us_max=most[number]))
    taken = np.zeros(len(gpu), bool)
    taken[events[np.isin(sequence, chosen)[run]]] = True
    return findings, taken


def _runs(analysis: Analysis, rows: OpRows, needless: Bools) -> tuple[Ints, Ints]:
    """Return the small fusible kernels, stream by stream, and the index at which each unbroken run begins."""
    gpu, ops = analysis.trace.gpu, rows.table
    small_op = (ops.bound == "latency").to_numpy(bool) & rows.is_trusted
    small = pick(small_op, rows.of_entry, False)[analysis.ledger.of_event] & analysis.in_category(*_FUSIBLE)
    small &= analysis.selection.shown & (gpu.kind == KERNEL) & gpu.timed
    stream = distinct(analysis.timing.gpu_of_event, gpu.stream)[0]
    order = np.argsort(stream, kind="stable")
    order = order[~needless[order]]
    places = np.flatnonzero(small[order])
    events = order[places]
    columns = (stream, analysis.replays.of_event, analysis.steps.of_event)
    return events, run_starts(places - np.arange(len(places)), *(column[events] for column in columns))


def _sequence_name(kernels: list[str]) -> str:
    short = (shorten(kernel, 60) for kernel in kernels)
    names = [name if (count := len(list(same))) == 1 else f"{name} x{count}" for name, same in groupby(short)]
    return first_few(names, _MAX_NAMED, " > ")
