"""Attention and MLA: over dense tensors, packed requests, a paged pool, or a cache that is no operand."""

from dataclasses import replace
from math import prod

from msgspec import structs

from perf_models import Attention, AttentionLengths, DType, KvCacheWrite, Mla
from tracelens_graph.base.estimate import Estimate, Guess, LengthGuess
from tracelens_graph.base.text import counted
from tracelens_graph.classify import Category
from tracelens_graph.trace.attention_lengths import NO_WINDOW
from tracelens_graph.workloads.attention_steps import NO_LENGTHS_YET, ByStep, CallRequests
from tracelens_graph.workloads.cues import says
from tracelens_graph.workloads.masks import Mask, stated_band, stated_causal
from tracelens_graph.workloads.operands import Operands, Tensor, Unfit, require, tensors_of
from tracelens_graph.workloads.reading import Reading, Slot

_PAGE_STEP = 16  # vLLM's pages hold a multiple of this many tokens, and SGLang's those or one
_HIDDEN_KEYS = LengthGuess("keys that the mask hides are counted")
_SPARSE = r"sparse|(^|_)(nsa|dsa)(_|$| )|mqa_logits|indexer"
_DECODE = r"decode|paged_attention|fwd_grouped_kernel|(^|_)(pa|xqa|mmha)_"


def read_any_layout(operands: Operands) -> Reading | Estimate:
    """Attention of an op that takes dense, packed or paged operands."""
    require("descale" not in operands.roles or operands.optional("descale"))  # it tells an op's overloads apart
    q = operands.tensor("q")
    if operands.optional("table"):
        return read_paged(operands)
    if not operands.optional("indptr"):
        return read_dense(operands)
    if q.rank == 4 and q.dims[0] == 1 and operands.roles["axes"] == "bshd":  # all requests as one row of a batch
        given = {role: tensor for role in ("q", "k", "v", "out") if (tensor := operands.optional(role))}
        operands = operands.bound({**operands.roles, **{role: Tensor(t.type, t.dims[1:]) for role, t in given.items()}})
    return read_packed(operands)


def read_dense(operands: Operands) -> Estimate:
    """Attention over Q, K and V in the order that `axes` gives. A fifth axis, before the heads, groups them."""
    q = operands.tensor("q", 4, 5)
    k, v = (operands.tensor(role, q.rank) for role in "kv")
    _check_not_sparse(operands)
    axes = operands.roles["axes"].replace("h", "h" * (q.rank - 3))
    batch, sequence, heads = axes.index("b"), axes.index("s"), [at for at, axis in enumerate(axes) if axis == "h"]
    require(q.dims[batch] == k.dims[batch] and k.dims[:-1] == v.dims[:-1] and q.width == k.width)
    require(all(q.dims[at] % k.dims[at] == 0 for at in heads) and not operands.optional("table"))
    lengths = Mask.of(operands).lengths(q.dims[batch], q.dims[sequence], k.dims[sequence])
    kv_heads = prod(k.dims[at] for at in heads if not k.is_broadcast(at))
    is_open = stated_causal(operands) is None and q.dims[sequence] > 1
    assumptions = [LengthGuess("no causal mask assumed")] * is_open
    if operands.optional("mask") or operands.optional("used"):
        assumptions.append(_HIDDEN_KEYS)
    model = _attention(operands, lengths, prod(q.dims[at] for at in heads), kv_heads, v.width)
    return Estimate(model, tuple(assumptions))


def read_packed(operands: Operands) -> Reading:
    """Attention over the Q, K and V of all requests, packed end to end."""
    q, k, v = (operands.tensor(role, 3) for role in "qkv")
    require(k.dims[:2] == v.dims[:2] and q.width == k.width and not operands.optional("table"))
    require(operands.tensor("indptr", 1).is_index)
    batch, assumptions = _batch(operands, q)
    assumptions += (_HIDDEN_KEYS,) * bool(operands.optional("mask") or operands.optional("used"))
    model = _attention(operands, NO_LENGTHS_YET, q.dims[1], k.dims[1], v.width)
    batch = structs.replace(batch, keys=k.dims[0], holds_keys=True)
    mask, states_window = Mask.of(operands, causal_if_unknown=True), _stated_window(operands) is not None
    if batch.requests and (states_window or not batch.window):
        # A capture's longest lengths are those of its dummy batch.
        stated = operands.integer("longest_q"), operands.integer("longest_k")
        longest = stated if operands.hints.eager else (None, None)
        lengths, of_lengths = mask.ragged_lengths(batch.requests, (q.dims[0], k.dims[0]), longest)
        if not mask.is_a_decoders:
            return Reading(Estimate(replace(model, lengths=lengths), assumptions + of_lengths))
        batch = structs.replace(batch, by_shapes=(lengths, (NO_WINDOW,) * (batch.window is None) + of_lengths))
    return Reading(ByStep(model, batch, assumptions))


