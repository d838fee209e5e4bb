"""RoPE and KV-cache writes: tensors with a row per token, beside a table or pool that is far longer."""

from collections.abc import Iterator

from perf_models import DType, KvCacheWrite, Rope
from tracelens_graph.base.estimate import Estimate
from tracelens_graph.workloads.operands import Operands, Roles, Tensor, require


def read_rope(operands: Operands) -> Estimate:
    q, table, tokens = operands.tensor("q", 2, 3, 4), operands.tensor("table", 2), operands.tensor("index").width
    require(operands.tensor("index").is_index and table.is_float and q.is_float)
    k = operands.optional("k")
    require(all(tensor.dims in (q.dims, k and k.dims) or tensor.rank < 2 for tensor in operands.rest))
    head = q.width if q.rank > 2 else operands.integer("head") or table.width
    heads, remainder = divmod(q.numel + (k.numel if k else 0), tokens * head)
    require(not remainder and 0 < table.width <= head)
    return Estimate(Rope(tokens=tokens, heads=heads, rotary_dim=table.width, x=q.dtype, table=table.dtype))


def find_rope(operands: Operands) -> Iterator[Roles]:
    index, rows, tables = _by_tokens(operands)
    require(len(tables) == 1)
    # Outputs repeat the shapes of Q and K.
    q, *others = rows
    shapes = {tensor.dims: tensor for tensor in others if tensor.dims != q.dims}
    k = next(iter(shapes.values()), others[0] if others else None)
    heads = [size for size in operands.integers if size >= tables[0].width and q.width % size == 0]
    yield {"index": index, "q": q, "k": k, "table": tables[0], "head": heads[0] if len(heads) == 1 else None}


def read_cache_write(operands: Operands) -> Estimate:
    k, cache = operands.tensor("k"), operands.dtype("cache_dtype")
    if cache:
        return Estimate(KvCacheWrite(tokens=k.rows, width=k.width, x=k.dtype, cache=cache))
    pool, index = operands.tensor("pool"), operands.tensor("index", 1)
    new = [k, *filter(None, [operands.optional("v")])]
    require(index.is_index and all(tensor.rank > 1 and tensor.dims[0] >= index.numel for tensor in new))
    require(pool.rank > 1 and all(tensor.dims[0] == k.dims[0] != pool.dims[0] for tensor in new))
    require(pool.numel > k.numel)
    width = sum(tensor.numel // k.dims[0] for tensor in new)
    cache = DType.FP8 if pool.dtype == DType.UINT8 else pool.dtype
    return Estimate(KvCacheWrite(tokens=index.numel, width=width, x=k.dtype, cache=cache))


def find_cache_write(operands: Operands) -> Iterator[Roles]:
    index, rows, pools = _by_tokens(operands)
    require(len(rows) <= 2 and pools)
    yield {"index": index, "pool": pools[0], **dict(zip("kv", rows, strict=False))}


def _by_tokens(operands: Operands) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """The positions or slots, the tensors with a row for each, and the other ones; the largest first."""
    indices = [tensor for tensor in operands.tensors if tensor.is_index and tensor.rank]
    require(len({tensor.width for tensor in indices}) == 1)
    data = sorted((t for t in operands.tensors if t.rank > 1 and not t.is_index), key=lambda tensor: -tensor.numel)
    rows = [tensor for tensor in data if tensor.dims[0] == indices[0].width]
    require(rows)
    return indices[0], rows, [tensor for tensor in data if tensor not in rows]
