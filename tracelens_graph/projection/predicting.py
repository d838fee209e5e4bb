"""`project`: from the measured step and a change to the predicted step."""

import os
from collections.abc import Iterable
from math import isclose

import numpy as np

from perf_models import Attention, Device, Mla
from tracelens_graph.base.errors import TraceError
from tracelens_graph.projection.assumptions import assumptions_of
from tracelens_graph.projection.change import Change
from tracelens_graph.projection.formats import Product, quantisable, weights_of
from tracelens_graph.projection.measured import MeasuredStep
from tracelens_graph.projection.memory import memory_of
from tracelens_graph.projection.ops import OpProjector, ProjectedOp
from tracelens_graph.projection.result import Projection, ops_table
from tracelens_graph.projection.scenario import scenarios_of
from tracelens_graph.projection.timing import Ranged, total
from tracelens_graph.report import Report

_BETWEEN_RUNS = 0.05  # of the step: two runs of one server differ by this much
_OF_CHANGE = 0.1  # of what each op gains or loses: with other sizes, the library picks other kernels


def project(
    report: Report,
    *,
    requests: int | None = None,
    context_length: float | None = None,
    device: str | os.PathLike[str] | Device | None = None,
    weights: str | None = None,
    kv_dtype: str | None = None,
    tensor_parallel: int | None = None,
    graph_sizes: Iterable[int] | None = None,
) -> Projection:
    """Return the GPU time of the report's decode step after a change. What is not given stays as measured.

    requests: The requests that decode together.
    context_length: Their mean KV length.
    device: A name from the device table, or a file of peaks.
    weights: bf16, fp16, fp8, mxfp8, int8, int4, mxfp4 or nvfp4.
    kv_dtype: bf16, fp16, fp8, int8, mxfp4 or nvfp4.
    tensor_parallel: The GPUs that share the model.
    graph_sizes: The tokens of the server's graphs, where they are not its default ones.

    Raises TraceError if the report has no decode step or no shapes.
    """
    if not isinstance(report, Report):
        raise TraceError(f"project takes the report that analyze returns, not a {type(report).__name__}")
    change = Change(requests, context_length, device, weights, kv_dtype, tensor_parallel, graph_sizes)
    return predict(MeasuredStep(report._tables), change)


def predict(step: MeasuredStep, change: Change) -> Projection:
    scenarios = scenarios_of(step, change)
    outcomes = [OpProjector(step, each).ops() for each in scenarios]
    scenario, ops = scenarios[0], outcomes[0]
    time = Ranged.around(*(value for own in outcomes for value in _step_time(step, own)))
    memory = memory_of(step, ops, scenario.device.memory_gib)
    gained = scenario.requests * (step.accepted or 1) * 1e6
    products = quantisable(step)
    works = [(op, op.work.after) for op in sorted(ops, key=lambda op: -op.before_us) if op.work]
    weights = (weights_of(model) for op, model in works if op.source in products and isinstance(model, Product))
    caches = (model.kv for _, model in works if isinstance(model, Attention | Mla))
    return Projection(
        requests=scenario.requests,
        padded_tokens=scenario.padded_tokens,
        context_length=scenario.context_length or step.context_length,
        device=scenario.device.name,
        weights=next(map(str, weights), None),
        kv_dtype=next(map(str, caches), None),
        tensor_parallel=scenario.tensor_parallel,
        measured_gpu_us=step.gpu_us,
        gpu_us=time.likely,
        gpu_us_min=time.least,
        gpu_us_max=time.most,
        tokens_per_s=gained / time.likely,
        tokens_per_s_min=gained / time.most,
        tokens_per_s_max=gained / time.least,
        weights_gib=memory.weights_gib,
        cache_gib=memory.cache_gib,
        memory_gib=memory.device_gib,
        fits=memory.fits,
        max_requests=memory.most_requests(scenario.requests),
        assumptions=tuple(assumptions_of(step, scenarios, ops, memory)),
        ops=ops_table(ops),
    )


def _step_time(step: MeasuredStep, ops: list[ProjectedOp]) -> Ranged:
    """Return the ops' sum. Its range has every op at its extreme, and a margin for what no op's range covers."""
    likely, least, most = total(*(op.after_us for op in ops))
    fast, slow = (np.percentile(step.step_times, (25, 75)) / step.gpu_us).tolist()
    if all(isclose(op.after_us.likely, op.before_us) for op in ops):
        return Ranged.around(likely, likely * fast, likely * slow)
    moved = _OF_CHANGE * sum(min(abs(op.after_us.likely - op.before_us), op.after_us.likely) for op in ops)
    least = max(least - moved, least / 2)  # an op with a very wide range may move more than its least
    return Ranged.around(likely, least * min(fast, 1 - _BETWEEN_RUNS), (most + moved) * max(slow, 1 + _BETWEEN_RUNS))
