"""Scripts for the ops in `torch.ops`: torch's own, and those that vLLM, SGLang and AITER register."""

from collections.abc import Callable
from math import prod

from perf_models import DType
from tracelens_graph.classify import Category
from tracelens_graph.render.handover.bench import flash_attention
from tracelens_graph.render.handover.bench.arguments import OTHER_ARGUMENTS, Arguments, Key
from tracelens_graph.render.handover.bench.source import Body, literal
from tracelens_graph.render.handover.calls import LeftOut, TracedCall, dtype_of, need
from tracelens_graph.trace.ops import Op
from tracelens_graph.workloads.known_ops import ATEN

Recipe = Callable[[Arguments], None]
_SGLANG_ROPE = ("sglang.jit_kernel.rope", "sglang.kernels.ops.attention.rope")
# The module that registers an op or a whole namespace. Where releases differ, a script takes the first that exists.
_MODULES = {
    "aten": (),
    **dict.fromkeys(("_C", "_moe_C", "_C_cache_ops", "_rocm_C"), ("vllm._custom_ops",)),
    **dict.fromkeys(("_vllm_fa2_C", "_vllm_fa3_C"), ("vllm.vllm_flash_attn",)),
    "vllm::rocm_unquantized_gemm": ("vllm.model_executor.layers.utils",),
    "aiter": ("aiter",),
    "sgl_kernel": ("sgl_kernel",),
    "sgl_kernel::fwd": ("sgl_kernel.flash_attn",),
    "sglang::apply_rope_inplace": _SGLANG_ROPE,
    "sglang::apply_rope_inplace_with_kvcache": _SGLANG_ROPE,
    "sglang::store_cache": ("sglang.jit_kernel.kvcache", "sglang.kernels.ops.kvcache.kvcache"),
    "sglang::fused_inplace_qknorm": ("sglang.srt.layers.qk_norm", "sglang.srt.models.utils"),
    "sglang::_run_activation_inplace": ("sglang.jit_kernel.activation", "sglang.kernels.ops.activation.activation"),
}
# Ops whose arguments without a recorded value are all optional tensors, and so were None.
_WITH_OPTIONAL_TENSORS = """
    _C::cutlass_scaled_mm _C::silu_and_mul_per_block_quant _C::rms_norm_per_block_quant _C::rms_norm
    _C::fused_add_rms_norm _C::rms_norm_dynamic_per_token_quant _C::dynamic_per_token_scaled_fp8_quant
    _C::static_scaled_fp8_quant _C::dynamic_scaled_int8_quant _moe_C::moe_sum _rocm_C::wvSplitK _rocm_C::wvSplitKQ
    vllm::rocm_unquantized_gemm sgl_kernel::fp8_scaled_mm sgl_kernel::int8_scaled_mm aiter::gemm_a8w8
    aiter::gemm_a8w8_bpreshuffle aiter::gemm_a4w4"""
# torch's ops whose integers are numbers like any other, and no indices.
_ON_PLAIN_NUMBERS = {
    name.rstrip("_")
    for category in (Category.ELEMENTWISE, Category.REDUCE, Category.MEMORY)
    for _, names, _ in ATEN[category]
    for name in names.split()
}


def _indices(at: int, table: int, axes: int = 1) -> Recipe:
    """Return the recipe for a tensor of indices into the first `axes` axes of another."""
    return lambda args: args.fill("put_indices", at, prod(args.dims(table)[:axes]))


def _along_axis(args: Arguments) -> None:
    dims, axis = args.dims(0), args.value(1)
    if type(axis) is not int or not -len(dims) <= axis < len(dims):
        raise LeftOut(OTHER_ARGUMENTS)
    args.fill("put_indices", 2, dims[axis])


def _zeros(*keys: Key) -> Recipe:
    return lambda args: args.accept(*keys)


def _packed(*keys: Key) -> Recipe:
    """Return the recipe for quantised weights, of which any bits are valid."""
    return lambda args: args.statements.extend(f"{args.use(key)}.random_()" for key in keys if args.has(key))


def _cache_dtype(at: int, cache: int) -> Recipe:
    """Return the recipe for vLLM's name of the cache's dtype, a string that the profiler leaves out."""

    def recipe(args: Arguments) -> None:
        need(args.has(0) and args.has(cache), OTHER_ARGUMENTS)
        args.replace(at, literal("auto" if args.traced[cache].type == args.traced[0].type else "fp8"))

    return recipe


