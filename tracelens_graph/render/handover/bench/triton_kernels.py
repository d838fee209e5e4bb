"""Scripts for the Triton kernels of vLLM and SGLang, launched with the arguments that the recorder named."""

from collections.abc import Callable
from typing import NamedTuple

from tracelens_graph.base.arrays import ceil_div
from tracelens_graph.render.handover.bench.arguments import OTHER_ARGUMENTS, Arguments
from tracelens_graph.render.handover.bench.lengths import EVEN_LENGTHS, decoding_requests, requests_of
from tracelens_graph.render.handover.bench.source import Body, literal
from tracelens_graph.render.handover.calls import TracedCall, dtype_of, named_arguments, need
from tracelens_graph.trace.ops import Op

# By whether the kernel has arguments for TMA descriptors.
_EXPERTS_MODULES = ("vllm.model_executor.layers.fused_moe.fused_moe", "sglang.kernels.ops.moe.fused_moe_triton_kernels")
_DO_NOT_FIT = "the step's lengths do not fit its tensors"


class _Launch(NamedTuple):
    module: str
    grid: tuple[int, ...]
    stages: int


def _experts(args: Arguments) -> _Launch:
    need(
        not args.has("a_desc") and not args.has("b_desc"), "it takes TMA descriptors, which the trace does not describe"
    )
    need(args.has("c_ptr"), OTHER_ARGUMENTS)
    block = args.size("BLOCK_SIZE_M")
    args.route(
        "sorted_token_ids_ptr", "expert_ids_ptr", "num_tokens_post_padded_ptr", args.size("num_valid_tokens"), block
    )
    args.replace("compute_type", f'load("triton.language").{dtype_of(args.traced["c_ptr"])}')
    args.assumptions.append("num_stages is 3, since the trace does not record it: the server's MoE config has it")
    module = _EXPERTS_MODULES["a_desc" in args.traced]
    return _Launch(module, (ceil_div(args.size("EM"), block) * ceil_div(args.size("N"), args.size("BLOCK_SIZE_N")),), 3)


def _decode_attention(args: Arguments) -> _Launch:
    slots, heads, _ = args.dims("Q", 3)
    requests, splits = decoding_requests(args.call, slots), args.dims("Att_Out", 4)[2]
    need(args.dims("kv_indptr", 1)[0] > slots and sum(requests.keys) <= args.dims("kv_indices", 1)[0], _DO_NOT_FIT)
    together = min(args.size("BLOCK_H"), args.size("kv_group_num")) if "BLOCK_H" in args.traced else 1
    grid = (slots, ceil_div(heads, together), splits)
    args.statements.append(requests.statements()[1])
    args.assumptions.append(EVEN_LENGTHS)
    args.fill("put_offsets", "kv_indptr", "kv_lengths")
    _fill_cache_slots(args)
    args.fill("put_splits", "num_kv_splits", requests.keys[0], grid[0] * grid[1], splits)
    return _Launch("sglang.kernels.ops.attention.decode_attention", grid, 2)


def _extend_attention(args: Arguments) -> _Launch:
    (rows, heads, _), slots = args.dims("Q_Extend", 3), args.dims("qo_indptr", 1)[0] - 1
    need(args.value("SLIDING_WINDOW_SIZE") in (-1, 0), "the trace does not say which cached keys are in its window")
    requests = requests_of(args.call, slots)
    cached = sum(requests.keys) - sum(requests.queries)
    fits = sum(requests.queries) <= rows and args.dims("kv_indptr", 1)[0] > slots
    need(fits and (not cached or cached <= args.dims("kv_indices", 1)[0]), _DO_NOT_FIT)
    args.statements += requests.statements()
    args.assumptions.append(EVEN_LENGTHS)
    args.fill("put_offsets", "qo_indptr", "query_lengths")
    args.fill("put_offsets", "kv_indptr", "[kv - query for query, kv in zip(query_lengths, kv_lengths)]")
    _fill_cache_slots(args)
    if args.has("mask_ptr"):
        need(sum(q * k for q, k in zip(*requests, strict=True)) <= args.dims("mask_ptr", 1)[0], _DO_NOT_FIT)
        args.fill("put", "mask_ptr", [], "rest=1")
        args.fill("put_offsets", "mask_indptr", "[query * kv for query, kv in zip(query_lengths, kv_lengths)]")
        args.assumptions.append("its mask hides nothing")
    grid = (slots, heads, ceil_div(max(requests.queries), args.size("BLOCK_M")))
    return _Launch("sglang.kernels.ops.attention.extend_attention", grid, 1)


def _fill_cache_slots(args: Arguments) -> None:
    """Give the tokens consecutive slots, as a new server does."""
    if args.has("kv_indices"):
        slots = args.dims("K_Buffer", 3)[0]
        args.fill("put", "kv_indices", f"torch.arange({args.dims('kv_indices', 1)[0]}) % {slots}")


KERNELS: dict[str, Callable[[Arguments], _Launch]] = {
    "fused_moe_kernel": _experts,
    "_fwd_grouped_kernel_stage1": _decode_attention,
    "_fwd_kernel_stage1": _decode_attention,
    "_fwd_kernel": _extend_attention,
}


def body(call: TracedCall, op: Op) -> Body:
    args = Arguments(call, dict(named_arguments(op).items()))
    launch = KERNELS[op.name](args)
    options = f"num_stages={launch.stages}"
    if threads := call.geometry.block[:1]:
        options += f", num_warps={threads[0]:d} // (64 if torch.version.hip else 32)"
    kernel = f'kernel = getattr(load({literal(launch.module)}), TRACED["op"])'
    return args.body([kernel], f"partial(kernel[{launch.grid}], **args, {options})")
