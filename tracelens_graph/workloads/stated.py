"""The work of an op whose operands the caller states, as a model's config does. The readers are a traced op's."""

from collections.abc import Iterable
from typing import Any

from tracelens_graph.base.estimate import Estimate
from tracelens_graph.classify import Category
from tracelens_graph.trace.ops import Op, OpSite
from tracelens_graph.workloads import (
    aten,
    attention,
    gemm,
    moe,
    norm,
    per_token,
    recurrent,
    sampling,
    sparse,
    streaming,
)
from tracelens_graph.workloads.call import Call, Hints, Kernel
from tracelens_graph.workloads.operands import Operands, Unfit
from tracelens_graph.workloads.reading import Reader, Work, read_with

# An op's reader, and the roles that are the same in every call.
_OPS: dict[str, tuple[Reader, dict[str, Any]]] = {
    "gemm": (gemm.read_gemm, {"form": "nk"}),
    "experts": (moe.read_moe, {}),
    "attention": (attention.read_hidden_cache, {"causal": True}),
    "mla": (attention.read_mla, {"causal": True}),
    "indexer": (sparse.read_indexer, {}),
    "indexer_top_k": (sparse.read_indexer_top_k, {}),
    "recurrence": (recurrent.read_recurrence, {}),
    "causal_conv": (recurrent.read_causal_conv, {}),
    "norm": (norm.read_norm, {}),
    "quantize": (norm.read_quantize, {}),
    "rope": (per_token.read_rope, {}),
    "cache_write": (per_token.read_cache_write, {}),
    "gated_activation": (streaming.read_gated_activation, {}),
    "stream": (streaming.read_listed, {}),
    "sum": (aten.read_reduction, {}),
    "top_k": (aten.read_top_k, {"dim": -1}),
    "embedding": (aten.read_select, {}),
    "sample": (sampling.read_sampler, {}),
}


def work_of(op: str, kernels: Iterable[str], hints: Hints, /, **roles: Any) -> Work:
    """The work of one call of `op`, or the reason why there is no model. docs/models.md lists each op's operands.

    The kernels' names give only what no operand can, such as TF32 arithmetic.
    """
    reader, constants = _OPS[op]
    call = Call(OpSite(Op(op)), tuple(Kernel(name, Category.OTHER) for name in kernels))
    try:
        return read_with(reader, Operands(call, hints, tuple(roles.values()), constants | roles)).estimate
    except Unfit as unfit:
        return Estimate(missing=str(unfit))
