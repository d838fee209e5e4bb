"""What one GPU must hold: the weights that the step's products read, and its requests' caches and states."""

from dataclasses import dataclass, replace

from perf_models import Attention, CausalConv, Gemm, Indexer, Mla, Model, Recurrence
from perf_models.dtypes import size_of
from tracelens_graph.projection.formats import Product, weight_count, weights_of
from tracelens_graph.projection.measured import MeasuredStep
from tracelens_graph.projection.ops import ProjectedOp

USABLE_SHARE = 0.9  # the rest is for activations, graphs and the driver
_GIB = 2**30


@dataclass(frozen=True)
class Memory:
    weights_gib: float
    cache_gib: float | None  # None where the KV length is unknown
    device_gib: float | None

    @property
    def spare_gib(self) -> float | None:
        """Return the room that the weights leave for the cache."""
        return None if self.device_gib is None else USABLE_SHARE * self.device_gib - self.weights_gib

    @property
    def fits(self) -> bool | None:
        if self.spare_gib is None or (self.cache_gib is None and self.spare_gib > 0):
            return None
        return (self.cache_gib or 0) <= self.spare_gib

    def most_requests(self, requests: int) -> int | None:
        """Return how many requests fit, if `cache_gib` is that of so many."""
        if self.spare_gib is None or not self.cache_gib:
            return None
        return max(int(self.spare_gib / self.cache_gib * requests), 0)


def memory_of(step: MeasuredStep, ops: list[ProjectedOp], device_gib: float | None) -> Memory:
    works = [(op, op.work.after) for op in ops if op.work]
    # Each pass of a draft model reads the same weights and cache. It shares the target's embedding and LM head.
    passes = sum(op.calls for op, model in works if _is_head(op, model) and op.phase == "draft") or 1
    indexed_keys = max((model.lengths.keys for _, model in works if isinstance(model, Indexer)), default=0)
    weights = cache = 0.0
    for op, model in works:
        copies = op.calls / passes if op.phase == "draft" else op.calls
        if _is_head(op, model):
            copies = 0 if op.phase == "draft" else copies * 2  # the embedding is as large
        weights += copies * _weight_bytes(model)
        cache += copies * _cache_bytes(model, indexed_keys)
    is_known = all(op.model for op in step.ops if op.reads_cache and not op.is_draft)
    return Memory(weights / _GIB, cache / _GIB if is_known and cache else None, device_gib)


def _is_head(op: ProjectedOp, model: Model) -> bool:
    return op.part == "lm_head" and isinstance(model, Gemm)


def _weight_bytes(model: Model) -> float:
    if not isinstance(model, Product):
        return 0
    held = 1 if isinstance(model, Gemm) else model.held_experts
    return held * (size_of(weight_count(model), weights_of(model)) + model.scale_bytes)


def _cache_bytes(model: Model, indexed_keys: float) -> float:
    match model:
        case Attention() | Mla():  # sparse attention reads a few keys, but all that its indexer scores are stored
            keys = max(model.lengths.keys, indexed_keys)
            return replace(model, lengths=replace(model.lengths, queries=0, keys=keys)).bytes
        case Indexer():
            return model.lengths.keys * model.key_bytes if model.heads else 0
        case Recurrence():
            states = model.state_writes or model.requests
            return size_of(states * model.heads * model.key_dim * model.value_dim, model.state)
        case CausalConv():
            return size_of(model.requests * model.channels * (model.width - 1), model.state)
    return 0