def read_paged(operands: Operands) -> Reading:
    """Attention over paged K and V pools, whose size says nothing of the lengths."""
    q, k = operands.tensor("q", 3, 4), operands.tensor("k", 3, 4, 5)
    v = operands.tensor("v", 3, 4, 5)
    is_split = k.rank == 5 and v.rank == 4  # K is [pages, heads, D / x, page, x] and V is [pages, heads, D, page]
    require(k.type == v.type and k.dims[0] == v.dims[0] and q.dims != k.dims and not k.is_index)
    require(k.numel == v.numel if is_split else k.dims[:-1] == v.dims[:-1] and v.width <= q.width == k.width)
    require(q.rows // q.dims[-2] <= k.rows)
    kv_heads, of_pool = (k.dims[1], ()) if is_split or k.rank == 3 else _pool_heads(operands, q, k)
    batch, assumptions = _batch(operands, q)
    model = _attention(operands, NO_LENGTHS_YET, q.dims[-2], kv_heads, q.width if is_split else v.width)
    return Reading(ByStep(model, batch, assumptions + of_pool))


def read_hidden_cache(operands: Operands) -> Reading:
    """Attention over a cache that is no operand. K and V are the step's new tokens."""
    q, k, v = (operands.tensor(role, 3) for role in "qkv")
    require(q.dims[0] == k.dims[0] and k.dims[:2] == v.dims[:2] and q.width == k.width)
    batch, assumptions = _batch(operands, q)
    cache, of_cache = _hidden_dtype(operands, k, k.width)
    model = replace(_attention(operands, NO_LENGTHS_YET, q.dims[1], k.dims[1], v.width), kv=cache)
    write = KvCacheWrite(tokens=k.dims[0], width=k.dims[1] * (k.width + v.width), x=k.dtype, cache=cache)
    sides = {(Category.KV_CACHE, Slot.BEFORE): Estimate(write, of_cache)}
    return Reading(ByStep(model, batch, assumptions + of_cache), sides=sides)


def read_mla(operands: Operands) -> Reading:
    """MLA over a pool with one row per token, or over two pools for its latent and its rotary part."""
    q, pool = operands.tensor("q", 3, 4), operands.tensor("k", 2, 3, 4)
    q_pe, k_pe, out = operands.optional("q_pe"), operands.optional("k_pe"), operands.optional("out")
    batch, assumptions = _batch(operands, q)
    row = q.width + (q_pe.width if q_pe else 0)
    latent = q.width if q_pe else operands.integer("latent") or (out.width if out else 0)
    require(row == pool.width + (k_pe.width if k_pe else 0) and row / 2 < latent <= row and batch.queries <= pool.rows)
    require((pool.rank < 4 or 1 in pool.dims[1:3]) and all(t.dims[:2] == q.dims[:2] for t in (q_pe, out) if t))
    model = _mla(q, latent, row - latent, _values(pool), out)
    model = replace(model, key_bytes=operands.roles.get("key_bytes"))
    # Sparse attention gives each query a table of one-token pages: the keys that it picked.
    table = operands.optional("table")
    picks = table.width if table and table.rows == batch.queries and pool.dims[1:-1] == (1, 1) else None
    top_k, compression = operands.integer("top_k") or picks, operands.integer("compression") or 1
    batch = structs.replace(batch, window=operands.integer("local_keys") or 0, top_k=top_k, compression=compression)
    return Reading(ByStep(model, batch, assumptions), Category.MLA)


def read_mla_hidden_cache(operands: Operands) -> Reading:
    """MLA decode over a cache that is no operand, from Q before absorption and the new tokens' latents."""
    q, latent, k_pe = operands.tensor("q", 3), operands.tensor("k", 2), operands.tensor("k_pe", 3)
    require(q.dims[0] == latent.dims[0] == k_pe.dims[0] and is_latent_of(latent, k_pe))
    batch, assumptions = _batch(operands, q)
    cache, of_cache = _hidden_dtype(operands, latent, latent.width + k_pe.width)
    prefills = any(kernel.category == Category.SDPA_FWD and not kernel.helper for kernel in operands.call.kernels)
    batch = structs.replace(batch, window=0, group="decode", shares_mixed_steps=prefills)
    return Reading(ByStep(_mla(q, latent.width, k_pe.width, cache, None), batch, assumptions + of_cache), Category.MLA)


def read_extend(operands: Operands) -> Reading:
    """SGLang's Triton prefill, which takes the new keys and the pool: MLA absorbed, MLA expanded, or plain."""
    q, pool = operands.tensor("q", 3), operands.tensor("k", 3, 4)
    if q.width != pool.width:
        return read_hidden_cache(
            operands.bound({**operands.roles, "k": operands.roles["new_k"], "v": operands.roles["new_v"]})
        )
    is_latent = pool.dims[-2] == 1 and operands.tensor("out").width < q.width
    return read_mla(operands) if is_latent else read_paged(operands)


def is_latent_of(latent: Tensor, k_pe: Tensor) -> bool:
    """Whether a row is MLA's latent, 4 to 8 times as wide as its rotary part. The output, with all heads, is wider."""
    return 4 * k_pe.width <= latent.width <= 8 * k_pe.width


def _attention(operands: Operands, lengths: AttentionLengths, heads: int, kv_heads: int, v_width: int) -> Attention:
    q, k = operands.tensor("q"), operands.tensor("k")
    require(kv_heads > 0 and heads % kv_heads == 0 and not q.is_index)
    return Attention(
        lengths=lengths,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=q.width,
        v_head_dim=None if v_width == q.width else v_width,
        q=_values(q),
        kv=_values(k),
        out=_out_dtype(q, operands.optional("out")),
        backward=bool(operands.roles.get("backward")),
    )


def _mla(q: Tensor, latent: int, rope: int, cache: DType, out: Tensor | None) -> Mla:
    heads, result = q.dims[-2], _out_dtype(q, out)
    return Mla(
        lengths=NO_LENGTHS_YET, heads=heads, latent_dim=latent, rope_dim=rope, q=_values(q), kv=cache, out=result
    )


def _values(tensor: Tensor) -> DType:
    return DType.FP8 if tensor.dtype == DType.UINT8 else tensor.dtype  # servers keep an fp8 cache in bytes


def _out_dtype(q: Tensor, out: Tensor | None) -> DType:
    require(out is None or (out.dims[:1] == q.dims[:1] and not out.is_index))
    return _values(out) if out else q.dtype if q.is_float else DType.BF16


def _hidden_dtype(operands: Operands, new: Tensor, width: int) -> tuple[DType, tuple[str, ...]]:
    if new.is_stated:
        return new.dtype, ()
    pools = [  # vLLM keeps a head's K and V in one row
        t
        for t in tensors_of(operands.call.site.nested)
        if t.width in (width, 2 * width) and t.rank > new.rank and t.numel > new.numel
    ]
    if pools:
        return _values(max(pools, key=lambda pool: pool.numel)), ()
    return _values(new), (Guess("the KV cache is taken to have the new keys' dtype"),)


def _pool_heads(operands: Operands, q: Tensor, pool: Tensor) -> tuple[int, tuple[str, ...]]:
    """Which of the pool's two middle axes is the KV heads: by the schema, the step's new keys, or the page sizes."""
    first, second = pool.dims[-3:-1]
    if operands.roles.get("axes") == "bshd":
        return second, ()
    pages = {count: page for page, count in ((first, second), (second, first)) if q.dims[-2] % count == 0}
    around = tensors_of(operands.call.site.ancestors[:2])
    shown = [t.dims[1] for t in around if t.rank == 3 and t.width == pool.width]
    if len(shown) > 1 and min(shown) in pages:
        return min(shown), ()
    found = [count for count, page in pages.items() if page == 1 or page % _PAGE_STEP == 0]
    require(len(found) == 1, "the KV pool's shape does not tell its heads from its page size")
    return found[0], (Guess(f"the KV pool's pages are taken to hold {counted(pages[found[0]], 'token')}"),) * (
        len(pages) > 1
    )


def _stated_window(operands: Operands) -> int | None:
    """The window in keys, 0 for none. Kernels take the keys to the left of the query, and -1 for all."""
    left, _ = stated_band(operands)
    is_unset = "right" in operands.roles and stated_causal(operands) is not None  # torch passes None for no window
    return (0 if is_unset else None) if left is None else max(left + 1, 0)


def _check_not_sparse(operands: Operands) -> None:
    if operands.tensor("q").is_stated:
        return
    if says(operands.call, _SPARSE) or any(tensor.is_index and tensor.rank == 3 for tensor in operands.tensors):
        raise Unfit("the shapes do not show how many keys this sparse attention picks: pass --model-config")


def _batch(operands: Operands, q: Tensor) -> tuple[CallRequests, tuple[str, ...]]:
    _check_not_sparse(operands)
    hints, queries = operands.hints, q.rows // q.dims[-2]
    causal, window = stated_causal(operands), _stated_window(operands)
    indptr, table, indices = (operands.optional(role) for role in ("indptr", "table", "indices"))
    requests = indptr.numel - 1 if indptr else table.dims[0] if table and table.rank else None
    requests = operands.integer("requests") or requests
    if requests is None and (q.rank == 4 or (indices and causal is False) or says(operands.call, _DECODE)):
        requests = q.dims[0]
    requests = min(requests, queries) if requests else None  # a graph's buffers serve its largest batch
    batch = CallRequests(
        queries=queries,
        requests=requests,
        # A graph's indices are a buffer for the longest context.
        keys=indices.numel if indices and hints.eager and operands.tensor("k").dims[1] == 1 else None,
        causal=causal is not False or stated_band(operands)[1] == 0,
        window=hints.sliding_window if window is None else window,
        context_length=hints.context_length,
        group=operands.roles.get("group"),
        shares_mixed_steps=any(_attends(op.name) and op.has_tensors for op in operands.call.site.nested),
    )
    return batch, ("causal mask assumed",) if causal is None and requests not in (queries, None) else ()


def _attends(name: str) -> bool:
    return "reshape_and_cache" not in name and any(word in name for word in ("attn", "attention", "mha", "_fa", "mla"))
