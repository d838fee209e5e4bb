"""Experts: 3-D weights, activations, and a table of tokens x top-k."""

from dataclasses import replace
from functools import partial
from typing import Literal

from perf_models import DType, Elementwise, GroupedGemm, Moe, Reduction
from tracelens_graph.base.estimate import Estimate, Guess, routed_estimate
from tracelens_graph.classify import Category, Trait, categories_with
from tracelens_graph.workloads.cues import says
from tracelens_graph.workloads.operands import Operands, Tensor, Unfit, require, tensors_of, total_bytes
from tracelens_graph.workloads.reading import Reading, Slot
from tracelens_graph.workloads.routing import expert_id_tables, routing, tokens_and_top_k
from tracelens_graph.workloads.weights import Arithmetic, arithmetic, logical_width, matrices, matrices_for, quantising

_NO_TOP_K = "the number of experts per token is in no recorded shape: pass the model's config.json with --model-config"
_PRODUCTS = categories_with(Trait.PRODUCT)
_CAPACITY = "each expert's rows are a capacity, and no shape gives the real tokens: pass --model-config"
_EXPERT_PADDING = 128  # DeepGEMM's contiguous layout pads each expert's rows to a multiple of this
_ID_BYTES = 4


def read_moe(operands: Operands) -> Reading:
    """The work of an op that lists the weights of both products, and computes both or one."""
    x, up, down = operands.tensor("x", 2, 3), operands.tensor("w1", 3), operands.tensor("w2", 3)
    gate = operands.optional("w3")
    weights = [up, down, *([gate] if gate else [])]
    require(len({weight.dims[0] for weight in weights}) == 1)
    stage: Literal["both", "up", "down"] = operands.roles.get("stage", "both")
    hidden, intermediate, gated, packing = _sizes(up, down, gate, logical_width(operands, x), stage)
    found = tokens_and_top_k(operands, x, up.dims[0])
    if found is None:
        raise Unfit(_NO_TOP_K)
    require(stage == "down" or x.rows == found[0])
    routed, of_routing = routing(operands, *found, up.dims[0])
    scales = _scales(operands, weights, *found)
    types = arithmetic(operands, x, up, packing, scales, operands.dtype("out_dtype"))
    products = count_products(operands)
    model = Moe(
        **routed,
        hidden=hidden,
        intermediate=intermediate,
        gated=gated,
        stage=stage,
        fused=operands.roles.get("fused", products < 2 or not _activates_apart(operands)),
        x=types.x,
        weights=types.weights,
        out=types.out,
        scale_bytes=operands.roles.get("scale_bytes", total_bytes(scales) / up.dims[0]),
        compute=types.compute,
    )
    assumptions = (*types.assumptions, *of_routing)
    if stage != "both" or "fused" in operands.roles:
        return Reading(routed_estimate(model, *assumptions))
    if products > 1:
        return _in_stages(model, assumptions, x, types)
    is_known = any(kernel.category == Category.MOE_FUSED for kernel in operands.call.kernels)
    assumptions += () if is_known else (Guess("one kernel is taken to compute both of the experts' products"),)
    return Reading(routed_estimate(model, *assumptions), Category.MOE_FUSED, sides=_sides(model, x, types))


def read_grouped_gemm(operands: Operands) -> Estimate:
    """The work of an op that lists the weights of one product."""
    x, weight = operands.tensor("x", 2, 3), operands.tensor("w", 3)
    require(expert_weights(operands.tensors) == [weight] or x.dims[0] == weight.dims[0])
    fitting = matrices_for(operands, x, weight)
    require(len({(matrix.n, matrix.packing) for matrix in fitting}) == 1)
    matrix, listed = fitting[0], weight.dims[0]
    found, of_padding = tokens_and_top_k(operands, x, listed), ()  # type: tuple[int, int] | None, tuple[str, ...]
    is_masked = found is None and x.rank == 3 and x.dims[0] == listed
    if is_masked or (x.rank == 2 and says(operands.call, "contig")):
        found, of_padding = _before_padding(operands, x, listed)
    if found is None:
        has_offsets = any(t.is_index and t.dims in ((listed,), (listed + 1,), (x.rows,)) for t in operands.rest)
        require(has_offsets and x.rank == 2, _NO_TOP_K)
    tokens, top_k = found or (x.rows, 1)
    routed, of_routing = routing(operands, tokens, top_k, listed)
    require(not (is_masked and routed["local_experts"]), _CAPACITY)  # other ranks' tokens may be among the rows
    scales = [t for t in _scales(operands, [weight], tokens, top_k) if not (is_masked and t.dims[1] == x.dims[1])]
    outs = [t.dtype for t in operands.rest if t.is_float and t.width == matrix.n and t not in scales and t.rank > 1]
    types = arithmetic(operands, x, weight, matrix.packing, scales, outs[0] if outs else None)
    model = GroupedGemm(
        **routed,
        n=matrix.n,
        k=matrix.k,
        a=types.x,
        b=types.weights,
        out=types.out,
        scale_bytes=total_bytes(scales) / listed,
        compute=types.compute,
    )
    return routed_estimate(model, *types.assumptions, *of_routing, *of_padding)


