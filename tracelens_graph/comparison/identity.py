"""Whether two runs are of the same model, from what stays the same across GPUs, vendors and batch sizes."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from perf_models import Gemm
from tracelens_graph.base.arrays import NONE, Bools, sums
from tracelens_graph.classify import Category, Role
from tracelens_graph.comparison.notes import Note
from tracelens_graph.shapes.waterfall import RECORDED
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.trace.metadata import distributed

_KINDS_OF_LAYER = {Role.EXPERTS: "experts", Role.RECURRENT: "recurrent layers"}
_NOTABLE = 0.02  # of the GPU time
_FEW_WEIGHTS, _MOST_WEIGHTS = 0.25, 0.75  # of the GEMM time; fusing projections changes the sizes of about half
_FEW_MATCHED = 0.1


class Identity:
    """What tells one model from another. Shares are of the GPU time."""

    def __init__(self, analysis: Analysis, whole_steps: Bools) -> None:
        duration = analysis.trace.gpu.duration

        def having(*roles: Role) -> Bools:
            return analysis.named_so(lambda kernel: kernel.role in roles)

        def share(events: Bools) -> float:
            return float(duration[events].sum() / max(duration.sum(), 1))

        mixes, multiplies = having(Role.ATTENTION, Role.RECURRENT), having(Role.GEMM, Role.EXPERTS)
        recorded = _weights(analysis, RECORDED)
        self.world_size = distributed(analysis.trace.metadata, "world_size") or 1
        # A GEMM's sorted N and K: its share of the time. Empty if most are unknown.
        self.weights = recorded or _weights(analysis, (*RECORDED, "model_config"))
        # Whether the trace gives those sizes, and not a config, which both runs may share wrongly.
        self.has_own_shapes = bool(recorded)
        self.kinds = {kind: share(having(role)) for role, kind in _KINDS_OF_LAYER.items()}
        self.unknown = share(analysis.named_so(lambda kernel: kernel.category == Category.OTHER))
        # The layers with attention or a recurrence in a usual step; 0 if unknown.
        self.layers = _layers(analysis, whole_steps, mixes, multiplies) if self.unknown < _NOTABLE else 0


def _weights(analysis: Analysis, provenances: tuple[str, ...]) -> dict[tuple[int, int], float]:
    entries = analysis.ledger.entries
    time_ns = sums(analysis.ledger.of_event, analysis.trace.gpu.duration, len(entries)).tolist()
    found: Counter[tuple[int, int]] = Counter()
    for entry, ns in zip(entries, time_ns, strict=True):
        if isinstance(gemm := entry.estimate.model, Gemm) and entry.label.shape_provenance in provenances:
            found[min(gemm.n, gemm.k), max(gemm.n, gemm.k)] += ns
    in_all = sum(ns for entry, ns in zip(entries, time_ns, strict=True) if entry.category == Category.GEMM)
    return {sizes: ns / found.total() for sizes, ns in found.items()} if found.total() > in_all / 2 else {}


def _layers(analysis: Analysis, whole_steps: Bools, mixes: Bools, multiplies: Bools) -> int:
    """Return how often a step goes from matrix products to attention, however many kernels each of them takes."""
    steps = analysis.steps
    events = np.flatnonzero((mixes | multiplies) & (steps.of_event != NONE))
    events = events[np.argsort(steps.of_event[events], kind="stable")]
    counts = np.bincount(steps.of_event[events[1:][mixes[events[1:]] & ~mixes[events[:-1]]]], minlength=len(steps))
    counts = counts[whole_steps & (steps.phase != "draft") & (counts > 0)]
    # A low quantile, since a step with prefill may run a layer's attention in several parts.
    return int(np.quantile(counts, 0.1, method="lower")) if len(counts) else 0


def other_model(before: Identity, after: Identity, ops: pd.DataFrame | None) -> Iterator[Note]:
    """Yield a note if the runs seem to be of two models, or might be. `ops` is None if it has only some kernels."""
    if difference := _difference(before, after, ops):
        message = f"The runs seem to be of different models: {difference}. The change is not one of speed."
        yield Note("different_model", message, inconclusive=True)
    elif ops is not None and before.layers and not (before.has_own_shapes and after.has_own_shapes):
        same = (ops.before_kernel == ops.after_kernel) & np.isclose(ops.before_launches, ops.after_launches)
        if 2 * ops.before_us[same].sum() < ops.before_us.sum():
            yield Note(
                "assumed",
                "Most kernels differ, and no shapes show the weights' sizes. The runs are taken to be of one model, "
                "since nothing in their layers differs. Profile with shapes and captures to be sure.",
            )


def _difference(before: Identity, after: Identity, ops: pd.DataFrame | None) -> str:
    """Return the strongest sign of two models, or nothing. Equal weights or equal layers outweigh the signs below."""
    if before.weights and after.weights and before.world_size == after.world_size:
        common = before.weights.keys() & after.weights.keys()
        shared = max(sum(side.weights[sizes] for sizes in common) for side in (before, after))
        if shared < _FEW_WEIGHTS:
            return f"only {shared:.1%} of the GEMM time is on weights of the same sizes"
        if shared > _MOST_WEIGHTS and before.has_own_shapes and after.has_own_shapes:
            return ""
    for name, one, other in (("before", before, after), ("after", after, before)):
        for kind, share in one.kinds.items():
            if share > max(_NOTABLE, 2 * other.unknown) and not other.kinds[kind]:
                return f"only the run {name} has {kind}"
    if before.layers and after.layers:
        return f"a step has {before.layers} layers before and {after.layers} after" * (before.layers != after.layers)
    if ops is None:
        return ""
    matched = ops[(ops.before_launches > 0) & (ops.after_launches > 0)]
    share = max(matched[time].sum() / ops[time].sum() for time in ("before_us", "after_us"))
    return f"only {share:.1%} of the time is in ops that both have" if share < _FEW_MATCHED else ""
