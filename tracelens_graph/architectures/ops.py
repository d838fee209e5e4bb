"""The work of each role, for one rank and batch."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import perf_models as pm
from perf_models import DType
from tracelens_graph.architectures.batch import Count
from tracelens_graph.architectures.order import PAIR
from tracelens_graph.architectures.placement import Slot
from tracelens_graph.architectures.precision import Operands, operands, query_dtype
from tracelens_graph.architectures.roles import RoleOp
from tracelens_graph.architectures.shard import Shard
from tracelens_graph.base.estimate import Estimate, routed_estimate
from tracelens_graph.servers.step_load import Lengths, StepLoad
from tracelens_graph.trace.attention_lengths import NO_LENGTHS, groups_of, step_lengths

NO_TOKENS = "the trace does not give the batch's tokens: pass --tokens (tokens= in Python)"
_NO_FORMAT = "neither the config's quantization_config nor the kernel's name gives a known format for the weights"
_NO_REQUESTS = "no step annotation gives the requests and tokens that this attention served"
_SHARED_STEP = "the model ran several times in this step, and the annotation gives the lengths of only one pass"
_TOO_FAST = "the config of a larger model, less padding than assumed, or operands that stay in the cache"
_IN_TRACES = {
    DType.BF16: "c10::BFloat16",
    DType.FP16: "c10::Half",
    DType.FP32: "float",
    DType.FP8: "c10::Float8_e4m3fn",
    DType.INT64: "long int",
}
_STAGES: dict[str, Literal["both", "up", "down"]] = {"experts": "both", "experts_down": "down"}

Dims = Sequence[int | None]  # None stands for a number of tokens that is not known


class Work(NamedTuple):
    inputs: list[tuple[Dims, DType | None]]
    estimate: Estimate  # for one token where the batch is not known, which makes it a lower bound


def work_of(slot: Slot, shard: Shard, rows: int | None) -> Work:
    build = _gemm if slot.role in shard.weights else _norm if slot.role in shard.norms else _BUILDERS[slot.role]
    return build(slot, shard, rows)


def role_op(slot: Slot, shard: Shard, count: Count, padded: int | None, context_length: float | None) -> RoleOp:
    inputs, estimate = work_of(slot, shard, count.rows)
    assumptions = (*shard.split.assumptions, *shard.activations.assumptions)
    result: Estimate | Callable[[StepLoad], Estimate]
    if slot.role == "attention":
        result = partial(_attention_in_step, slot, shard, count, context_length, assumptions)
    elif estimate.model and count.rows is None:
        result = Estimate(missing=NO_TOKENS)
    elif estimate.model:
        result = replace(estimate, assumptions=(*count.assumptions, *assumptions, *estimate.assumptions))
    else:
        result = estimate
    return RoleOp(
        role=slot.role,
        category="MLA" if slot.role == "attention" and slot.fused else slot.category,
        input_dims=json.dumps([dims for dims, _ in inputs]),
        dtypes=json.dumps([_IN_TRACES.get(dtype, str(dtype)) if dtype else "" for _, dtype in inputs]),
        estimate=result,
        kernels=slot.kernels,
        tokens=padded,
        sliding_window=slot.window,
    )


def _operands(slot: Slot, shard: Shard) -> Operands:
    return operands(shard.model, slot.names[0], slot.quantised, shard.activations.dtype)


def _times(rows: int | None, factor: int) -> int | None:
    return rows and rows * factor


def _gemm(slot: Slot, shard: Shard, rows: int | None) -> Work:
    (k, n, batch), types = shard.weights[slot.role], _operands(slot, shard)
    outer = [batch] if slot.role.endswith("_absorb") else []
    inputs: list[tuple[Dims, DType | None]] = [([*outer, rows, k], types.x), ([*outer, k, n], types.weights)]
    if types.weights is None:
        return Work(inputs, Estimate(missing=_NO_FORMAT))
    model = pm.Gemm(
        m=rows or 1,
        n=n,
        k=k,
        batch=batch,
        a=types.x,
        b=types.weights,
        out=shard.activations.dtype,
        bias_elements=n if slot.role in shard.model.biased else 0,
        scale_bytes=types.scale_bytes * batch * n * k,
        compute=DType.TF32 if types.x == DType.FP32 and "tf32" in slot.names[0] else None,
    )
    cached = ("no cached tokens assumed to be expanded with the new ones",) if slot.role == "kv_b_proj" else ()
    return Work(
        inputs,
        Estimate(model, types.assumptions + cached + shard.of_order * (slot.role in PAIR), above_cause=_TOO_FAST),
    )


def _rope_angles(slot: Slot, shard: Shard, rows: int | None) -> Work:
    angles, fp32 = (shard.model.latent.rope or shard.model.head_dim) // 2, DType.FP32
    model = pm.Gemm(m=angles, n=rows or 1, k=1, a=fp32, b=fp32, out=fp32)  # all tokens share the frequencies
    inputs: list[tuple[Dims, DType | None]] = [([rows, angles, 1], fp32), ([rows, 1, 1], fp32)]
    return Work(inputs, Estimate(model, ("one position for each token assumed",)))


def _routed(slot: Slot, shard: Shard, rows: int | None, types: Operands) -> pm.Moe:
    experts, split = shard.model.experts, shard.split
    stage, gated = _STAGES.get(slot.role, "up"), slot.role not in ("experts_gate", "experts_up")
    matrices = {"both": 3, "up": 1 + gated, "down": 1}[stage]
    return pm.Moe(
        tokens=(rows or 1) * split.senders,
        experts=experts.routed,
        top_k=experts.top_k,
        shared_experts=experts.shared if slot.with_shared and split.expert == 1 else 0,
        local_experts=experts.routed // split.expert if split.expert > 1 else None,
        scale_bytes=types.scale_bytes * matrices * shard.model.hidden * shard.expert_width,
        hidden=shard.model.hidden,
        intermediate=shard.expert_width,
        x=types.x,
        weights=types.weights or types.x,
        out=shard.activations.dtype,
        gated=gated,
        stage=stage,
        fused=slot.fused,
    )


def _experts(slot: Slot, shard: Shard, rows: int | None) -> Work:
    types = _operands(slot, shard)
    model = _routed(slot, shard, rows, types)
    held = (model.local_experts or model.experts) + model.shared_experts
    tokens, per_token = _times(rows, shard.split.senders), model.top_k + model.shared_experts
    up, down = [held, model.intermediate * (1 + model.gated), model.hidden], [held, model.hidden, model.intermediate]
    x = [_times(tokens, per_token), model.intermediate] if model.stage == "down" else [tokens, model.hidden]
    weights = {"both": [up, down], "up": [up], "down": [down]}[model.stage]
    inputs: list[tuple[Dims, DType | None]] = [(x, types.x), *((dims, types.weights) for dims in weights)]
    if types.weights is None:
        return Work(inputs, Estimate(missing=_NO_FORMAT))
    shared = "are taken to run among the routed ones" if model.shared_experts else "are not counted"
    notes = [f"the shared experts have no GEMMs of their own, and {shared}"] if slot.with_shared else []
    return Work(inputs, routed_estimate(model, *types.assumptions, *shard.split.of_experts, *notes))


def _routed_rows(slot: Slot, shard: Shard, rows: int | None) -> int | None:
    dtype = shard.activations.dtype
    return rows and round(_routed(slot, shard, rows, Operands(dtype, dtype)).rows)


def _activation(slot: Slot, shard: Shard, rows: int | None) -> Work:
    if slot.role == "experts_activation":
        rows, width = _routed_rows(slot, shard, rows), shard.expert_width
    else:
        width = shard.weights[slot.role.replace("activation", "down_proj")].k
    dtype, elements = shard.activations.dtype, (rows or 1) * width
    written = 8 if "quant" in slot.names[0].lower() else dtype.bits
    model = pm.Elementwise(elements=elements, operand_bytes=elements * (2 * dtype.bits + written) / 8)
    return Work([([rows, 2 * width], dtype)], Estimate(model))


def _experts_sum(slot: Slot, shard: Shard, rows: int | None) -> Work:
    dtype, hidden, routed = shard.activations.dtype, shard.model.hidden, _routed_rows(slot, shard, rows)
    model = pm.Reduction(elements=(routed or 1) * hidden, outputs=(rows or 1) * hidden, x=dtype, out=dtype)
    return Work([([routed, hidden], dtype)], Estimate(model))


def _norm(slot: Slot, shard: Shard, rows: int | None) -> Work:
    (per_token, width), dtype = shard.norms[slot.role], shard.activations.dtype
    model = pm.Norm(rows=(rows or 1) * per_token, width=width, x=dtype, out=dtype, residual=slot.fused)
    return Work([([_times(rows, per_token), width], dtype), ([width], dtype)], Estimate(model))


def _quantize(slot: Slot, shard: Shard, rows: int | None) -> Work:
    product, dtype = slot.feeds or slot, shard.activations.dtype
    weight, narrow = shard.weights[product.role], _operands(product, shard).x
    model = pm.Quantize(rows=(rows or 1) * weight.batch, width=weight.k, x=dtype, out=narrow)
    unknown = Estimate(missing="the config does not show what this kernel quantises")
    return Work([([_times(rows, weight.batch), weight.k], dtype)], Estimate(model) if narrow != dtype else unknown)


def _embedding(slot: Slot, shard: Shard, rows: int | None) -> Work:
    dtype, hidden = shard.activations.dtype, shard.model.hidden
    model = pm.Gather(rows=rows or 1, width=hidden, x=dtype, index_bytes=8 * (rows or 1), table_rows=shard.vocabulary)
    return Work([([shard.vocabulary, hidden], dtype), ([rows], DType.INT64)], Estimate(model))


def _rope(slot: Slot, shard: Shard, rows: int | None) -> Work:
    dtype, latent_width = shard.activations.dtype, shard.model.latent.rope
    heads, width = shard.heads + (1 if latent_width else shard.kv_heads), latent_width or shard.model.head_dim
    model = pm.Rope(tokens=rows or 1, heads=heads, rotary_dim=width, x=dtype, table=dtype)
    return Work([([rows, heads, width], dtype)], Estimate(model))


def _cache_write(slot: Slot, shard: Shard, rows: int | None) -> Work:
    dtype = shard.activations.dtype
    model = pm.KvCacheWrite(tokens=rows or 1, width=shard.cache_width, x=dtype, cache=shard.cache.dtype)
    return Work([([rows, shard.cache_width], dtype)], Estimate(model, shard.cache.assumptions))


def _attention(slot: Slot, shard: Shard, rows: int | None) -> Work:
    width, kv_heads = (shard.cache_width, 1) if slot.fused else (shard.model.head_dim, shard.kv_heads)
    queries = [rows, shard.heads, width], query_dtype(slot.names, shard.activations.dtype)
    return Work([queries, ([rows, kv_heads, width], _read_dtype(slot, shard))], Estimate(missing=NO_LENGTHS))


def _read_dtype(slot: Slot, shard: Shard) -> DType:
    """Latents that were expanded are no longer in the cache's dtype."""
    is_expanded = shard.model.latent.kv_rank and not slot.fused
    return query_dtype(slot.names, shard.activations.dtype) if is_expanded else shard.cache.dtype


