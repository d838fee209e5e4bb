"""A model of some kernels' work, with what it took for granted."""

from dataclasses import replace

from msgspec import Struct

from perf_models import GroupedGemm, Model, Moe


class Guess(str):
    """An assumption that may overstate the work. Where the measured time refutes it, the work is cut."""


class LengthGuess(Guess):
    """A guess at how many keys the queries attend to."""


class PrecisionGuess(str):
    """The assumption that fp32 operands do not run as TF32, which is faster."""


_EVEN_SHARE = Guess("this rank gets an even share of the routed tokens")
_UNIFORM = "uniform routing assumed"
_COUNTED = "experts counted by the recorder"


class Estimate(Struct, frozen=True):
    model: Model | None = None
    assumptions: tuple[str, ...] = ()  # short phrases, the same for every call of a kind where possible
    missing: str = ""  # where there is no model: why, and what would give it one
    above_cause: str = ""  # the likely cause, should the kernels beat this model's roofline


def routed_estimate(model: Moe | GroupedGemm, *assumptions: str) -> Estimate:
    """Return the estimate for experts, with what it assumes of a routing that was not counted."""
    fewest, most = model.active_experts_range
    if model.local_experts not in (None, model.experts):
        assumptions += (_EVEN_SHARE,)
    if fewest == most:
        return Estimate(model, assumptions)
    routing = f"{_UNIFORM}: {model.active_experts:.0f} experts read (range {fewest} to {most})"
    return Estimate(model, (*assumptions, routing), above_cause="skewed routing (`record --count-experts` counts it)")


def counted_estimate(routed: Estimate, experts: int, rows: int) -> Estimate:
    """Return an estimate of `routed_estimate` with the experts and rows that a call really had."""
    assert isinstance(routed.model, Moe | GroupedGemm)
    others = (text for text in routed.assumptions if not text.startswith((_EVEN_SHARE, _UNIFORM)))
    return Estimate(replace(routed.model, counted_experts=experts, counted_rows=rows), (*others, _COUNTED))
