"""Valid lengths and page tables for the FlashAttention ops of vLLM and SGLang."""

from typing import NamedTuple

from tracelens_graph.render.handover.bench.arguments import OTHER_ARGUMENTS, Arguments
from tracelens_graph.render.handover.bench.lengths import EVEN_LENGTHS, requests_of
from tracelens_graph.render.handover.calls import need


class _Positions(NamedTuple):
    query_offsets: int
    key_offsets: int
    key_lengths: int
    longest_query: int
    page_table: int


_VERSION_2 = _Positions(4, 5, 6, 10, 8)
_VERSION_3 = _Positions(7, 8, 11, 12, 14)


def vllm_version_2(args: Arguments) -> None:
    _fill_lengths(args, _VERSION_2)


def vllm_version_3(args: Arguments) -> None:
    _fill_lengths(args, _VERSION_3)
    if args.has(29):  # the schedule, which vLLM makes once a step
        args.replace(29, "None")
        args.statements += [
            'args[29] = load("vllm.vllm_flash_attn").get_scheduler_metadata(',
            "    len(args[11]), args[12], args[13], args[0].shape[-2], args[1].shape[-2], args[0].shape[-1], args[11],",
            "    qkv_dtype=args[0].dtype, headdim_v=args[2].shape[-1], cu_seqlens_q=args[7], causal=args[24],",
            "    page_size=args[1].shape[1], window_size=args[25:27], has_softcap=args[27] > 0, num_splits=args[30],",
            ")",
        ]
        need(args.has(11) and args.has(14) and 30 in args.traced, OTHER_ARGUMENTS)


def sglang_version_3(args: Arguments) -> None:
    _fill_lengths(args, _VERSION_3)
    if args.has(30):
        args.replace(30, "None")
        args.assumptions.append("the op makes its own schedule, in one more kernel than the server's call had")


def _fill_lengths(args: Arguments, at: _Positions) -> None:
    rows, cache = args.dims(0, 3)[0], args.dims(1, 3, 4)
    slots = args.dims(at.query_offsets, 1)[0] - 1
    requests = requests_of(args.call, slots)
    fits = sum(requests.queries) <= rows and max(requests.queries) <= args.size(at.longest_query)
    args.statements += requests.statements()
    args.assumptions.append(EVEN_LENGTHS)
    args.fill("put_offsets", at.query_offsets, "query_lengths")
    if args.has(at.page_table):
        table = args.dims(at.page_table, 2)
        fits &= len(cache) == 4 and table[0] == slots and args.dims(at.key_lengths, 1) == (slots,)
        fits &= max(requests.keys) <= table[1] * cache[1]
        args.fill("put", at.key_lengths, "kv_lengths")
        args.fill("put_pages", at.page_table, "kv_lengths", cache[1], cache[0])
        args.accept(at.key_offsets)  # not read with a page table
    else:
        need(cache[0] == rows, "it attends to a part of the cached keys, and the trace does not say which")
        fits &= args.dims(at.key_offsets, 1) == (slots + 1,)
        args.fill("put_offsets", at.key_offsets, "query_lengths")
    need(fits, "the step's lengths do not fit its tensors")
