"""An op's work with its weights or KV cache in another format."""

from dataclasses import replace

from perf_models import Attention, Device, DType, Gemm, GroupedGemm, KvCacheWrite, Mla, Model, Moe
from tracelens_graph.projection.measured import MeasuredOp, MeasuredStep

Product = Gemm | GroupedGemm | Moe

_INT4_SCALE_BYTES = 2.5 / 128  # per weight: a 16-bit scale and a 4-bit zero point for each group of 128
_NARROWEST_PROJECTION = 256  # outputs; gates and routers have fewer, and checkpoints keep them in 16 bits


def weights_of(model: Product) -> DType:
    return DType(model.weights if isinstance(model, Moe) else model.b)


def inputs_of(model: Product) -> DType:
    return DType(model.x if isinstance(model, Moe) else model.a)


def weight_count(model: Product) -> float:
    """Return the number of weights: of one expert, where there are experts."""
    if isinstance(model, Moe):
        return model.flops / (2 * model.rows or 1)
    return model.n * model.k * (model.batch if isinstance(model, Gemm) else 1)


def is_router(step: MeasuredStep, op: MeasuredOp) -> bool:
    if op.entry.label.role:
        return op.entry.label.role in ("router", "shared_expert_gate")
    return isinstance(op.model, Gemm) and op.part == "experts" and op.model.n in (1, *step.expert_counts)


def quantisable(step: MeasuredStep) -> dict[MeasuredOp, Product]:
    """Return the products that a weight format applies to: those that are quantised, or else the layers' large ones."""
    found = {op: op.model for op in step.ops if isinstance(op.model, Product) and not op.is_draft}
    if narrow := {op: model for op, model in found.items() if weights_of(model).bits < 16}:
        return narrow
    return {
        op: model
        for op, model in found.items()
        if not isinstance(model, Gemm)
        or (op.part != "lm_head" and model.batch == 1 and model.n > _NARROWEST_PROJECTION and not is_router(step, op))
    }


def with_weights(model: Product, weights: DType | None, device: Device, activations: DType) -> Product:
    """Return the product with these weights. Its input is quantised too where the GPU multiplies in that format."""
    if weights is None or weights == weights_of(model):
        if model.precision in device.peak_tflops or inputs_of(model).bits >= 16:
            return model
        weights, scale_bytes = weights_of(model), model.scale_bytes
    else:
        scale_bytes = weight_count(model) * _INT4_SCALE_BYTES * (weights == DType.INT4)
    inputs = weights if weights.bits < 16 and weights.precision in device.peak_tflops else activations
    if isinstance(model, Moe):
        return replace(model, x=inputs, weights=weights, scale_bytes=scale_bytes, compute=None)
    return replace(model, a=inputs, b=weights, scale_bytes=scale_bytes, compute=None)


def with_cache(model: Model, cache: DType | None, activations: DType) -> Model:
    if isinstance(model, KvCacheWrite) and cache:
        return replace(model, cache=cache)
    if not isinstance(model, Attention | Mla) or cache is None or cache == model.kv:
        return model
    model = replace(model, kv=cache, q=activations, compute=None)
    return replace(model, key_bytes=None) if isinstance(model, Mla) else model
