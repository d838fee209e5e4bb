"""The measured step's settings, with the user's changes in their place."""

from perf_models import Attention, Mla, Recurrence
from tracelens_graph.base.errors import TraceError
from tracelens_graph.projection.change import Change
from tracelens_graph.projection.measured import MeasuredStep


class Scenario:
    def __init__(self, step: MeasuredStep, change: Change, requests: int, padded_tokens: int) -> None:
        self.requests, self.padded_tokens = requests, padded_tokens
        self.context_length = change.context_length  # None keeps each op's measured lengths
        self.device = change.device or step.device
        self.weights, self.kv_dtype = change.weights, change.kv_dtype  # None keeps the measured formats
        self.tensor_parallel = change.tensor_parallel or step.tensor_parallel
        self.split = _split(step, change.tensor_parallel)  # a rank's share of the model, over its measured share


def scenarios_of(step: MeasuredStep, change: Change) -> list[Scenario]:
    """Return the likely scenario, and then one for each other graph size that may hold its batch."""
    if change.context_length and step.context_length is None and any(op.reads_cache for op in step.ops):
        raise TraceError(
            f"{step.analysis.trace.path}: does not give the KV length that it was measured at, so another cannot be "
            "projected. Give its mean with --measured-context-length (context_length= in analyze), or profile under "
            "`tracelens-graph record`"
        )
    requests = change.requests or step.requests
    tokens = round(requests * step.tokens / step.requests)
    sizes = dict.fromkeys(_padded_tokens(step, change.graph_sizes, requests, tokens))
    return [Scenario(step, change, requests, padded) for padded in sizes]


def _padded_tokens(step: MeasuredStep, graph_sizes: tuple[int, ...], requests: int, tokens: int) -> list[int]:
    """Return the graph sizes that may hold the batch, the likeliest first."""
    if graph_sizes:
        return [min((size for size in graph_sizes if size >= tokens), default=tokens)]
    if step.padded_tokens is None:
        return [tokens]
    if tokens == step.tokens:
        return [step.padded_tokens]
    if shown := [padded for own, padded in step.paddings if own <= tokens <= padded]:
        return [min(shown)]

    def by_default(own: int) -> int:
        return step.analysis.steps.server.padded_tokens(step.phase, own, max(own * requests // tokens, 1))

    if all(by_default(own) == padded for own, padded in step.paddings):
        return [by_default(tokens)]
    # The server has sizes of its own, so the next graph may be as large as the next one that the trace shows.
    larger = min((padded for _, padded in step.paddings if padded >= tokens), default=by_default(tokens))
    return [min(by_default(tokens), larger), larger]


def _split(step: MeasuredStep, ranks: int | None) -> float:
    if ranks is None:
        return 1
    if step.tensor_parallel is None:
        raise TraceError(
            f"{step.analysis.trace.path}: has all-reduces, but does not say over how many ranks. Pass "
            "--measured-tensor-parallel with --model-config (tensor_parallel= in analyze)"
        )
    for model in (*step.attention, *step.models(Recurrence)):
        heads = model.heads * step.tensor_parallel
        if isinstance(model, Attention | Mla | Recurrence) and model.heads > 1 and heads % ranks:
            raise TraceError(f"tensor_parallel: the model's {heads} heads do not split over {ranks} ranks")
    return step.tensor_parallel / ranks
