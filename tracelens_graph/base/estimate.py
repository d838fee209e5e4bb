"""A model of some kernels' work, with what it took for granted."""

from dataclasses import dataclass

from perf_models import GroupedGemm, Model, Moe


@dataclass(frozen=True)
class Estimate:
    model: Model | None = None
    assumptions: tuple[str, ...] = ()  # short phrases, the same for every call of a kind where possible
    missing: str = ""  # where there is no model: why, and what would give it one
    above_cause: str = ""  # the likely cause, should the kernels beat this model's roofline


def routed_estimate(model: Moe | GroupedGemm, *assumptions: str) -> Estimate:
    """The estimate for experts, with what it assumes of the routing, which no trace holds."""
    fewest, most = model.active_experts_range
    if model.local_experts not in (None, model.experts):
        assumptions += ("this rank gets an even share of the routed tokens",)
    if fewest == most:
        return Estimate(model, assumptions)
    routing = f"uniform routing assumed: {model.active_experts:.0f} experts read (range {fewest} to {most})"
    return Estimate(model, (*assumptions, routing), above_cause="skewed routing, which reads fewer experts")
