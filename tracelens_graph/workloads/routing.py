"""How many tokens go to how many experts, from the tensors around the weights."""

from collections.abc import Callable
from typing import TypedDict

from tracelens_graph.workloads.operands import Operands, Tensor, Unfit

_BLOCK_SIZES = (16, 32, 48, 64, 96, 128, 256)  # to which sorting pads each expert's rows
_EXPERTS_STEP = 8  # routed experts come in multiples of this


class Routing(TypedDict):
    tokens: int
    experts: int
    top_k: int
    shared_experts: int
    local_experts: int | None


def tokens_and_top_k(operands: Operands, x: Tensor, weights: list[Tensor]) -> tuple[int, int] | None:
    """From the best evidence that there is. x has a row per token, or per token and expert."""
    experts = weights[0].dims[0]
    others = [tensor for tensor in operands.tensors if tensor is not x and tensor not in weights]
    stated = operands.integer("top_k")

    def tables(tensors: list[Tensor], rank: int) -> list[tuple[int, int]]:
        pairs = [(t.dims[0], t.dims[1]) for t in tensors if t.rank == rank]
        return [(tokens, k) for tokens, k in pairs if x.rows in (tokens, tokens * k)]

    def scalars(values: list[int]) -> list[tuple[int, int]]:
        return [(x.rows, k) for k in values if k > 0]

    sorted_lengths = {tensor.numel for tensor in others if tensor.rank == 1}
    evidence: tuple[Callable[[], list[tuple[int, int]]], ...] = (
        lambda: tables([t for t in others if t.is_index], 2),
        lambda: [pair for pair in tables([x, *others], 3) if pair[1] == (stated or pair[1]) and pair[1] < experts],
        lambda: tables([t for t in others if t.is_float and x.is_float and t.width < min(experts, x.width)], 2),
        lambda: scalars([stated or 0]),
        lambda: scalars([k for k in operands.integers if _sorted_lengths(x.rows, k, experts) & sorted_lengths]),
        # Routing also makes bit masks, which are unsigned, and tables per expert, which are wider than `experts`.
        lambda: tables([t for t in operands.nested_tensors if _may_be_ids(t, x.rows, experts)], 2),
    )
    for source in evidence:
        found = set(source())
        if len(found) == 1:
            return found.pop()
    return None


def routing(operands: Operands, tokens: int, top_k: int, listed: int, x: Tensor) -> tuple[Routing, tuple[str, ...]]:
    """Parts the `listed` experts of the weights into routed and shared ones, and finds those of other ranks."""
    shared = int(listed > _EXPERTS_STEP and listed % _EXPERTS_STEP == 1 and top_k > 1)
    local = listed - shared
    experts = _all_experts(operands, tokens, top_k, local, x)
    if top_k - shared > experts:
        raise Unfit("tokens go to more experts than this rank's weights hold, and the total is not recorded")
    found = Routing(
        tokens=tokens,
        experts=experts,
        top_k=top_k - shared,
        shared_experts=shared,
        local_experts=local if local < experts else None,
    )
    return found, ("the last expert is taken to be a shared one",) if shared else ()


def _all_experts(operands: Operands, tokens: int, top_k: int, local: int, x: Tensor) -> int:
    """Under expert parallelism, a map or the router's logits have an entry for each expert of any rank."""
    vectors = [tensor for tensor in operands.tensors if tensor.rank == 1 and tensor.is_index]
    has_ids = any(tensor.is_index and tensor.dims == (tokens, top_k) for tensor in operands.tensors)
    sizes = [vectors[0].numel] if has_ids and len(vectors) == 1 and vectors[0].numel != tokens * top_k else []
    if not has_ids and not vectors and x.is_float:
        logits = [t for t in operands.tensors if t.is_float and t.rank == 2 and t.dims[0] == tokens != local]
        sizes = [t.width for t in logits if top_k != t.width < x.width]
    # A mask may end in entries for the shared expert and for padding.
    totals = [size - extra for size in sizes for extra in (0, 1, 2) if size > extra and (size - extra) % local == 0]
    return totals[0] if totals else local


def _sorted_lengths(tokens: int, top_k: int, experts: int) -> set[int]:
    padded = [tokens * top_k + experts * block for block in _BLOCK_SIZES if top_k <= experts]
    return {length - spare for length in padded for spare in (top_k, experts)}


def _may_be_ids(tensor: Tensor, tokens: int, experts: int) -> bool:
    is_table = tensor.is_index and tensor.rank == 2 and "unsigned" not in tensor.type
    return is_table and tensor.dims[0] == tokens and tensor.width < experts
