"""The steps of every rank, and the step in which the CPU launched each GPU event."""

import numpy as np

from tracelens_graph.base.arrays import NONE, Pool, pick
from tracelens_graph.classify import Category, Classifier
from tracelens_graph.servers import Server, server_of
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.steps.drafts import with_draft_loads, with_unmarked_drafts
from tracelens_graph.steps.inferring import inferred_steps
from tracelens_graph.steps.launches import Launches
from tracelens_graph.steps.marks import Mark, marked_steps
from tracelens_graph.steps.tokens import with_tokens
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.steps import Steps


def find_steps(trace: Trace, classifier: Classifier) -> Steps:
    """A step holds the launches from its start until the next step's."""
    server, api_rank = _server(trace), trace.rank_of(trace.api.thread)
    of_api = np.full(len(trace.api), NONE, np.int32)
    steps: list[Mark] = []
    ranks: list[int] = []
    numbers: list[int] = []
    is_training, mark_rank = _is_training(trace, classifier), trace.rank_of(trace.annotations.thread)
    for rank in sorted({thread.rank for thread in trace.threads}):
        launches = Launches(trace, rank)
        found = marked_steps(trace, np.flatnonzero(mark_rank == rank), server, launches.gpu_time, is_training)
        found = with_draft_loads(with_unmarked_drafts(with_tokens(found, launches, server), launches, classifier))
        found = found or inferred_steps(launches, classifier, is_training=is_training)
        calls = np.flatnonzero(api_rank == rank)
        begun = np.searchsorted(np.array([step.start for step in found], np.int64), trace.api.start[calls], "right")
        of_api[calls] = np.where(begun > 0, len(steps) + begun - 1, NONE)
        steps += found
        ranks += [rank] * len(found)
        numbers += range(len(found))
    loads: Pool[StepLoad] = Pool()
    return Steps(
        server=server,
        rank=np.array(ranks, np.int32),
        number=np.array(numbers, np.int32),
        start=np.array([step.start for step in steps], np.int64),
        end=np.array([step.end for step in steps], np.int64),
        load=np.array([loads[step.load] for step in steps], np.int32),
        annotation=[step.name for step in steps],
        loads=loads.listed,
        of_api=of_api,
        of_event=pick(of_api, trace.launch),
        is_training=is_training,
    )


def _is_training(trace: Trace, classifier: Classifier) -> bool:
    """Whether the trace has a backward pass or an optimizer: as ops or, since a replay has none, as kernels."""
    kernels = (trace.names[name] for name in np.flatnonzero(np.bincount(trace.gpu.name)).tolist())
    return bool(len(trace.name_numbers("autograd::engine::", "Optimizer.step#"))) or any(
        classifier.classify(name).category in (Category.SDPA_BWD, Category.OPTIMIZER) for name in kernels
    )


def _server(trace: Trace) -> Server:
    """The server that wrote the trace, with its habits on the trace's GPU."""
    server, gpus = server_of(trace.names), trace.metadata.get("deviceProperties")
    majors = [gpu.get("computeMajor") for gpu in gpus if isinstance(gpu, dict)] if isinstance(gpus, list) else []
    return next((variant for major, variant in server.by_compute_major.items() if major in majors), server)
