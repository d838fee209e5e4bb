"""The stage of a training step that each GPU event belongs to."""

import re

import numpy as np

from tracelens_graph.base.arrays import NONE, Bools, Ints, groups, pick
from tracelens_graph.classify import Category, Trait, categories_with
from tracelens_graph.shapes.waterfall import CallKind, Calls
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.spans import Spans
from tracelens_graph.trace.stacks import CallStack, stacks_around

STAGES = ("forward", "backward", "optimizer")
FORWARD, BACKWARD, OPTIMIZER = range(3)
_AUTOGRAD_NODE = re.compile(r"autograd::engine::|torch::autograd::AccumulateGrad|[\w:]+Backward\d*$")
_HEAVY = categories_with(Trait.PRODUCT | Trait.ATTENTION) | {Category.CONV}
_OPTIMIZER_SPANS = ("Optimizer.step#", "Optimizer.zero_grad#")


def find_stages(trace: Trace, calls: Calls, order: Ints, gpu_of_event: Ints) -> Ints:
    """Return each event's place in STAGES. All are NONE in a trace with no backward pass.

    Autograd's ops mark the backward pass, and the optimizer has its span or its kernels. What runs between the two,
    such as gradient clipping, goes with the optimizer. What else leads up to a backward pass is the forward pass.
    `order` lists the events GPU by GPU, as they were launched.
    """
    sites = [kind.site for kind in calls.kinds if kind.site]
    names = {site.op.name for site in sites} | {op.name for site in sites for op in site.ancestors}
    in_autograd = _launched_in(trace, trace.ops, _autograd_names(trace))
    if not len(in_autograd) and not any(map(_AUTOGRAD_NODE.match, names)):
        return np.full(len(calls.kind), NONE, np.int8)
    stage = np.array([_stage_of(kind) for kind in calls.kinds], np.int8)[calls.kind]
    stage[in_autograd] = BACKWARD
    for spans in (trace.annotations, trace.ops):  # older profilers write the span as an op
        inside = _launched_in(trace, spans, trace.name_numbers(*_OPTIMIZER_SPANS))
        stage[inside[stage[inside] == NONE]] = OPTIMIZER

    has_op = np.array([kind.site is not None for kind in calls.kinds], bool)[calls.kind]
    is_heavy = np.array([any(k.category in _HEAVY for k in kind.kernels) for kind in calls.kinds], bool)[calls.kind]
    # A kernel from before the profile began, or in a graph with no known op, may be of any stage.
    order = order[has_op[order] | (stage[order] != NONE) | _has_known_launch(trace, calls, has_op)[order]]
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


def _autograd_names(trace: Trace) -> Ints:
    return np.flatnonzero([bool(_AUTOGRAD_NODE.match(name)) for name in trace.names])


def _launched_in(trace: Trace, spans: Spans, names: Ints) -> Ints:
    """Return the GPU events whose launch is inside a span with one of these names."""
    own = spans.take(np.flatnonzero(np.isin(spans.name, names)))
    launched = np.flatnonzero((trace.launch != NONE) & bool(len(own)))
    return launched[own.innermost(trace.api.take(trace.launch[launched])) != NONE] if len(own) else launched


def _has_known_launch(trace: Trace, calls: Calls, has_op: Bools) -> Bools:
    """Return which events were launched in the profile, eagerly or in a graph of which some op is known."""
    launch_has_op = np.bincount(trace.launch + 1, has_op)[trace.launch + 1] > 0
    return np.asarray((trace.launch != NONE) & ((calls.node == NONE) | launch_has_op))


def stacks_with_backward(trace: Trace, calls: Calls, stage: Ints) -> tuple[Ints, list[CallStack]]:
    """Return each event's stack number and the stacks, where a backward kernel has the stack of its forward op.

    Autograd runs no Python, but gives a node the sequence number of the op that made it: the last one with that number.
    """
    in_module = pick(np.array([bool(stack.modules) for stack in calls.stacks], bool), calls.stack, False)
    events = np.flatnonzero((stage == BACKWARD) & ~in_module & (calls.node == NONE) & (trace.launch != NONE))
    if not len(events) or not in_module.any():
        return calls.stack, calls.stacks
    ops, numbered = trace.ops, np.flatnonzero(trace.ops.sequence != NONE)
    is_node = np.isin(ops.name[numbered], _autograd_names(trace))
    nodes, forward = numbered[is_node], numbered[~is_node]
    node = pick(nodes, ops.take(nodes).innermost(trace.api.take(trace.launch[events])))
    events, node = events[node != NONE], node[node != NONE]

    def key(rows: Ints) -> Ints:
        return (trace.rank_of(ops.thread[rows]).astype(np.int64) << 32) + ops.sequence[rows]

    # Each thread counts for itself, so ops on autograd's own threads are left out, unless it has none.
    elsewhere = forward[~np.isin(ops.thread[forward], ops.thread[nodes])]
    forward = (elsewhere if len(elsewhere) else forward)[::-1]
    keys, last = np.unique(key(forward), return_index=True)
    at = np.searchsorted(keys, key(node))
    found = pick(keys, np.where(at < len(keys), at, NONE)) == key(node)
    own, stacks = stacks_around(trace, ops.take(forward[last[at[found]]]))
    stack = calls.stack.copy()
    stack[events[found]] = np.where(own == NONE, NONE, own + len(calls.stacks))
    return stack, calls.stacks + stacks


def _stage_of(kind: CallKind) -> int:
    ops = (kind.site.op, *kind.site.ancestors) if kind.site else ()
    if any(_AUTOGRAD_NODE.match(op.name) for op in ops):
        return BACKWARD
    return OPTIMIZER if any(kernel.category == Category.OPTIMIZER for kernel in kind.kernels) else NONE
