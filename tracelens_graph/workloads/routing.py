"""How many tokens go to how many experts, from the tensors around the weights."""

from collections.abc import Iterator
from typing import Any

from perf_models import DType
from tracelens_graph.workloads.operands import Operands, Tensor, dtype_named, require, tensors_of

_BLOCK_SIZES = (16, 32, 48, 64, 96, 128, 256)  # to which sorting pads each expert's rows
_EXPERTS_STEP = 8  # where no shape gives the total, routed experts are taken to come in multiples of this
# Limits of inference, above any model that vLLM or SGLang serves. docs/models.md states them.
_MOST_EXPERTS = 1024  # a wider row is activations, not a router's logits
_MOST_TOP_K = 32  # a wider table is not the tokens' expert ids


def tokens_and_top_k(operands: Operands, x: Tensor, experts: int) -> tuple[int, int] | None:
    """The tokens and the top-k, from the best evidence. x has a row per token, or per token and expert."""
    if x.is_stated:
        return x.dims[0], operands.roles["top_k"] + operands.roles.get("shared", 0)
    for pairs in _evidence(operands, x, experts):
        found = [(tokens, k) for tokens, k in pairs if 0 < k <= _MOST_TOP_K and x.rows in (tokens, tokens * k)]
        if found and found.count(found[0]) == len(found):
            return found[0]
    return None


def routing(operands: Operands, tokens: int, top_k: int, listed: int) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The routing fields of `Moe` and `GroupedGemm` for weights of `listed` experts, and what they assume."""
    stated = operands.integer("experts")
    experts, shared = (stated, operands.integer("shared") or 0) if stated else _split(operands, tokens, top_k, listed)
    require(top_k - shared <= experts, "tokens go to more experts than this rank holds, and the total is not recorded")
    local = listed - shared
    sizes = {"tokens": tokens, "experts": experts, "top_k": top_k - shared, "shared_experts": shared}
    notes = ["the last expert is taken to be a shared one"] if shared and not stated else []
    notes += ["redundant experts on other ranks are not counted"] if experts % local else []
    return {**sizes, "local_experts": local if local < experts else None}, tuple(notes)


def router_width(tensors: list[Tensor], tokens: int, top_k: int) -> int | None:
    """The number of the router's logits: the narrowest row per token. None beside quantised rows, which have scales."""
    rows = [tensor for tensor in tensors if tensor.rank == 2 and tensor.dims[0] == tokens and not tensor.is_index]
    widths = sorted({tensor.width for tensor in rows} - {top_k})
    is_plain = len(widths) > 1 and all(tensor.is_float for tensor in rows) and widths[0] <= _MOST_EXPERTS
    return widths[0] if is_plain else None


def expert_id_tables(operands: Operands) -> set[tuple[int, int]]:
    """The tokens and top-k of each table around the op that may hold the tokens' expert ids."""
    site = operands.call.site
    tables = [t for t in tensors_of((*site.ancestors[:3], *site.family)) if t.is_index and t.rank == 2]
    return {_pair(table) for table in tables if table.width <= _MOST_TOP_K and "unsigned" not in table.type}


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
    """Whether a tensor with as many rows as experts is the result. FP8 weights' scales are never as wide as they."""
    widths = [t.dims[1:] for t in operands.tensors if t.rank == 3 and dtype_named(t.type) == DType.FP8]
    return stack.is_float and stack.dims[1] > 1 and any(stack.width in pair for pair in widths)


def _pair(tensor: Tensor) -> tuple[int, int]:
    return tensor.dims[0], tensor.dims[1]


def _split(operands: Operands, tokens: int, top_k: int, listed: int) -> tuple[int, int]:
    """The routed experts of all ranks, and the shared ones among those listed.

    A server that fuses a shared expert adds one to the weights and one to the top-k. Models route to one expert or
    an even number, so a fused top-k is 2 or odd. An expert map or the router's logits decide wherever they can.
    """
    may_share = listed > 1 and listed % 2 and (top_k == 2 or (top_k > 1 and top_k % 2))
    lists = [operands.tensors, *(tensors_of([op]) for op in operands.call.site.ancestors[:3])]
    totals = [found for tensors in lists if (found := _total(tensors, tokens, top_k, listed))]
    for shared in (1, 0) if may_share else (0,):
        # A map may end in entries for the shared expert and for padding.
        sizes = [size - spare for size, is_map in totals for spare in range(shared + 2 if is_map else 1)]
        if fitting := [size for size in sizes if size > 0 and size % (listed - shared) == 0]:
            return max(fitting), shared
    if listed % 2 and (beyond := [size for size, _ in totals if size > listed > 1]):
        return max(beyond), 0  # load balancing adds redundant experts, which the router does not know
    shared = int(may_share and listed % _EXPERTS_STEP == 1)
    return listed - shared, shared


def _total(tensors: list[Tensor], tokens: int, top_k: int, listed: int) -> tuple[int, bool] | None:
    """The length of an op's expert map or router logits, which cover all ranks; and whether it is a map."""
    vectors = [tensor.numel for tensor in tensors if tensor.rank == 1 and tensor.is_index]
    stacks = sum(tensor.rank > 2 for tensor in tensors)
    has_ids = any(tensor.is_index and tensor.dims == (tokens, top_k) for tensor in tensors)
    if has_ids:
        size = vectors[0] if len(vectors) == 1 and vectors != [tokens * top_k] else None
    else:
        # One product's output is narrow like the logits, and a bias has as many rows if tokens equal experts.
        is_layer = not vectors and stacks != 1 and not (stacks and tokens == listed)
        size = router_width(tensors, tokens, top_k) if is_layer else None
    return (size, has_ids) if size and size <= _MOST_EXPERTS + 2 else None


def _sorted_lengths(tokens: int, top_k: int, experts: int) -> set[int]:
    return {tokens * top_k + experts * block - spare for block in _BLOCK_SIZES for spare in (top_k, experts)}
