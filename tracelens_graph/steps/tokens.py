"""The tokens of steps whose annotation counts only requests, from a kernel that runs one block per token."""

import re

import numpy as np
from msgspec.structs import replace

from tracelens_graph.servers import Server
from tracelens_graph.servers.step_load import Lengths, StepLoad
from tracelens_graph.steps.launches import Launches
from tracelens_graph.steps.marks import Mark


def with_tokens(steps: list[Mark], launches: Launches, server: Server) -> list[Mark]:
    """The same steps, with tokens where one of the server's `token_kernels` shows them."""
    lacking = [at for at, step in enumerate(steps) if step.load.requests and not (step.load.tokens or step.is_draft)]
    if not (lacking and server.token_kernels):
        return steps
    events, times = launches.of_kernels(re.compile(server.token_kernels).search)
    # A verify step's sampler runs after the annotation; a like kernel before that may be a router's.
    after = [steps[at].end if steps[at].load.phase == "verify" else steps[at].start for at in lacking]
    found = {
        at: first
        for at, first in zip(lacking, np.searchsorted(times, after).tolist(), strict=True)
        if first < len(times) and (at + 1 == len(steps) or times[first] < steps[at + 1].start)
    }
    completed, events = list(steps), events[list(found.values())]
    for at, rows, is_padded in zip(found, launches.rows_of(events), launches.are_replayed(events), strict=True):
        completed[at] = steps[at]._replace(load=_completed(steps[at].load, rows, is_padded, server))
    return completed


def _completed(load: StepLoad, rows: int, is_padded: bool, server: Server) -> StepLoad:
    """The load with the tokens that a kernel's rows show; unchanged where they show none."""
    requests = load.requests or 1
    if load.phase == "unknown" and requests <= rows <= server.padded_tokens("decode", requests, requests):
        return StepLoad.of(None, Lengths(requests, requests))
    if is_padded or rows <= requests:
        return load
    if load.phase == "verify":
        return load if rows % requests else StepLoad.of(None, Lengths(requests, rows))
    return StepLoad.of(Lengths(requests, rows), None) if load.phase == "prefill" else replace(load, tokens=rows)
