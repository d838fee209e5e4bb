"""Sparse attention, in which an indexer scores every key and each query attends to its top-k."""

import re

from msgspec.structs import replace

from perf_models import DType, Indexer, Mla
from tracelens_graph.base.estimate import LengthGuess
from tracelens_graph.classify import Category
from tracelens_graph.workloads.attention_steps import NO_LENGTHS_YET, ByStep, CallRequests
from tracelens_graph.workloads.operands import Operands, require
from tracelens_graph.workloads.reading import Reading

_COMPRESSED = "the keys are compressed by a ratio that no shape shows: pass the model's config.json with --model-config"
_V4 = re.compile(r"(deepseek_?|ds)v4(?!1)")
_V4_INDEXER_COMPRESSION = 4  # only the layers with this ratio have an indexer


def read_sparse_mla(operands: Operands) -> Reading:
    """FlashMLA's sparse kernels. A quantised cache is in bytes, with its scales and rotary part in each row."""
    q, pool, chosen = operands.tensor("q", 3, 4), operands.tensor("k", 3, 4), operands.tensor("chosen", 2, 3)
    latent, queries = operands.integer("latent") or 0, q.rows // q.dims[-2]
    require(chosen.is_index and chosen.rows == queries and 0 < latent <= q.width <= pool.width)
    # DeepSeek V4, whose values are whole keys, mixes compressed keys with a window's.
    require(not operands.optional("compressed") and (latent < q.width or q.rank == 4), _COMPRESSED)
    model = Mla(
        lengths=NO_LENGTHS_YET,
        heads=q.dims[-2],
        latent_dim=latent,
        rope_dim=q.width - latent,
        q=q.dtype,
        kv=DType.FP8 if pool.is_narrow else pool.dtype,
        out=q.dtype if q.is_float else DType.BF16,
        key_bytes=pool.width * pool.dtype.bits / 8,
    )
    return Reading(ByStep(model, replace(_requests(operands, queries), top_k=chosen.width)), Category.MLA)


def read_indexer(operands: Operands) -> Reading:
    """The scores of every query and key. A paged cache has each key's scale in its row."""
    q, k, scales = operands.tensor("q", 3, 4), operands.tensor("k"), operands.optional("scales")
    require(q.width <= k.width and not q.is_index)
    is_fp4 = q.dtype in (DType.INT8, DType.UINT8)  # two values a byte
    model = Indexer(
        lengths=NO_LENGTHS_YET,
        heads=q.dims[-2],
        head_dim=q.width * (1 + is_fp4),
        q=DType.FP4 if is_fp4 else q.dtype,
        key_bytes=(k.bytes + (scales.bytes if scales else 0)) / k.rows,
        top_k=operands.integer("top_k") or 0,
    )
    return _indexing(operands, model, q.rows // q.dims[-2])


def read_indexer_top_k(operands: Operands) -> Reading:
    """The choice of each query's keys. The scores' buffer is as wide as the longest context, so its size is unused."""
    scores, chosen = operands.tensor("scores", 2), operands.tensor("chosen", 2)
    require(scores.is_float and chosen.is_index)
    model = Indexer(lengths=NO_LENGTHS_YET, heads=0, head_dim=0, q=scores.dtype, key_bytes=0, top_k=chosen.width)
    return _indexing(operands, model, scores.rows)


def _indexing(operands: Operands, model: Indexer, queries: int) -> Reading:
    site, stated = operands.call.site, operands.integer("compression")
    is_v4 = any(_V4.search(op.name.lower()) for op in (site.op, *site.ancestors, *site.family))
    compression = stated or (_V4_INDEXER_COMPRESSION if is_v4 else 1)
    notes = () if stated or is_v4 else (LengthGuess("the indexer is taken to have a key for every token"),)
    return Reading(ByStep(model, replace(_requests(operands, queries), compression=compression), notes), Category.MLA)


def _requests(operands: Operands, queries: int) -> CallRequests:
    first, group = operands.optional("q") or operands.tensor("scores"), operands.roles.get("group")
    requests = operands.integer("requests") or (first.dims[0] if first.rank == 4 or group == "decode" else None)
    context_length = operands.hints.context_length
    return CallRequests(queries=queries, requests=requests, window=0, context_length=context_length, group=group)
