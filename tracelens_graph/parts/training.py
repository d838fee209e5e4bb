"""The stage of a training step that each GPU event belongs to."""

import re

import numpy as np

from tracelens_graph.base.arrays import NONE, Ints, groups
from tracelens_graph.classify import Category, Trait, categories_with
from tracelens_graph.shapes.waterfall import CallKind, Calls
from tracelens_graph.trace.columns import Trace

STAGES = ("forward", "backward", "optimizer")
FORWARD, BACKWARD, OPTIMIZER = range(3)
_AUTOGRAD_NODE = re.compile(r"^autograd::engine::|^torch::autograd::AccumulateGrad|^[\w:]+Backward\d*$")
_HEAVY = categories_with(Trait.PRODUCT | Trait.ATTENTION) | {Category.CONV}
_OPTIMIZER_SPANS = ("Optimizer.step#", "Optimizer.zero_grad#")


def find_stages(trace: Trace, calls: Calls, order: Ints, gpu_of_event: Ints) -> Ints:
    """Return each event's place in STAGES. All are NONE in a trace with no backward pass.

    Autograd's ops mark the backward pass, and the optimizer has its span or its kernels. What runs between the two,
    such as gradient clipping, goes with the optimizer. What else leads up to a backward pass is the forward pass.
    `order` lists the events GPU by GPU, as they were launched.
    """
    stage = np.array([_stage_of(kind) for kind in calls.kinds], np.int8)[calls.kind]
    if BACKWARD not in stage:
        return np.full(len(stage), NONE, np.int8)
    launched = np.flatnonzero((trace.launch != NONE) & (stage == NONE))
    for spans in (trace.annotations, trace.ops):  # older profilers write the span as an op
        own = spans.take(np.flatnonzero(np.isin(spans.name, trace.name_numbers(*_OPTIMIZER_SPANS))))
        if len(own):
            stage[launched[own.innermost(trace.api.take(trace.launch[launched])) != NONE]] = OPTIMIZER

    has_op = np.array([kind.site is not None for kind in calls.kinds], bool)[calls.kind]
    is_heavy = np.array([any(k.category in _HEAVY for k in kind.kernels) for kind in calls.kinds], bool)[calls.kind]
    for _, rows in groups(gpu_of_event[order]):
        events = order[rows]
        marked, rest = np.flatnonzero(stage[events] != NONE), np.flatnonzero(stage[events] == NONE)
        around, run = np.concatenate(([NONE], stage[events[marked]], [NONE])), np.searchsorted(marked, rest)
        previous, following, rest = around[run], around[run + 1], events[rest]
        runs_model = (np.bincount(run, is_heavy[rest]) > 0)[run]
        # A launch with no op between two of autograd's is its own, unless a whole microbatch runs there.
        is_forward = runs_model | ((following == BACKWARD) & ((previous != BACKWARD) | has_op[rest]))
        stage[rest] = np.select([is_forward, previous == NONE], [FORWARD, NONE], following)
    return stage


def _stage_of(kind: CallKind) -> int:
    ops = (kind.site.op, *kind.site.ancestors) if kind.site else ()
    if any(_AUTOGRAD_NODE.search(op.name) for op in ops):
        return BACKWARD
    return OPTIMIZER if any(kernel.category == Category.OPTIMIZER for kernel in kind.kernels) else NONE
