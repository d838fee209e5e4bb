"""Which of an unknown op's tensors are the queries, the keys and the values."""

from collections import Counter
from collections.abc import Callable

from perf_models import DType
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.base.grouping import grouped
from tracelens_graph.base.stacking import type_of
from tracelens_graph.classify import Category
from tracelens_graph.workloads import attention
from tracelens_graph.workloads.cues import kernels_say, says
from tracelens_graph.workloads.operands import Operands, Roles, Tensor, Unfit, require, tensors_of
from tracelens_graph.workloads.reading import Reading

# Limits of inference, which docs/models.md states.
_MOST_HEADS = 128  # a longer axis is the sequence
_LEAST_HEAD_DIM = 8  # a narrower tensor holds scales or statistics
_LEAST_LATENT = 256  # wider than any ordinary head that has a narrower value


def read_by_structure(operands: Operands) -> Reading | Estimate:
    queries, keys = _queries_and_keys(operands)
    if len(keys) == 1 and keys[0].dims[:2] == (queries[0].dims[0], 1):
        latents = [t for t in operands.tensors if t.rank == 2 and t.is_float and attention.is_latent_of(t, keys[0])]
        if len({latent.dims for latent in latents}) == 1:
            return attention.read_mla_hidden_cache(operands.bound({"q": queries[0], "k": latents[0], "k_pe": keys[0]}))
    q = min(queries, key=lambda tensor: (-tensor.width, tensor.dtype.bits))
    k = min(keys, key=lambda tensor: (tensor is q, -tensor.width, tensor.dtype.bits))
    v = min(keys, key=lambda tensor: tensor.width)
    if k.rank == 5 and k.width != q.width:
        v = next((tensor for tensor in operands.tensors if tensor.rank == 4 and tensor.numel == k.numel), v)
    out = max((tensor for tensor in queries if tensor.is_float), key=lambda tensor: tensor.dtype.bits, default=None)
    roles = {"q": q, "k": k, "v": v, "out": out, **_requests(operands, q), **_mask(operands)}
    roles["backward"] = any(kernel.category == Category.SDPA_BWD for kernel in operands.call.kernels)
    if q.width >= _LEAST_LATENT and keys is not queries and _is_latent(keys):
        return attention.read_mla(operands.bound({**roles, **_latent(operands, queries, q, v)}))
    if q.rank == k.rank > 3 and q.dims[0] == k.dims[0]:
        return attention.read_dense(operands.bound({**roles, **_dense(operands, q, k)}))
    reader: Callable[[Operands], Reading] = attention.read_paged
    if q.rank == k.rank == 3 and q.dims[0] == k.dims[0]:
        flags = [value for value in operands.inputs if type(value) is bool]
        if "indptr" in roles and roles["causal"] is None and flags and not any(flags):
            roles["causal"] = False  # whichever flag that is
        reader = attention.read_packed if "indptr" in roles else attention.read_hidden_cache
    return reader(operands.bound(roles))


def merges_latents(operands: Operands) -> bool:
    """Whether a merge stage that is an op of its own belongs to MLA, whose queries are wider than its results."""
    results = [tensor for tensor in operands.tensors if tensor.rank >= 3 and tensor.is_float]
    width = min((tensor.width for tensor in results if tensor.width > _LEAST_LATENT), default=0)
    around = [tensor.width for tensor in tensors_of(operands.call.site.ancestors[:1]) if tensor.rank >= 3]
    return bool(width) and (width not in around or max(around) >= width + _LEAST_HEAD_DIM)


def _queries_and_keys(operands: Operands) -> tuple[list[Tensor], list[Tensor]]:
    """Q with the output, and K with V: the two groups of tensors that agree in all axes but the last."""
    tensors = [t for t in operands.tensors if t.rank >= 3 and not t.is_index and t.width >= _LEAST_HEAD_DIM]
    if any(tensor.dtype != DType.FP32 for tensor in tensors):
        tensors = [tensor for tensor in tensors if tensor.dtype != DType.FP32]  # scales and partial results
    groups = list(grouped(tensors, lambda tensor: tensor.dims[:-1]).values())
    require(groups and len(tensors) >= 2, "the op's shapes show no queries and keys")
    if len(groups) == 1:
        require(len(tensors) >= 3)
        return groups[0], groups[0]
    is_turned = len(groups) == 2 and _is_sequence_first(operands, groups[0][0], groups[1][0])
    keys = min(groups, key=lambda group: group[0].dims[2]) if is_turned else _keys(groups)
    # Beside the queries there may be the new keys, with fewer heads, and partial outputs, with an axis more.
    others = [group for group in groups if group is not keys]
    return max(others, key=lambda group: (-group[0].rank, group[0].dims[-2])), keys


def _is_sequence_first(operands: Operands, q: Tensor, k: Tensor) -> bool:
    """Whether the requests' offsets count the second axis, as in Transformer Engine's `sbhd` layout."""
    batches = {tensor.numel - 1 for tensor in operands.tensors if tensor.rank == 1 and tensor.dtype == DType.INT32}
    return q.rank == k.rank == 4 and q.dims[:2] == k.dims[:2] and q.dims[0] != q.dims[1] and batches == {q.dims[1]}


