"""RoPE and KV-cache writes: tensors with a row per token, beside a table or pool that is far longer."""

from perf_models import DType, KvCacheWrite, Rope
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.workloads.operands import Operands, require


def read_rope(operands: Operands) -> Estimate:
    q, table, tokens = operands.tensor("q", 2, 3, 4), operands.tensor("table", 2), operands.tensor("index").width
    require(operands.tensor("index").is_index and table.is_float and q.is_float)
    k = operands.optional("k")
    require(all(tensor.dims in (q.dims, k and k.dims) or tensor.rank < 2 for tensor in operands.rest))
    head = q.width if q.rank > 2 else operands.integer("head") or table.width
    heads, remainder = divmod(q.numel + (k.numel if k else 0), tokens * head)
    require(not remainder and 0 < table.width <= head)
    return Estimate(Rope(tokens=tokens, heads=heads, rotary_dim=table.width, x=q.dtype, table=table.dtype))


def read_rope_in_qkv(operands: Operands) -> Estimate:
    """A norm and RoPE, in place, on the queries and keys of a joint QKV tensor. The values are not touched."""
    qkv = operands.tensor("qkv", 2)
    q, k, v, head = (operands.integer(role) or 0 for role in ("q_heads", "k_heads", "v_heads", "head"))
    require((q + k + v) * head == qkv.width)
    return Estimate(Rope(tokens=qkv.rows, heads=q + k, rotary_dim=head, x=qkv.dtype, table=qkv.dtype))


def read_cache_write(operands: Operands) -> Estimate:
    k, cache = operands.tensor("k"), operands.dtype("cache_dtype")
    if cache:
        return Estimate(KvCacheWrite(tokens=k.rows, width=k.width, x=k.dtype, cache=cache))
    pool, index = operands.tensor("pool"), operands.tensor("index", 1)
    new = [k, *filter(None, [operands.optional("v")])]
    require(index.is_index and all(tensor.rank > 1 and tensor.dims[0] >= index.numel for tensor in new))
    require(pool.rank > 1 and all(tensor.dims[0] == k.dims[0] for tensor in new))
    require(pool.dims[0] != k.dims[0] or pool.rank > k.rank)
    require(pool.numel > k.numel)
    width = sum(tensor.numel // k.dims[0] for tensor in new)
    cache = DType.FP8 if pool.dtype == DType.UINT8 else pool.dtype
    return Estimate(KvCacheWrite(tokens=index.numel, width=width, x=k.dtype, cache=cache))
