"""A model of some kernels' work, with what it took for granted."""

from dataclasses import dataclass

from perf_models import Model


@dataclass(frozen=True)
class Estimate:
    model: Model | None = None
    assumptions: tuple[str, ...] = ()  # short phrases, the same for every call of a kind where possible
    missing: str = ""  # where there is no model: why, and what would give it one
    above_cause: str = ""  # the likely cause, should the kernels beat this model's roofline
