"""How many tokens go to how many experts, from the tensors around the weights."""

from collections.abc import Iterator
from typing import TypedDict

from perf_models import DType
from tracelens_graph.workloads.operands import Operands, Tensor, dtype_named, require, tensors_of

_BLOCK_SIZES = (16, 32, 48, 64, 96, 128, 256)  # to which sorting pads each expert's rows
_EXPERTS_STEP = 8  # routed experts come in multiples of this
_MOST_EXPERTS = 1024
_MOST_TOP_K = 32


class Routing(TypedDict):
    tokens: int
    experts: int
    top_k: int
    shared_experts: int
    local_experts: int | None


def tokens_and_top_k(operands: Operands, x: Tensor, experts: int) -> tuple[int, int] | None:
    """From the best evidence that there is. x has a row per token, or per token and expert."""
    if x.is_stated:
        return x.dims[0], operands.roles["top_k"] + operands.roles.get("shared", 0)
    for pairs in _evidence(operands, x, experts):
        found = {(tokens, k) for tokens, k in pairs if 0 < k <= _MOST_TOP_K and x.rows in (tokens, tokens * k)}
        if len(found) == 1:
            return found.pop()
    return None


def routing(operands: Operands, tokens: int, top_k: int, listed: int) -> tuple[Routing, tuple[str, ...]]:
    """Parts the `listed` experts of the weights into routed and shared ones, and finds those of other ranks."""
    stated = operands.integer("experts")
    shared = (
        operands.roles.get("shared", 0)
        if stated
        else int(listed > _EXPERTS_STEP and listed % _EXPERTS_STEP == 1 and top_k > 1)
    )
    local = listed - shared
    lists = [operands.tensors, *(tensors_of([op]) for op in operands.call.site.ancestors[:3])]
    experts = stated or max(_all_experts(tensors, tokens, top_k, local) for tensors in lists)
    require(top_k - shared <= experts, "tokens go to more experts than this rank holds, and the total is not recorded")
    found = Routing(
        tokens=tokens,
        experts=experts,
        top_k=top_k - shared,
        shared_experts=shared,
        local_experts=local if local < experts else None,
    )
    return found, ("the last expert is taken to be a shared one",) if shared and not stated else ()


def router_width(tensors: list[Tensor], tokens: int, top_k: int) -> int | None:
    """The logits have a row per token like the activations, but a shorter one. So do the scales of quantised ones."""
    rows = [tensor for tensor in tensors if tensor.rank == 2 and tensor.dims[0] == tokens and not tensor.is_index]
    widths = sorted({tensor.width for tensor in rows} - {top_k})
    is_plain = len(widths) > 1 and all(tensor.is_float for tensor in rows) and widths[0] <= _MOST_EXPERTS
    return widths[0] if is_plain else None


def _evidence(operands: Operands, x: Tensor, experts: int) -> Iterator[list[tuple[int, int]]]:
    """Pairs of tokens and top-k: from the ids, the intermediates, the routing weights, a scalar, other ops."""
    others, stated = operands.rest, operands.integer("top_k")
    shares = [_pair(t) for t in others if t.rank == 2 and t.is_float and t.width < experts]
    ids = [_pair(t) for t in others if t.rank == 2 and t.is_index]
    # A table with a row per expert lists its tokens, unless routing weights of that shape show it to be the ids.
    yield [pair for pair in ids if pair[0] != experts or pair in shares or not shares]
    stacks = [t for t in (x, *others) if t.rank == 3 and (t.dims[0] != experts or _is_result(operands, t))]
    yield [_pair(stack) for stack in stacks if stated in (None, stack.dims[1])]
    yield shares if x.is_float else []
    yield [_pair(x)] if x.rank == 3 and x.dims[1] < experts else [(x.rows, stated or 0)]
    lengths = {tensor.numel for tensor in others if tensor.rank == 1}
    yield [(x.rows, k) for k in operands.integers if _sorted_lengths(x.rows, k, experts) & lengths]
    site = operands.call.site
    for ops in (site.nested, (*site.ancestors[:3], *site.family)):
        # Routing also makes bit masks, which are unsigned.
        tables = [t for t in tensors_of(ops) if t.is_index and t.rank == 2 and "unsigned" not in t.type]
        yield [_pair(table) for table in tables if table.dims[0] == x.rows and table.width < experts]


def _is_result(operands: Operands, stack: Tensor) -> bool:
    """With as many tokens as experts, [tokens, top-k, N] could be scales, but those of FP8 weights are never so."""
    widths = [t.dims[1:] for t in operands.tensors if t.rank == 3 and dtype_named(t.type) == DType.FP8]
    return stack.is_float and stack.dims[1] > 1 and any(stack.width in pair for pair in widths)


def _pair(tensor: Tensor) -> tuple[int, int]:
    return tensor.dims[0], tensor.dims[1]


def _all_experts(tensors: list[Tensor], tokens: int, top_k: int, local: int) -> int:
    """Under expert parallelism, an op's map or its router's logits have an entry for each expert of any rank."""
    vectors = [tensor.numel for tensor in tensors if tensor.rank == 1 and tensor.is_index]
    if any(tensor.is_index and tensor.dims == (tokens, top_k) for tensor in tensors):
        # A map may end in entries for the shared expert and for padding.
        sizes = [vectors[0] - extra for extra in (0, 1, 2)] if len(vectors) == 1 and vectors != [tokens * top_k] else []
    else:
        # An op for one product has a narrow output, and one with a row per expert may be a bias.
        is_layer = not vectors and sum(tensor.rank > 2 for tensor in tensors) != 1 and tokens != local
        sizes = [router_width(tensors, tokens, top_k) or 0] if is_layer else []
    return next((size for size in sizes if 0 < size <= _MOST_EXPERTS and size % local == 0), local)


def _sorted_lengths(tokens: int, top_k: int, experts: int) -> set[int]:
    return {tokens * top_k + experts * block - spare for block in _BLOCK_SIZES for spare in (top_k, experts)}
