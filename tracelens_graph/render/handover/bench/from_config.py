"""Scripts for calls whose sizes are known but whose arguments are not, as with shapes from a model's config."""

from perf_models import DType, Moe
from tracelens_graph.base.arrays import ceil_div
from tracelens_graph.classify import Category
from tracelens_graph.render.handover.bench.source import Body, tensor
from tracelens_graph.render.handover.calls import PLAIN_FLOATS, LeftOut, TracedCall, fp8_of, need
from tracelens_graph.render.handover.experts import ExpertLayer
from tracelens_graph.render.handover.products import blas_product, gemm_of, goes_to_blas, has_block_scales

NOT_RECORDED = "its arguments are not recorded: use `tracelens-graph record`"


def body(call: TracedCall) -> Body:
    if "vllm::cutlass_3x_gemm" in call.kernel:
        return _vllm_fp8_gemm(call)
    if is_callable_expert_product(call):
        return _vllm_experts(call)
    need(call.entry.category == Category.GEMM and goes_to_blas(call), NOT_RECORDED)
    return _linear(call)


def is_callable_expert_product(call: TracedCall) -> bool:
    return call.kernel == "fused_moe_kernel" and bool(call.server.experts_module) and isinstance(call.model, Moe)


def _linear(call: TracedCall) -> Body:
    product = blas_product(call)
    m, n, k, dtype = product.m, product.n, product.k, product.x.dtype
    lines = [
        *["torch.backends.cuda.matmul.allow_tf32 = True"] * product.is_tf32,
        f"x = {tensor((m, k), dtype)}",
        f"weight = {tensor((n, k), dtype)}",
        f"bias = {tensor((n,), dtype) if product.bias else None}",
        "return partial(torch.nn.functional.linear, x, weight, bias)",
    ]
    return Body(lines, list(product.assumptions), call.part_us)


def _vllm_fp8_gemm(call: TracedCall) -> Body:
    gemm, assumptions = gemm_of(call), list(call.entry.estimate.assumptions)
    need(gemm.a == gemm.b == DType.FP8 and gemm.out in PLAIN_FLOATS and gemm.batch == 1, NOT_RECORDED)
    m, n, k, dtype = gemm.m, gemm.n, gemm.k, PLAIN_FLOATS[gemm.out]
    is_by_block = "blockwise" in call.kernel
    need(is_by_block == has_block_scales(call), "the kernel and the config disagree on what its scales cover")
    if is_by_block:
        scales = [f"{tensor(dims, 'float32')}.T" for dims in ((_blocks(k), m), (_blocks(n), _blocks(k)))]
    else:
        scales = [tensor((m, 1), "float32"), tensor((n, 1), "float32")]
        assumptions.append("it has a scale for each token and each channel")
    lines = [
        'load("vllm._custom_ops")',
        f"out = {tensor((m, n), dtype)}",
        f"x = {tensor((m, k), fp8_of(call))}",
        f"weight = {tensor((n, k), fp8_of(call))}",
        f"x_scales = {scales[0]}",
        f"weight_scales = {scales[1]}",
        f"bias = {tensor((n,), dtype) if 'ScaledEpilogueBias' in call.kernel else None}",
        "return partial(torch.ops._C.cutlass_scaled_mm, out, x, weight.T, x_scales, weight_scales, bias)",
    ]
    return Body(lines, assumptions, call.part_us)


def _vllm_experts(call: TracedCall) -> Body:
    """Return one of the layer's two products, with the tile sizes that the installed vLLM chooses."""
    model, layer = call.model, ExpertLayer(call)
    if not isinstance(model, Moe) or model.stage == "both" or not layer.is_gated or model.shared_experts:
        raise LeftOut(NOT_RECORDED)
    tokens, experts, top_k, hidden, width = layer.tokens, layer.experts, layer.top_k, layer.hidden, layer.intermediate
    need(experts == model.experts, "other ranks compute some of its rows, and the trace does not say which")
    is_fp8 = layer.x == layer.weights == DType.FP8 and layer.scales == "block"
    need(is_fp8 or layer.x == layer.weights == model.out, NOT_RECORDED)
    is_down, dtype = model.stage == "down", fp8_of(call) if is_fp8 else layer.dtype
    rows, n, k = (tokens * top_k, hidden, width) if is_down else (tokens, 2 * width, hidden)
    used, block = round(model.active_experts), [128, 128] if is_fp8 else None
    weights, quantised = f"{(experts, 2 * width, hidden)}, {(experts, hidden, width)}", "fp8_w8a8" if is_fp8 else None
    lines = [
        f'moe = load("{call.server.experts_module}")',
        f"config = moe.try_get_optimal_moe_config({weights}, {top_k}, {quantised!r}, {tokens}, {block})",
        f"chosen = (torch.arange({tokens * top_k}, device=DEVICE) % {used}).int().view({tokens}, {top_k})",
        f"routing = moe._prepare_expert_assignment(chosen, config, {tokens}, {top_k}, {experts}, None)",
        "return partial(",
        "    moe.invoke_fused_moe_triton_kernel,",
        f"    {tensor((rows, k), dtype)},",
        f"    {tensor((experts, n, k), dtype)},",
        f"    {tensor((tokens, top_k, n), layer.dtype)},",
        f"    {tensor((rows, _blocks(k)), 'float32') if is_fp8 else None},",
        f"    {tensor((experts, _blocks(n), _blocks(k)), 'float32') if is_fp8 else None},",
        f"    {tensor((tokens, top_k), 'float32')},",
        "    *routing,",
        f"    mul_routed_weight={is_down}, top_k={1 if is_down else top_k}, config=config, block_shape={block},",
        f'    compute_type=load("triton.language").{layer.dtype}, use_fp8_w8a8={is_fp8}, per_channel_quant=False,',
        "    use_int8_w8a8=False, use_int8_w8a16=False, use_int4_w4a16=False,",
        ")",
    ]
    return Body(lines, [*call.entry.estimate.assumptions, f"the tokens go evenly to {used} experts"], call.part_us)


def _blocks(size: int) -> int:
    return ceil_div(size, 128)
