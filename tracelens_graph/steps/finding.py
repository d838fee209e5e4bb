"""The steps of every rank, and the step in which the CPU launched each GPU event."""

import numpy as np

from tracelens_graph.base.arrays import NONE, Ints, Pool, pick, places_among_equals
from tracelens_graph.base.snapshots import METADATA_KEY
from tracelens_graph.classify import Category, Classifier
from tracelens_graph.servers import Server, server_of
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.steps.drafts import with_draft_loads, with_unmarked_drafts
from tracelens_graph.steps.inferring import inferred_steps
from tracelens_graph.steps.launches import Launches
from tracelens_graph.steps.marks import Mark, marked_steps
from tracelens_graph.steps.tokens import with_tokens
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.metadata import listed_gpus
from tracelens_graph.trace.steps import Steps


def find_steps(trace: Trace, classifier: Classifier) -> Steps:
    """Return the steps of every rank. A step holds the launches from its start until the next step's."""
    server, api_rank = _server(trace), trace.rank_of(trace.api.thread)
    of_api = np.full(len(trace.api), NONE, np.int32)
    steps: list[Mark] = []
    ranks: list[int] = []
    unlaunched: list[tuple[Ints, Ints]] = []  # events and their steps
    is_training, mark_rank = _is_training(trace, classifier), trace.rank_of(trace.annotations.thread)
    for rank in sorted({thread.rank for thread in trace.threads}):
        launches = Launches(trace, rank)
        # A mark is on the host's clock, so without launches no GPU event can be placed in it.
        found = [] if len(trace.api) else inferred_steps(launches, classifier, is_training=is_training)
        if found:
            events = np.flatnonzero(trace.gpu.rank == rank)
            unlaunched.append((events, _step_at(trace.gpu.start[events], found, len(steps))))
        else:
            found = marked_steps(trace, np.flatnonzero(mark_rank == rank), server, launches.gpu_time, is_training)
            if len(trace.api):
                found = with_unmarked_drafts(with_tokens(found, launches, server), launches, classifier)
            found = with_draft_loads(found) or inferred_steps(launches, classifier, is_training=is_training)
        calls = np.flatnonzero(api_rank == rank)
        of_api[calls] = _step_at(trace.api.start[calls], found, len(steps))
        steps += found
        ranks += [rank] * len(found)
    of_event = pick(of_api, trace.launch)
    for events, step in unlaunched:
        of_event[events] = step
    loads: Pool[StepLoad] = Pool()
    return Steps(
        server=server,
        rank=np.array(ranks, np.int32),
        number=places_among_equals(np.array(ranks)).astype(np.int32),
        start=np.array([step.start for step in steps], np.int64),
        end=np.array([step.end for step in steps], np.int64),
        load=np.array([loads[step.load] for step in steps], np.int32),
        annotation=[step.name for step in steps],
        loads=loads.listed,
        of_api=of_api,
        of_event=of_event,
        is_training=is_training,
    )


def _step_at(times: Ints, steps: list[Mark], first: int) -> Ints:
    """The step that had last begun at each time, numbered from `first`."""
    begun = np.searchsorted(np.array([step.start for step in steps], np.int64), times, "right")
    return np.where(begun > 0, first + begun - 1, NONE)


def _is_training(trace: Trace, classifier: Classifier) -> bool:
    """Whether the trace has a backward pass or an optimizer: as ops or, since a replay has none, as kernels."""
    categories = (classifier.classify(name).category for name in trace.gpu_names.values())
    has_ops = len(trace.name_numbers("autograd::engine::", "Optimizer.step#")) > 0
    return has_ops or any(category in (Category.SDPA_BWD, Category.OPTIMIZER) for category in categories)


def _server(trace: Trace) -> Server:
    """The server that wrote the trace, with its habits on the trace's GPU. A snapshot names it."""
    facts = trace.metadata.get(METADATA_KEY)
    server = server_of(trace.names, facts.get("server") if isinstance(facts, dict) else None)
    majors = [gpu.get("computeMajor") for gpu in listed_gpus(trace.metadata)]
    return next((variant for major, variant in server.by_compute_major.items() if major in majors), server)