def _activation_name(args: Arguments) -> None:
    args.replace(0, literal("silu"))
    args.assumptions.append("the activation is SiLU, since the profiler leaves its name out")


def _marlin_routing(args: Arguments) -> None:
    args.route(11, 12, 13, pairs=args.dims(0, 2)[0] * args.size(16), block=args.size(15))


_RECIPES: dict[str, tuple[Recipe, ...]] = {
    **dict.fromkeys(_WITH_OPTIONAL_TENSORS.split(), ()),
    "aten::embedding": (_indices(1, table=0),),
    **{
        f"aten::{name}": (_along_axis,)
        for name in ("index_select", "gather", "scatter_add_", "index_add_", "index_copy_")
    },
    "aten::nll_loss_forward": (lambda args: args.fill("put_indices", 1, args.dims(0)[-1]),),
    "_C::rotary_embedding": (_indices(0, table=4),),
    "_C::marlin_gemm": (_packed(2, 7), _zeros(10)),
    "_C::machete_mm": (_packed(1),),
    "_C::awq_gemm": (_packed(1, 2, 3),),
    "_moe_C::moe_wna16_marlin_gemm": (_packed(2, 7), _zeros(10), _marlin_routing),
    "_moe_C::topk_softmax": (_zeros(1, 2),),
    "_C_cache_ops::reshape_and_cache_flash": (_indices(4, table=2, axes=2), _cache_dtype(5, cache=2)),
    "_C_cache_ops::concat_and_cache_mla": (_indices(3, table=2, axes=2), _cache_dtype(4, cache=2)),
    "_vllm_fa2_C::varlen_fwd": (flash_attention.vllm_version_2,),
    "_vllm_fa3_C::fwd": (flash_attention.vllm_version_3,),
    "sgl_kernel::fwd": (flash_attention.sglang_version_3,),
    "sglang::apply_rope_inplace": (_indices(3, table=2),),
    "sglang::apply_rope_inplace_with_kvcache": (_indices(6, table=5), _indices(7, table=3)),
    "sglang::store_cache": (_indices(4, table=2),),
    "sglang::_run_activation_inplace": (_activation_name,),
}


def body(call: TracedCall, op: Op) -> Body:
    namespace, _, name = op.name.partition("::")
    modules = _MODULES.get(op.name, _MODULES.get(namespace))
    is_known = modules is not None and name.isascii() and name.isidentifier()
    need(is_known, "no way is known to call it outside the server, whose layers and caches it may need")
    args = Arguments(call, dict(enumerate(op.args)))
    if op.name in _RECIPES:
        for recipe in _RECIPES[op.name]:
            recipe(args)
    else:
        need(call.model, "the op is not known, and so neither is what its inputs must hold")
        if namespace == "aten":
            _prepare_torch_op(args, name)
        else:
            need(all(arg.type for arg in op.args), "the profiler left out an argument, which may be a string or None")
    before = [f"load({', '.join(map(literal, modules))})"] if modules else []
    if getattr(call.model, "compute", None) == DType.TF32:
        before.append("torch.backends.cuda.matmul.allow_tf32 = True")
    return args.body(before, 'operator(TRACED["op"], args)')


def _prepare_torch_op(args: Arguments, name: str) -> None:
    category, kernel = args.call.entry.category, args.call.kernel
    need(category != Category.INDEX, "valid contents are not known for its indices")
    is_transfer = kernel.startswith("Memcpy") and "DtoD" not in kernel
    need(not is_transfer, "it copies to or from the host, and the trace does not say which tensor is where")
    if not all(arg.type for arg in args.traced.values()):
        args.assumptions.append("arguments that the profiler left out have their defaults")
    if name.rstrip("_") not in _ON_PLAIN_NUMBERS:
        return
    args.accept(*args.traced)
    for key, arg in args.traced.items():
        if key and arg.is_tensor and not arg.dims and dtype_of(arg) in ("float64", "int64"):
            args.replace(key, f"torch.tensor(1, dtype=torch.{dtype_of(arg)})")  # how torch passes a Python number