def _attention_in_step(
    slot: Slot, shard: Shard, count: Count, context_length: float | None, notes: tuple[str, ...], load: StepLoad
) -> Estimate:
    if not count.is_of_step:
        return Estimate(missing=_SHARED_STEP)
    if not any(group.sq for group in groups_of(load)):
        if not count.rows or not (slot.in_graph or (load.requests and count.is_sure)):
            return Estimate(missing=_NO_REQUESTS if count.rows else NO_TOKENS)
        requests, queries = load.requests or count.rows, count.rows
        if slot.in_graph:  # such a graph serves requests of one length, and is padded with whole ones
            queries = requests * (1 if load.phase == "unknown" else max(queries // requests, 1))
        load = StepLoad(load.phase, requests, queries, decode=Lengths(requests, queries))
        notes += ("the attention's queries are taken from the batch, since no annotation gives them",)
    found = step_lengths(load, context_length=context_length, window=slot.window)
    if found is None:
        return Estimate(missing=NO_LENGTHS)
    latent, dtype = shard.model.latent, shard.activations.dtype
    common = {"q": query_dtype(slot.names, dtype), "kv": _read_dtype(slot, shard), "out": dtype}
    model: pm.Model
    if slot.fused:
        model = pm.Mla(lengths=found[0], heads=shard.heads, latent_dim=latent.kv_rank, rope_dim=latent.rope, **common)
    else:
        model = pm.Attention(
            lengths=found[0],
            heads=shard.heads,
            kv_heads=shard.kv_heads,
            head_dim=shard.model.head_dim,
            v_head_dim=latent.value or None,
            backward=False,
            **common,
        )
    cause = "a narrower KV cache than assumed, or requests that share a prefix"
    return Estimate(model, (*notes, *found[1], *shard.cache.assumptions), above_cause=cause)


_BUILDERS: dict[str, Callable[[Slot, Shard, int | None], Work]] = {
    "attention": _attention,
    "embedding": _embedding,
    "experts_sum": _experts_sum,
    "kv_cache_write": _cache_write,
    "quantize": _quantize,
    "rope": _rope,
    "rope_angles": _rope_angles,
    **dict.fromkeys(("activation", "shared_activation", "experts_activation"), _activation),
    **dict.fromkeys(("experts", "experts_gate_up", "experts_gate", "experts_up", "experts_down"), _experts),
}
