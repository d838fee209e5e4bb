"""The whole mixture-of-experts layer that a call belongs to. Tuners take a layer, and a trace has its products."""

from dataclasses import dataclass
from typing import Literal

from perf_models import DType, GroupedGemm, Moe
from tracelens_graph.render.handover.calls import PLAIN_FLOATS, LeftOut, TracedCall, named_arguments, need

Scales = Literal["unknown", "tensor", "channel", "block"]
_WEIGHTS_PER_SCALE_BYTE = 128 * 128 / 4  # with an fp32 scale for each block of 128 by 128


@dataclass(frozen=True)
class ExpertLayer:
    """One rank's part of a layer."""

    tokens: int
    hidden: int
    intermediate: int
    experts: int
    top_k: int
    is_gated: bool
    dtype: str  # of the results, as an attribute of torch
    x: DType | str
    weights: DType | str
    scales: Scales
    assumptions: tuple[str, ...]


class ExpertLayers:
    def __init__(self, calls: list[TracedCall]) -> None:
        grouped = (call.model for call in calls if isinstance(call.model, GroupedGemm))
        self._products = {(model.experts, model.n, model.k) for model in grouped}
        kernels = " ".join({call.kernel for call in calls}).lower()
        self.activations = [name for name in ("silu", "gelu", "swiglu") if name in kernels]

    def of(self, call: TracedCall) -> ExpertLayer:
        model = call.model
        if isinstance(model, Moe):
            hidden, intermediate, is_gated = model.hidden, model.intermediate, model.gated
            x, weights, up = model.x, model.weights, 1 + is_gated
            elements = hidden * intermediate * {"up": up, "down": 1, "both": up + 1}[model.stage]
        elif isinstance(model, GroupedGemm):
            hidden, intermediate = self._widths(model)
            x, weights, is_gated, elements = model.a, model.b, True, model.n * model.k
        else:
            raise LeftOut(f"its sizes are unknown: {call.entry.estimate.missing or 'it has no experts'}")
        need(model.out in PLAIN_FLOATS, "its results are quantised")
        return ExpertLayer(
            *(model.tokens, hidden, intermediate),
            experts=(model.local_experts or model.experts) + model.shared_experts,
            top_k=model.top_k + model.shared_experts,
            is_gated=is_gated,
            dtype=PLAIN_FLOATS[model.out],
            x=x,
            weights=weights,
            scales=_scales(call, elements, model.scale_bytes),
            assumptions=() if call.op else tuple(t for t in call.entry.estimate.assumptions if "routing" not in t),
        )

    def _widths(self, model: GroupedGemm) -> tuple[int, int]:
        """Return the hidden and intermediate sizes: the first product is [2 * I, H], and the second [H, I]."""
        if model.n % 2 == 0 and (model.experts, model.k, model.n // 2) in self._products:
            return model.k, model.n // 2
        is_second = (model.experts, 2 * model.k, model.n) in self._products
        need(is_second, "the report does not show both products of a gated layer that it belongs to")
        return model.n, model.k


def _scales(call: TracedCall, elements: int, scale_bytes: float) -> Scales:
    """Return what each of the weights' scales covers."""
    named = {name: arg.value for name, arg in named_arguments(call.op).items()} if call.op else {}
    if "per_channel_quant" in named:
        block = (named.get("group_n"), named.get("group_k"))
        if block == (0, 0):
            return "channel" if named["per_channel_quant"] else "tensor"
        return "block" if block == (128, 128) else "unknown"
    return "block" if 1 <= scale_bytes * _WEIGHTS_PER_SCALE_BYTE / elements < 1.1 else "unknown"
