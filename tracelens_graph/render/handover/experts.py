"""The whole mixture-of-experts layer that a call belongs to. Tuners take a layer, and a trace has its products."""

from typing import Literal

from perf_models import GroupedGemm, Moe
from tracelens_graph.render.handover.calls import PLAIN_FLOATS, LeftOut, TracedCall, named_arguments, need

Scales = Literal["unknown", "tensor", "channel", "block"]
_WEIGHTS_PER_SCALE_BYTE = 128 * 128 / 4  # with an fp32 scale for each block of 128 by 128


class ExpertLayer:
    """One rank's part of a layer."""

    def __init__(self, call: TracedCall) -> None:
        model = call.model
        if isinstance(model, Moe):
            self.hidden, self.intermediate, self.is_gated = model.hidden, model.intermediate, model.gated
            self.x, self.weights, up = model.x, model.weights, 1 + model.gated
            elements = model.hidden * model.intermediate * {"up": up, "down": 1, "both": up + 1}[model.stage]
        elif isinstance(model, GroupedGemm):
            if not (widths := call.analysis.expert_widths(model)):
                raise LeftOut("the trace does not show both products of a gated layer that it belongs to")
            (self.hidden, self.intermediate), self.is_gated = widths, True
            self.x, self.weights, elements = model.a, model.b, model.n * model.k
        else:
            raise LeftOut(f"its sizes are unknown: {call.entry.estimate.missing or 'it has no experts'}")
        need(model.out in PLAIN_FLOATS, "its results are quantised")
        self.tokens, self.experts, self.top_k = model.tokens, model.held_experts, model.top_k + model.shared_experts
        self.dtype = PLAIN_FLOATS[model.out]  # of the results, as an attribute of torch
        self.scales = _scales(call, elements, model.scale_bytes)
        self.assumptions = () if call.op else tuple(t for t in call.entry.estimate.assumptions if "routing" not in t)


def _scales(call: TracedCall, elements: int, scale_bytes: float) -> Scales:
    """Return what each of the weights' scales covers."""
    named = {name: arg.value for name, arg in named_arguments(call.op).items()} if call.op else {}
    if "per_channel_quant" in named:
        block = (named.get("group_n"), named.get("group_k"))
        if block == (0, 0):
            return "channel" if named["per_channel_quant"] else "tensor"
        return "block" if block == (128, 128) else "unknown"
    return "block" if 1 <= scale_bytes * _WEIGHTS_PER_SCALE_BYTE / elements < 1.1 else "unknown"
