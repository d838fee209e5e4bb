"""The steps of a trace that has no step annotations, from its samplers or its replays."""

from itertools import groupby

import numpy as np

from tracelens_graph.base.arrays import Bools, Ints, run_starts
from tracelens_graph.classify import Classifier, Role
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.steps.launches import Launches
from tracelens_graph.steps.marks import Mark
from tracelens_graph.trace.steps import INFERRED

_NEVER = np.iinfo(np.int64).max
_BETWEEN_LAYERS = 3  # matrix products, at least
_MIXING = (Role.ATTENTION, Role.RECURRENT)
_LANDMARKS = (Role.GEMM, Role.EXPERTS, Role.SAMPLING, *_MIXING)


def inferred_steps(launches: Launches, classifier: Classifier, *, is_training: bool) -> list[Mark]:
    """Return steps with unknown batches. Each ends at a sampler or, if there are none, is a whole model's replay."""
    events, times = launches.of_kernels(lambda name: classifier.classify(name).role in _LANDMARKS)
    role = launches.by_name(events, lambda name: _LANDMARKS.index(classifier.classify(name).role))
    gemms, experts, samplers = (role == at for at in range(3))
    mixes = role >= 3
    if not gemms.any():
        return []
    layers = np.flatnonzero(mixes & ~np.roll(mixes, 1))  # the first attention kernel of each layer
    by_sampler = samplers.any() and not is_training
    if by_sampler:
        starts = np.append(launches.times[0], _after_samplers(times, samplers, experts, mixes))
    else:
        replayed = layers[launches.are_replayed(events[layers])]
        launched, held = np.unique(times[replayed], return_counts=True)
        # A piece of a pass holds one layer at most. Such replays must run nearly all layers, or steps would be missed.
        starts = launched[held > 1] if held[held > 1].sum() > 0.9 * len(layers) else launched[:0]
    ends = [*starts[1:].tolist(), int(launches.times[-1])]
    # A prefill may run one layer's attention in parts, but with fewer products between them than between layers.
    apart = layers[np.diff(np.cumsum(gemms | experts)[layers], prepend=-_BETWEEN_LAYERS) >= _BETWEEN_LAYERS]
    is_draft = _are_drafts(np.diff(np.searchsorted(times[apart], np.append(starts, _NEVER)))) & by_sampler
    load, steps = StepLoad("train" if is_training else "unknown"), []
    for drafts, run in groupby(zip(starts.tolist(), ends, is_draft.tolist(), strict=False), lambda each: each[2]):
        passes = [Mark(start, end, INFERRED, load) for start, end, _ in run]
        steps += [Mark(passes[0].start, passes[-1].end, INFERRED, StepLoad("draft"))] if drafts else passes
    return steps


def _after_samplers(times: Ints, samplers: Bools, experts: Bools, mixes: Bools) -> Ints:
    """Return the time just after each sampler that a pass follows. An argmax before experts is a router's."""
    last = np.flatnonzero(samplers[:-1] & ~samplers[1:] & (times[1:] > times[:-1]))
    cores = np.flatnonzero(experts | mixes)
    is_router = np.append(experts[cores], False)[np.searchsorted(cores, last)]
    return np.asarray(times[last[~is_router]] + 1)


def _are_drafts(layers: Ints) -> Bools:
    """Return which passes are a draft model's: those with at most half the layers, unless cut off by the profile."""
    if len(layers) < 3 or not layers.any():
        return np.zeros(len(layers), bool)
    short = 2 * layers <= np.bincount(layers, layers).argmax()  # the depth that holds the most layers in all
    short[[0, -1]] &= short[[1, -2]]
    return np.asarray(short & (len(run_starts(short)) > 4))  # a draft model and its target take turns