def read_split_product(operands: Operands) -> Estimate:
    """A grouped GEMM whose second operand is one matrix. The offsets split its K (a weight gradient) or its N."""
    x, other, groups = operands.tensor("x", 2, 3), operands.tensor("w", 2), operands.tensor("offsets", 1).numel
    require(x.width == other.dims[0] and (x.rank == 2 or x.dims[0] == groups))
    m, k, n = x.dims[-2], x.width, other.width
    out = operands.dtype("out_dtype") or (x.dtype if x.is_float else DType.BF16)
    grouped = partial(GroupedGemm, experts=groups, top_k=1)
    if x.rank == 3:
        return routed_estimate(grouped(tokens=n, n=m, k=k, a=other.dtype, b=x.dtype, out=out))
    # The forward product's traffic, with each group's matrix written and both operands read.
    compute = max(x.dtype, other.dtype, key=lambda dtype: dtype.bits)
    model = grouped(tokens=k, n=n, k=m, a=x.dtype, b=out, out=other.dtype, compute=compute, counted_experts=groups)
    return Estimate(model)


def read_ragged_matmul(operands: Operands) -> Estimate:
    """The work of triton_kernels' `matmul_ogs`. Its weights are swizzled, so N and K come from its scalars."""
    x, weight, out = operands.tensor("x"), operands.tensor("w", 3), operands.tensor("out")
    n, k, gather = operands.integer("n") or 0, operands.integer("k") or 0, operands.optional("gather")
    listed, rows = weight.dims[0], gather.numel if gather else x.rows
    require(listed > 1 and n > 0 and k > 0)
    around = [t.rows for t in tensors_of(operands.call.site.ancestors[:2]) if t.rank == 2 and rows % t.rows == 0]
    top_k = operands.integer("top_k") or rows // (x.rows if gather else min(around, default=rows))
    require(0 < top_k <= rows)
    routed, of_routing = routing(operands, rows // top_k, top_k, listed)
    bias, scales = operands.optional("bias"), operands.optional("scales")
    weights = DType.MXFP4 if weight.dtype == DType.UINT8 else weight.dtype
    extras = [bias] if weights == DType.MXFP4 else [bias, scales]
    gated = gather is not None and operands.integer("reduction") == 2  # the kernel applies the activation
    model = Moe(
        **routed,
        hidden=k if gather else n,
        intermediate=n // (1 + gated) if gather else k,
        gated=gated,
        stage="up" if gather else "down",
        fused=gated,
        x=x.dtype,
        weights=weights,
        out=x.dtype if out.dtype == DType.FP32 else out.dtype,  # fp32 holds the partial sums of a split along K
        scale_bytes=total_bytes(filter(None, extras)) / listed,
    )
    return routed_estimate(model, *of_routing)


def expert_weights(tensors: list[Tensor]) -> list[Tensor]:
    """The experts' weights: the 3-D tensors with the most bytes per expert. Their scales are far smaller."""
    stacks = [tensor for tensor in tensors if tensor.rank == 3 and tensor.dims[0] > 1]
    if not stacks:
        return []
    largest = max(stacks, key=lambda tensor: tensor.bytes / tensor.dims[0])
    alike = [tensor for tensor in stacks if (tensor.dims[0], tensor.type) == (largest.dims[0], largest.type)]
    return [tensor for tensor in alike if tensor.numel * 2 >= largest.numel]


def count_products(operands: Operands) -> int:
    return sum(kernel.category in _PRODUCTS and not kernel.helper for kernel in operands.call.kernels)


def _before_padding(operands: Operands, x: Tensor, listed: int) -> tuple[tuple[int, int], tuple[str, ...]]:
    """The tokens and top-k of a grouped GEMM whose experts' rows are padded, as in DeepGEMM's layouts."""
    most = x.rows if x.rank == 3 else (listed + 1) * _EXPERT_PADDING
    fitting = {pair for pair in expert_id_tables(operands) if 0 <= x.rows - pair[0] * pair[1] <= most}
    if len(fitting) == 1:
        return fitting.pop(), ("the rows that pad each expert are not counted",)
    require(x.rows >= 4 * most, _CAPACITY)
    return (x.rows, 1), (Guess(f"each expert's rows include up to {_EXPERT_PADDING - 1} of padding"),)


def _sizes(up: Tensor, down: Tensor, gate: Tensor | None, width: int, stage: str) -> tuple[int, int, bool, int]:
    """Hidden and intermediate size, whether the experts are gated, and the weights' packing."""
    require(up.type == down.type and (gate is None or gate.dims == up.dims))
    found = {
        (first.k, second.k, gate is not None or first.n == 2 * second.k, first.packing)
        for first, second in zip(matrices(up), matrices(down), strict=True)
        if first.k == second.n
        and first.n in ((second.k,) if gate else (second.k, 2 * second.k))
        and (first.form == "nk" if up.is_stated else width == (second.k if stage == "down" else first.k))
    }
    require(len(found) == 1)
    return found.pop()


def _scales(operands: Operands, weights: list[Tensor], tokens: int, top_k: int) -> list[Tensor]:
    """Scales, zero points and biases: what else there is for each expert."""
    experts = weights[0].dims[0]
    per_expert = [
        t for t in operands.rest if t.rank > 1 + t.is_index and t.dims[0] == experts and t.numel * 4 < weights[0].numel
    ]
    if experts in (tokens, tokens * top_k):
        return [tensor for tensor in per_expert if tensor.rank > 2 and tensor.dims[1] != top_k]
    return per_expert


def _activates_apart(operands: Operands) -> bool:
    """Whether a kernel or an op of its own applies the activation."""
    call = operands.call
    nested = any("and_mul" in op.name for op in call.site.nested)
    return nested or any(kernel.category == Category.ELEMENTWISE for kernel in call.kernels)


def _in_stages(model: Moe, assumptions: tuple[str, ...], x: Tensor, types: Arithmetic) -> Reading:
    """The work of two kernels, up and down, which pass the intermediate activations through memory."""
    third = model.scale_bytes / (3 if model.gated else 2)
    up = replace(model, stage="up", scale_bytes=model.scale_bytes - third)
    down = replace(model, stage="down", scale_bytes=third, fused=False)
    return Reading(
        routed_estimate(replace(model, fused=False), *assumptions),
        stages=(routed_estimate(up, *assumptions), routed_estimate(down, *assumptions)),
        sides=_sides(model, x, types),
    )


def _sides(model: Moe, x: Tensor, types: Arithmetic) -> dict[tuple[str, Slot], Estimate]:
    rows, size = round(model.rows), types.out.bits / 8
    derived = ("sizes derived from the experts' shapes",)
    between = rows * model.intermediate
    activation = Elementwise(elements=between, operand_bytes=between * size * (2 + model.gated))
    sorting = Elementwise(elements=rows, operand_bytes=2 * rows * _ID_BYTES)
    total = Reduction(elements=rows * model.hidden, outputs=model.tokens * model.hidden, x=types.out, out=types.out)
    return {
        (Category.MOE_AUX, Slot.BEFORE): Estimate(sorting, (*derived, "only the sorted ids are counted")),
        (Category.QUANT, Slot.BEFORE): quantising(model.tokens, model.hidden, x.dtype, types),
        (Category.ELEMENTWISE, Slot.BETWEEN): Estimate(activation, derived),
        (Category.QUANT, Slot.BETWEEN): quantising(rows, model.intermediate, types.out, types),
        (Category.MOE_AUX, Slot.AFTER): Estimate(total, derived),
        (Category.REDUCE, Slot.AFTER): Estimate(total, derived),
    }
