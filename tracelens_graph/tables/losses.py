"""Which steps the profile shows only in part, because it lost their events or began or ended inside them."""

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Bools, Ints, groups, pick, sums
from tracelens_graph.classify import Role, Trait, categories_with
from tracelens_graph.graphs.api_calls import BEGIN_CAPTURE, END_CAPTURE, GRAPH_LAUNCH, has_gpu_events, roles_of
from tracelens_graph.tables.analysis import Analysis
from tracelens_graph.trace.columns import KERNEL
from tracelens_graph.trace.steps import INFERRED

_USUAL_REPLAY = 100  # events of a graph, where the profiler recorded no replay at all
_MOST_LOST = 0.01  # of a step's events
# An edge step is cut if it runs less than this share of the heavy kernels of every step of its phase, or of any phase.
_OF_OWN_PHASE, _OF_OTHER_PHASES = 0.9, 0.7
_NEVER = np.iinfo(np.int64).max


class Losses(Struct, frozen=True):
    """One entry per step."""

    lost: Ints  # about how many GPU events it lacks
    is_cut: Bools  # so much is missing that its sums are too low
    lacks_start: Bools  # its first GPU events are missing, so it began earlier than it seems to
    lost_outside_steps: int


def find_losses(analysis: Analysis) -> Losses:
    steps, replays, trace = analysis.steps, analysis.replays, analysis.trace
    slots = len(steps) + 1  # NONE indexes the last one
    events = sums(steps.of_event, np.ones(len(trace.gpu), np.int8), slots)
    empty, expected = _empty_launches(analysis)
    lost = sums(steps.of_api[empty], expected, slots) + sums(pick(steps.of_api, replays.launch), replays.lost, slots)

    lost_first = np.zeros(slots, np.int64)
    if lost[:-1].any():
        first_seen = np.full(slots, _NEVER)
        np.minimum.at(first_seen, steps.of_event, pick(trace.api.start, trace.launch, _NEVER))
        early = trace.api.start[empty] < first_seen[steps.of_api[empty]]
        step = pick(steps.of_api, replays.launch)
        opens_step = pick(trace.api.start, replays.launch, 0) == first_seen[step]
        lost_first = sums(steps.of_api[empty], expected * early, slots)
        lost_first += sums(step, _lost_at_start(analysis) * opens_step, slots)
    heavy, samplers = _kernel_counts(analysis)
    begun_before, ended_after = _cut_by_edges(analysis, events[:-1], heavy, samplers)
    is_cut, lacks_start = ((count > _MOST_LOST * events)[:-1] for count in (lost, lost_first))
    lacks_start |= begun_before | (_far_short(analysis, heavy) & ~is_cut & ~ended_after)
    return Losses(lost[:-1], is_cut | lacks_start | ended_after, lacks_start, int(lost[-1]))


def _empty_launches(analysis: Analysis) -> tuple[Ints, Ints]:
    """Return the launches outside captures that have no GPU event, and about how many events each should have."""
    api, roles, ran = analysis.trace.api, roles_of(analysis.trace), has_gpu_events(analysis.trace)
    ran[api.parent[ran & (api.parent != NONE)]] = True
    rows = np.flatnonzero(~ran & ((roles == KERNEL) | (roles == GRAPH_LAUNCH)))
    begun, ended = (np.sort(api.start[roles == r]).searchsorted(api.start[rows]) for r in (BEGIN_CAPTURE, END_CAPTURE))
    rows, replays = rows[begun <= ended], analysis.replays
    replay_size = np.count_nonzero(replays.of_event != NONE) // max(len(replays.graph), 1) or _USUAL_REPLAY
    return rows, np.where(roles[rows] == KERNEL, 1, replay_size)


def _lost_at_start(analysis: Analysis) -> Ints:
    """Return how many nodes each replay lacks before the first one that it shows."""
    replays = analysis.replays
    placed, first_node = replays.node_of_event != NONE, replays.lost.astype(np.int64)
    np.minimum.at(first_node, replays.of_event[placed], replays.node_of_event[placed].astype(np.int64))
    return first_node


def _cut_by_edges(analysis: Analysis, events: Ints, heavy: Ints, samplers: Ints) -> tuple[Bools, Bools]:
    """Return the first and the last steps that lack a part of the model, though no launch is without its kernel.

    Every step runs each layer, whatever its batch, so it has about as many heavy kernels as the others.
    """
    steps = analysis.steps
    runs_model = (events > 0) & ~np.isin(steps.phase, ("draft", "idle"))
    first, last = np.zeros(len(steps), bool), np.zeros(len(steps), bool)
    for _, own in groups(steps.rank):
        if not len(active := own[events[own] > 0]):
            continue
        last[active[-1]] = analysis.diagnostics.has("truncated")
        # A step that began before the profile has no annotation, so only an inferred one can lack its start.
        edges = [(last, active[-1]), *[(first, active[0])] * (steps.annotation[active[0]] == INFERRED)]
        for is_cut, step in edges:
            others = own[runs_model[own] & (own != step)]
            others = others if np.isin(others, active[[0, -1]]).all() else np.setdiff1d(others, active[[0, -1]])
            if not (runs_model[step] and len(others)):
                continue
            alike = others[steps.phase[others] == steps.phase[step]]
            least = _OF_OWN_PHASE * heavy[alike].min() if len(alike) else _OF_OTHER_PHASES * heavy[others].min()
            never_sampled = is_cut is last and len(alike) and samplers[alike].all() and not samplers[step]
            is_cut[step] |= bool(heavy[step] < least or never_sampled)
    return first, last


def _far_short(analysis: Analysis, heavy: Ints) -> Bools:
    """Return the decode steps with under half the usual heavy kernels: the rest of a replay can pass for a graph."""
    steps, found = analysis.steps, np.zeros(len(heavy), bool)
    decoding = np.flatnonzero((steps.phase == "decode") & (heavy > 0))
    for _, rows in groups(steps.rank[decoding]):
        found[decoding[rows]] = heavy[decoding[rows]] < np.median(heavy[decoding[rows]]) / 2
    return found


def _kernel_counts(analysis: Analysis) -> tuple[Ints, Ints]:
    """Return how many heavy kernels, and how many of a sampler, each step has."""
    is_heavy = analysis.named_so(lambda kernel: kernel.category in categories_with(Trait.HEAVY) and not kernel.helper)
    samples = analysis.named_so(lambda kernel: kernel.role is Role.SAMPLING)
    slot, slots = analysis.steps.of_event + 1, len(analysis.steps) + 1
    heavy, samplers = (np.bincount(slot[chosen], minlength=slots)[1:] for chosen in (is_heavy, samples))
    return heavy, samplers
