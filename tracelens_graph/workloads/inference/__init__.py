"""Infers the roles of an op that has no known schema, from its operands' shapes and its kernels' category."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from msgspec import Struct

from tracelens_graph.base.estimate import Estimate
from tracelens_graph.classify import Category
from tracelens_graph.workloads import norm, per_token, sampling
from tracelens_graph.workloads.aten import read_pointwise
from tracelens_graph.workloads.gemm import read_gemm
from tracelens_graph.workloads.inference import moe, row_wise
from tracelens_graph.workloads.inference.attention import read_by_structure
from tracelens_graph.workloads.inference.gemm import find_gemm
from tracelens_graph.workloads.inference.recurrent import find_pools
from tracelens_graph.workloads.moe import read_grouped_gemm, read_moe
from tracelens_graph.workloads.operands import Operands, Roles, Unfit, require
from tracelens_graph.workloads.reading import Reader, Reading, assuming, read_with
from tracelens_graph.workloads.recurrent import read_scan_stage
from tracelens_graph.workloads.streaming import read_gated_activation, read_merge, read_routing
from tracelens_graph.workloads.transfers import read_collective

Finder = Callable[[Operands], Iterable[Roles]]  # the roles that the operands may have, the likeliest first

_INFERRED = "layout inferred from the shapes"
_BY_ACTIVATION = "weights inferred from the activations' sizes and dtype, with all experts on this rank"
_AMBIGUOUS = "its shapes fit several layouts of different work"
_MOST_TENSORS = 40  # an op with more is a whole model or graph


class Structure(Struct, frozen=True):
    reader: Reader
    finder: Finder = lambda operands: [{}]
    assumption: str = _INFERRED
    category: str = ""  # where it is not that of the kernels

    def read(self, operands: Operands) -> Reading:
        """The reading, marked as inferred. Unfit unless all roles that fit give the same work."""
        require(len(operands.tensors) <= _MOST_TENSORS, "the op has too many operands to tell which a kernel uses")
        readings, reasons = [], []
        for roles in self.finder(operands):
            try:
                readings.append(read_with(self.reader, operands.bound(roles)))
            except Unfit as unfit:
                reasons.append(unfit)
        if not readings:
            raise max(reasons, key=lambda unfit: unfit.weight, default=Unfit())
        require(all(_work(other) == _work(readings[0]) for other in readings[1:]), _AMBIGUOUS)
        first, noted = readings[0], partial(assuming, assumption=self.assumption)
        sides = {key: noted(side) for key, side in first.sides.items()}
        return Reading(noted(first.estimate), first.category, tuple(map(noted, first.stages)), sides)


_experts = partial(Structure, category=Category.MOE_UNFUSED)
_EXPERTS = (
    _experts(read_moe, moe.find_moe),
    _experts(read_grouped_gemm, moe.find_grouped_gemm),
    _experts(read_moe, moe.find_moe_nearby, "layout inferred from nearby ops"),
    _experts(read_moe, moe.find_moe_by_activation, _BY_ACTIVATION),
)
_ATTENTION, _STREAM = Structure(read_by_structure), Structure(row_wise.read_stream)
_INDICES = Structure(sampling.read_bookkeeping, row_wise.find_index_tables)
_NORM = Structure(norm.read_norm, row_wise.find_norm)

# What to try for a helper that is an op of its own.
HELPERS = {
    **dict.fromkeys((Category.SDPA_FWD, Category.MLA), (Structure(read_merge), _INDICES)),
    Category.LINEAR_ATTENTION: (Structure(read_scan_stage, find_pools),),
    Category.SAMPLING: (Structure(sampling.read_bookkeeping),),
}

# What to try, by the category of the main kernel. Of a call's kernels, that of the earliest category is the main one.
STRUCTURES: dict[str, tuple[Structure, ...]] = {
    Category.MOE_FUSED: _EXPERTS,
    Category.MOE_UNFUSED: _EXPERTS,
    Category.SDPA_BWD: (_ATTENTION,),
    Category.MLA: (_ATTENTION,),
    Category.SDPA_FWD: (_ATTENTION,),
    Category.LINEAR_ATTENTION: (Structure(read_scan_stage, find_pools),),
    Category.CONV: (),
    Category.GEMM: (Structure(read_gemm, find_gemm), *_EXPERTS[:2]),
    Category.COMMUNICATION: (Structure(read_collective, assumption=""),),
    Category.RMS_NORM: (_NORM, _STREAM),
    Category.NORM: (_NORM, _STREAM),
    Category.ROPE: (Structure(per_token.read_rope, row_wise.find_rope), _STREAM),
    Category.KV_CACHE: (Structure(per_token.read_cache_write, row_wise.find_cache_write), _INDICES),
    Category.QUANT: (Structure(norm.read_quantize, row_wise.find_quantize), _STREAM),
    Category.MOE_AUX: (Structure(read_routing),),
    Category.SAMPLING: (Structure(sampling.read_sampler, row_wise.find_logits), _INDICES, _STREAM),
    Category.REDUCE: (_STREAM,),
    Category.ELEMENTWISE: (
        Structure(read_pointwise, row_wise.find_aten, ""),
        Structure(read_gated_activation, row_wise.find_gated_activation),
        _STREAM,
    ),
    Category.MEMORY: (_STREAM,),
}


def _work(reading: Reading) -> object:
    model = reading.estimate.model if isinstance(reading.estimate, Estimate) else None
    return model and (model.flops, round(model.bytes), model.precision)