def _keys(groups: list[list[Tensor]]) -> list[Tensor]:
    """The group of K and V: a pool if there is one, else the longer group, or that with fewer heads."""
    if len({(group[0].rank, group[0].dims[0]) for group in groups}) > 1:
        return max(groups, key=lambda group: group[0].dims[0] if group[0].rank == 3 else group[0].rows)
    require(len(groups) == 2)
    if groups[0][0].rank == 3:
        return min(groups, key=lambda group: group[0].dims[1])
    longest = [max(group[0].dims[1:-1]) for group in groups]
    if longest[0] != longest[1]:
        require(max(longest) > _MOST_HEADS, "the shapes do not tell the heads from the sequence")
        # A long Q over short keys (cross attention) looks the same, unless a lone Q shows which is which.
        pairs = [group for group in groups if len(group) == 2]
        return pairs[0] if len(pairs) == 1 else groups[longest.index(max(longest))]
    return min(groups, key=lambda group: group[0].rows)


def _is_latent(keys: list[Tensor]) -> bool:
    """Whether the pool is MLA's: one row per token, which all heads read as both key and value."""
    pool = keys[0]
    has_one_head = pool.rank == 3 or 1 in pool.dims[1:-1]
    return has_one_head and (len(keys) == 1 or len({tensor.width for tensor in keys}) == 2)


def _latent(operands: Operands, queries: list[Tensor], q: Tensor, v: Tensor) -> Roles:
    rotary = [tensor for tensor in queries if tensor.width * 2 <= q.width]
    if rotary:
        return {"q_pe": rotary[0], "k_pe": v if v.width == rotary[0].width else None, "out": None}
    sizes = [tensor.width for tensor in operands.tensors if tensor.rank >= 3] + operands.integers
    latents = {size for size in sizes if q.width / 2 < size < q.width and size % _LEAST_HEAD_DIM == 0}
    require(len(latents) == 1, "the op's shapes do not show the width of the values")
    return {"latent": latents.pop(), "out": next((t for t in queries if t.width < q.width), None)}


def _requests(operands: Operands, q: Tensor) -> Roles:
    """The operand that counts the requests: a block table with a row for each, or offsets with one entry more."""
    indices = [tensor for tensor in operands.tensors if tensor.is_index]
    tables = [tensor for tensor in indices if tensor.rank == 2 and tensor.dims[0] <= q.dims[0]]
    if len(tables) == 1:
        return {"table": tables[0]}
    offsets = [t for t in indices if t.rank == 1 and t.dtype == DType.INT32 and 1 < t.numel <= q.dims[0] + 1]
    counts = Counter(tensor.numel for tensor in offsets)
    likely = [t for t in offsets if t.numel == q.dims[0] + 1] or [t for t in offsets if counts[t.numel] > 1]
    return {"indptr": likely[0]} if len({tensor.numel for tensor in likely}) == 1 else {}


def _mask(operands: Operands) -> Roles:
    """The mask's roles, from the arguments' names. `window` counts the keys to the left of the query."""
    keys, left = operands.named("sliding_window"), operands.named("sliding_window_size", "window_left")
    window = (keys - 1 if keys > 0 else -1) if type_of(keys) is int else left
    causal = operands.named("causal", "is_causal")
    # Transformer Engine's mask type is a string, which no trace records, but its window ends at the query's own key.
    bands = [value for value in operands.inputs if isinstance(value, list) and len(value) == 2 and value[1] == 0]
    if causal is None and window is None and len(bands) == 1 and bands[0][0]:
        return {"window": bands[0], "causal": True}
    return {"window": window, "causal": causal}


def _dense(operands: Operands, q: Tensor, k: Tensor) -> Roles:
    sequence_of = {"bhsd": q.rank - 2, "bshd": 1, "sbhd": 0}

    def fits(sequence: int) -> bool:
        heads = [at for at in range(1, q.rank - 1) if at != sequence]
        is_grouped = all(q.dims[at] <= _MOST_HEADS and q.dims[at] % k.dims[at] == 0 for at in heads)
        return is_grouped and (q.dims[sequence] <= k.dims[sequence] or q.dims[sequence] > _MOST_HEADS)

    orders = [axes for axes in ("bhsd", "bshd") if fits(sequence_of[axes])]
    if _is_sequence_first(operands, q, k):
        orders = ["sbhd"]
    if len(orders) != 1 and not (orders and len(set(q.dims[1:-1])) == len(set(k.dims[1:-1])) == 1):
        raise Unfit("the shapes do not tell the heads from the sequence")
    if _mask(operands)["causal"] is not None:
        return {"axes": orders[0]}
    if says(operands.call, "(?<!non)(?<!no)(?<!non_)(?<!no_)causal"):
        return {"axes": orders[0], "causal": True}
    is_decode = q.dims[sequence_of[orders[0]]] == 1
    may_be_causal = any(value is True for value in operands.inputs) or kernels_say(operands.call, "causal")
    require(is_decode or not may_be_causal, "the op's arguments do not show whether the mask is causal")
    return {"axes": orders[0]}
