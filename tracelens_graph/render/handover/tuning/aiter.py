"""AITER's untuned CSVs, with the names and columns of those in its folder aiter/configs."""

from perf_models import DType, Gemm
from tracelens_graph.render.handover.calls import PLAIN_FLOATS, TracedCall, argument, fp8_of, need
from tracelens_graph.render.handover.experts import ExpertLayer
from tracelens_graph.render.handover.products import blas_product, gemm_of, has_block_scales, linear_product
from tracelens_graph.render.handover.tuning.line import Line

_PLAIN_COLUMNS = "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle"
_EXPERT_COLUMNS = (
    "token,model_dim,inter_dim,expert,topk,act_type,dtype,q_dtype_a,q_dtype_w,q_type,use_g1u1,doweight_stage1"
)
_FUSED_MOE_OPS = ("aiter::fused_moe_", "vllm::rocm_aiter_fused_moe")
_ACTIVATIONS = {0: "Silu", 1: "Gelu"}  # by the value of AITER's enum
_QUANT_TYPES = {0: "No", 1: "per_Tensor", 2: "per_Token", 3: "per_1x32", 4: "per_1x128", 5: "per_1x128"}
_BY_SCALES = {"tensor": "per_Tensor", "channel": "per_Token", "block": "per_1x128"}


def gemm_line(call: TracedCall) -> Line:
    gemm = gemm_of(call)
    need(gemm.batch == 1, "these tuners take no batched product")
    return _plain_line(call, gemm) if gemm.b in PLAIN_FLOATS else _quantised_line(call, gemm)


def _plain_line(call: TracedCall, gemm: Gemm) -> Line:
    need(gemm.a == gemm.b in (DType.BF16, DType.FP16), "it takes only 16-bit and quantised operands")
    if call.op and not call.op.name.startswith("aten::"):  # a server's own op for a linear layer
        has_bias, assumptions = gemm.bias_elements > 0, call.entry.estimate.assumptions
    else:
        product = blas_product(call) if call.op else linear_product(call)
        is_linear = not product.x.is_transposed and (product.w.is_transposed or product.n == 1)
        need(is_linear and not product.beta, "it takes only a linear layer, whose weight is [N, K]")
        has_bias, assumptions = bool(product.bias), product.assumptions
    need(gemm.out in PLAIN_FLOATS, "its result is quantised")
    dtypes = f"torch.{PLAIN_FLOATS[gemm.a]},torch.{PLAIN_FLOATS[gemm.out]}"
    text = f"{gemm.m},{gemm.n},{gemm.k},{has_bias},{dtypes},False,False"
    return Line("aiter_bf16_untuned_gemm.csv", text, _PLAIN_COLUMNS, assumptions)


def _quantised_line(call: TracedCall, gemm: Gemm) -> Line:
    sizes, assumptions = f"{gemm.m},{gemm.n},{gemm.k}", call.entry.estimate.assumptions
    if gemm.a == gemm.b == DType.MXFP4:
        return Line("aiter_a4w4_blockscale_untuned_gemm.csv", sizes, "M,N,K", assumptions)
    need(gemm.a == gemm.b in (DType.FP8, DType.INT8), "it has no tuner for this weight format")
    shuffled = "_bpreshuffle" * ("preshuffle" in f"{call.entry.label.op} {call.kernel}".lower())
    if has_block_scales(call):
        return Line(f"aiter_a8w8_blockscale{shuffled}_untuned_gemm.csv", sizes, "M,N,K", assumptions)
    dtype = "int8" if gemm.b == DType.INT8 else fp8_of(call)
    return Line(f"aiter_a8w8{shuffled}_untuned_gemm.csv", f"{sizes},torch.{dtype}", "M,N,K,q_dtype_w", assumptions)


def experts_line(call: TracedCall) -> Line:
    layer = ExpertLayer(call)
    assumptions, op = layer.assumptions, call.op
    if op and op.name in _FUSED_MOE_OPS and all(type(argument(op, at).value) is int for at in (6, 7)):
        activation, quant_type = _ACTIVATIONS.get(op.args[6].value), _QUANT_TYPES.get(op.args[7].value)
        weighs_first = argument(op, 8).value is True
    else:
        kernels = " ".join(call.analysis.ledger.main_kernels).lower()
        activation = None if "swiglu" in kernels else "Gelu" if "gelu" in kernels and "silu" not in kernels else "Silu"
        quant_type, weighs_first = "No" if layer.weights in PLAIN_FLOATS else _BY_SCALES.get(layer.scales), False
        assumptions += (f"{activation} is assumed from the kernels' names, with the router's weights applied last",)
    need(activation, "its activation is neither SiLU nor GELU: AITER_ONLINE_TUNE=1 writes the row in the server")
    need(quant_type, "the trace does not show how AITER would quantise it")
    tokens = 1 << (layer.tokens - 1).bit_length()  # AITER looks a batch up by the next power of two
    operands = f"torch.{_operand_dtype(call, layer)}"
    sizes = f"{tokens},{layer.hidden},{layer.intermediate},{layer.experts},{layer.top_k}"
    types = f"ActivationType.{activation},torch.{layer.dtype},{operands},{operands},QuantType.{quant_type}"
    return Line(
        "aiter_untuned_fmoe.csv", f"{sizes},{types},{layer.is_gated:d},{weighs_first:d}", _EXPERT_COLUMNS, assumptions
    )


def _operand_dtype(call: TracedCall, layer: ExpertLayer) -> str:
    """Return the weights' dtype, to which AITER also quantises the activations."""
    dtypes = {**PLAIN_FLOATS, DType.FP8: fp8_of(call), DType.INT8: "int8", DType.MXFP4: "float4_e2m1fn_x2"}
    need(layer.weights in dtypes, "it has no tuner for this weight format")
    return dtypes[layer.weights]
