"""FlashInfer's attention: its cache layouts, and calls that attend to a part of each request's keys."""

from collections.abc import Callable

from msgspec.structs import replace

from perf_models import DType
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.servers.step_load import Lengths, StepLoad
from tracelens_graph.trace.attention_lengths import NO_LENGTHS, groups_of
from tracelens_graph.workloads import attention, sparse
from tracelens_graph.workloads.operands import Operands, Tensor, require
from tracelens_graph.workloads.reading import Reading, at_step

_Part = Callable[[Lengths], Lengths | None]  # from a group's lengths to those of a call; None if they are not known
_OTHER_KEYS = "the call attends to a chunk of the requests' keys, and the trace does not say which"


def read_paged(operands: Operands) -> Reading:
    """Return the work of attention over a cache that is one tensor with an axis for K and V, or a pair of tensors."""
    q, k, v = operands.tensor("q", 3), operands.tensor("k", 3, 4, 5), operands.optional("v")
    if v is None:
        require(k.rank > 3 and k.dims[1] in (1, 2))
        k = v = Tensor(k.type, (k.dims[0], *k.dims[2:]))
    k, v = (_pool(operands, tensor, is_packed=2 * k.width == q.width) for tensor in (k, v))
    return attention.read_paged(operands.bound({**operands.roles, "k": k, "v": v, "axes": "bshd"}))


def read_paged_decode(operands: Operands) -> Reading:
    roles = dict(operands.roles, causal=1)
    roles["requests"] = operands.tensor("q", 3).dims[0] // (operands.named("q_len_per_req") or 1)
    if operands.tensor("k").rank == 3 and operands.integer("window") == -1:
        roles["window"] = None  # SGLang, whose pool this is, applies a sliding window by listing fewer keys
    return read_paged(operands.bound(roles))


def read_paged_prefill(operands: Operands) -> Reading:
    """Return the work over the cache. A result to be merged, without a mask, is that of the earlier keys alone."""
    reading = read_paged(operands)
    if operands.integer("causal") == 0 and operands.named("return_lse"):
        return _of_part(reading, lambda _: _earlier_keys, NO_LENGTHS)
    return reading


def read_ragged(operands: Operands) -> Reading:
    """Return the work over keys that are operands. Their number shows whether they are the new ones, earlier or all."""
    q, k, v = (operands.tensor(role, 3) for role in "qkv")
    k, v = (_swapped(tensor, 0) if _is_heads_first(operands) else tensor for tensor in (k, v))
    keys, is_causal = k.dims[0], operands.integer("causal") != 0

    def part_of(load: StepLoad) -> _Part | None:
        if keys == q.dims[0] and is_causal:
            return _new_keys
        for part in (_all_keys, _earlier_keys, _new_keys):
            own = [found.sk or 0 for found in map(part, groups_of(load)) if found]
            if keys in (sum(own[:1]), sum(own)):  # the prefill requests', or everyone's
                return part
        return None

    new = {role: Tensor(tensor.dtype, (q.dims[0], *tensor.dims[1:])) for role, tensor in (("k", k), ("v", v))}
    return _of_part(attention.read_hidden_cache(operands.bound({**operands.roles, **new})), part_of, _OTHER_KEYS)


def read_mla(operands: Operands) -> Reading:
    """Return the work of MLA. In a sparse call, the table lists the keys that each query has picked."""
    if operands.named("sparse_mla_top_k"):
        return sparse.read_sparse_mla(operands.bound({**operands.roles, "chosen": operands.tensor("table")}))
    return attention.read_mla(operands)


def _pool(operands: Operands, tensor: Tensor, *, is_packed: bool) -> Tensor:
    """Return a pool as [pages, page, heads, head_dim] or [slots, heads, head_dim]. NVFP4 packs two values a byte."""
    if tensor.rank == 4 and _is_heads_first(operands):
        tensor = _swapped(tensor, 1)
    if is_packed and (tensor.is_fp4 or tensor.dtype == DType.UINT8):
        return Tensor(DType.NVFP4, (*tensor.dims[:-1], 2 * tensor.width))
    return tensor


def _is_heads_first(operands: Operands) -> bool:
    return "kv_layout=HND" in (operands.call.site.op.attribute("argument_names") or "")


def _swapped(tensor: Tensor, axis: int) -> Tensor:
    """Return the tensor with this axis and the next exchanged."""
    dims = tensor.dims
    return Tensor(tensor.type, (*dims[:axis], dims[axis + 1], dims[axis], *dims[axis + 2 :]))


def _of_part(reading: Reading, part_of: Callable[[StepLoad], _Part | None], missing: str) -> Reading:
    def estimate(load: StepLoad) -> Estimate:
        part = part_of(load)
        given = {name: group for name, group in (("prefill", load.prefill), ("decode", load.decode)) if group}
        own = {name: part(group) for name, group in given.items()} if part else {}
        if not own or None in own.values():
            return Estimate(missing=NO_LENGTHS if part else missing)
        return at_step(reading.estimate, replace(load, prefill=own.get("prefill"), decode=own.get("decode")))

    return Reading(estimate)


def _all_keys(group: Lengths) -> Lengths:
    return group


def _new_keys(group: Lengths) -> Lengths | None:
    return None if group.sq is None else replace(group, sk=group.sq, sqsk=group.sqsq)


def _earlier_keys(group: Lengths) -> Lengths | None:
    if group.sq is None or group.sk is None:
        return None
    pairs = None if group.sqsk is None or group.sqsq is None else group.sqsk - group.sqsq
    return replace(group, sk=group.sk - group.sq, sqsk=pairs)
