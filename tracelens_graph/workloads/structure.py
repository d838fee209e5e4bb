"""Operands that no known layout explains, read by their structure and the kernels' category."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tracelens_graph.base.estimate import Estimate
from tracelens_graph.servers.step_load import StepLoad
from tracelens_graph.workloads import moe, moe_structure, norm, per_token
from tracelens_graph.workloads.aten import read_pointwise
from tracelens_graph.workloads.attention_structure import read_by_structure
from tracelens_graph.workloads.gemm import find_gemm, read_gemm
from tracelens_graph.workloads.operands import Operands, Roles, Unfit, require
from tracelens_graph.workloads.reading import Finder, Reader, Reading, read_with
from tracelens_graph.workloads.streaming import find_gated_activation, read_gated_activation, read_routing, read_stream
from tracelens_graph.workloads.transfers import read_collective

_INFERRED = "layout inferred from the shapes"
_AMBIGUOUS = "its shapes fit several layouts of different work"
_MOST_TENSORS = 40  # an op with more is a whole model or graph


@dataclass(frozen=True)
class Structure:
    category: str
    reader: Reader
    finder: Finder = lambda operands: [{}]
    assumption: str = _INFERRED

    def read(self, operands: Operands) -> Reading:
        """The one amount of work that all fitting roles agree on."""
        require(len(operands.tensors) <= _MOST_TENSORS, "the op has too many operands to tell which a kernel uses")
        readings, reasons = [], []
        for roles in self.finder(operands):
            try:
                readings.append(read_with(self.reader, operands.bound(roles)))
            except Unfit as unfit:
                reasons.append(unfit)
        if not readings:
            raise max(reasons, key=lambda unfit: unfit.weight, default=Unfit())
        require(len({_work(reading) for reading in readings}) == 1, _AMBIGUOUS)
        return _assuming(readings[0], self.assumption) if self.assumption else readings[0]


def _find_aten(operands: Operands) -> list[Roles]:
    """Whatever ATen runs through a pointwise kernel broadcasts its operands."""
    return [{}] if operands.call.site.op.name.startswith("aten::") else []


_EXPERTS = (
    Structure("MoE_unfused", moe.read_moe, moe_structure.find_moe),
    Structure("MoE_unfused", moe.read_grouped_gemm, moe_structure.find_grouped_gemm),
    Structure("MoE_unfused", moe.read_moe, moe_structure.find_moe_nearby, "layout inferred from nearby ops"),
    Structure(
        "MoE_unfused",
        moe.read_moe,
        moe_structure.find_moe_by_activation,
        "weights inferred from the activations' sizes and dtype, with all experts on this rank",
    ),
)


def _streaming(category: str, *first: tuple[Reader, Finder]) -> tuple[Structure, ...]:
    return (*(Structure(category, *pair) for pair in first), Structure(category, read_stream))


# By the category of the main kernel. Of a call's kernels, that of the earliest category here is the main one.
STRUCTURES: dict[str, tuple[Structure, ...]] = {
    "MoE_fused": _EXPERTS,
    "MoE_unfused": _EXPERTS,
    "SDPA_bwd": (Structure("SDPA_bwd", read_by_structure),),
    "MLA": (Structure("MLA", read_by_structure),),
    "SDPA_fwd": (Structure("SDPA_fwd", read_by_structure),),
    "LinearAttention": (),
    "Conv": (),
    "GEMM": (Structure("GEMM", read_gemm, find_gemm), *_EXPERTS[:2]),
    "Communication": (Structure("Communication", read_collective, assumption=""),),
    "RMSNorm": _streaming("RMSNorm", (norm.read_norm, norm.find_norm)),
    "Norm": _streaming("Norm", (norm.read_norm, norm.find_norm)),
    "RoPE": _streaming("RoPE", (per_token.read_rope, per_token.find_rope)),
    "KVCache": (Structure("KVCache", per_token.read_cache_write, per_token.find_cache_write),),
    "GroupQuant": _streaming("GroupQuant", (norm.read_quantize, norm.find_quantize)),
    "MoE_aux": (Structure("MoE_aux", read_routing),),
    "sampling": _streaming("sampling"),
    "optimizer": (),
    "index": (),
    "reduce": _streaming("reduce"),
    "elementwise": (
        Structure("elementwise", read_pointwise, _find_aten, ""),
        *_streaming("elementwise", (read_gated_activation, find_gated_activation)),
    ),
    "memory": _streaming("memory"),
    "other": (),
}


def _work(reading: Reading) -> object:
    model = reading.estimate.model if isinstance(reading.estimate, Estimate) else None
    return model and (model.flops, round(model.bytes), model.precision)


def _assuming(reading: Reading, assumption: str) -> Reading:
    def noted(estimate: Estimate) -> Estimate:
        return replace(estimate, assumptions=(assumption, *estimate.assumptions)) if estimate.model else estimate

    def by_step(function: Callable[[StepLoad], Estimate]) -> Callable[[StepLoad], Estimate]:
        return lambda load: noted(function(load))

    return Reading(
        noted(reading.estimate) if isinstance(reading.estimate, Estimate) else by_step(reading.estimate),
        reading.category,
        tuple(map(noted, reading.stages)),
        {key: noted(side) for key, side in reading.sides.items()},
    )
