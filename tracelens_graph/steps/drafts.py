"""Speculative decoding: keeps a draft model's work apart from the steps of the target model."""

import numpy as np
from msgspec.structs import replace

from tracelens_graph.base.arrays import Ints
from tracelens_graph.classify import Classifier, Role
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.steps.launches import Launches
from tracelens_graph.steps.marks import Mark

_NEVER = np.iinfo(np.int64).max


def with_unmarked_drafts(steps: list[Mark], launches: Launches, classifier: Classifier) -> list[Mark]:
    """Return the steps, with a draft step added wherever a speculating server ran a model after the sampler.

    The target's LM head is a step's last GEMM, so a GEMM after the sampler is the draft model's. Its step begins
    right after the sampler's last kernel.
    """
    if any(step.is_draft for step in steps) or not any(_verifies(step.load) for step in steps):
        return steps

    def launch_times(role: Role) -> Ints:
        return np.append(launches.of_kernels(lambda name: classifier.classify(name).role is role)[1], _NEVER)

    samplers, gemms = launch_times(Role.SAMPLING), launch_times(Role.GEMM)
    found = []
    for step, limit in zip(steps, [*(step.start for step in steps[1:]), _NEVER], strict=True):
        found.append(step)
        sampled = samplers[np.searchsorted(samplers, step.end)]
        gemm = gemms[np.searchsorted(gemms[:-1], sampled, "right")]
        if gemm < limit:
            start = int(samplers[np.searchsorted(samplers, gemm) - 1]) + 1
            end = int(gemms[np.searchsorted(gemms, limit) - 1])
            found.append(Mark(start, end, "", StepLoad("draft")))
    return found


def _verifies(load: StepLoad) -> bool:
    return load.phase == "verify" or bool(load.decode and (load.decode.sq or 0) > load.decode.requests)


def with_draft_loads(steps: list[Mark]) -> list[Mark]:
    """Return the steps, each draft step without tokens, and with its target's requests if it states none.

    Its tokens are the target's again or are yet to be verified, so they must not add to the server's.
    """
    targets = np.flatnonzero([not step.is_draft for step in steps])
    completed = list(steps)
    for at in (at for at, step in enumerate(steps) if step.is_draft):
        step, load = steps[at], steps[at].load
        target = int(np.searchsorted(targets, at)) - (not step.precedes_target)
        if not (load.prefill or load.decode) and 0 <= target < len(targets):
            targets_load = steps[targets[target]].load
            load = targets_load if load.requests in (None, targets_load.requests) else load
        completed[at] = step._replace(load=replace(load, phase="draft", tokens=None))
    return completed
