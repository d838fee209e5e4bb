"""How many experts another batch reads, going by how many the measured one read."""

from dataclasses import replace
from math import log
from typing import TypeVar

import numpy as np

from perf_models.moe import Routed

_Routed = TypeVar("_Routed", bound=Routed)


def with_tokens(model: _Routed, tokens: int, *, hot_set: bool = False) -> _Routed:
    """Return the experts' work on another number of tokens.

    Where fewer experts were read than uniform routing gives, the tokens route alike. A batch of T tokens then acts
    like T**a independent ones, and still reaches every expert in the end. With `hot_set`, it picks evenly from a fixed
    part of the experts, and never reaches the others. Real routings lie between the two.
    """
    if tokens == model.tokens:
        return model
    before = replace(model, counted_experts=None, counted_rows=None)
    after = replace(before, tokens=tokens)
    if model.active_experts >= before.active_experts or model.tokens < 2 or model.top_k == model.experts:
        return after
    local = (model.local_experts or model.experts) / model.experts
    read = max((model.active_experts - model.shared_experts) / local, model.top_k)
    read = (_from_hot_set if hot_set else _from_alike_tokens)(model, read, tokens)
    return replace(after, counted_experts=max(round(read * local), 1) + model.shared_experts)


def _from_alike_tokens(model: Routed, read: float, tokens: int) -> float:
    missed = 1 - model.top_k / model.experts  # the chance that a token does not pick a given expert
    independent = log(1 - read / model.experts) / log(missed)
    return float(model.experts * (1 - missed ** (tokens ** log(independent, model.tokens))))


def _from_hot_set(model: Routed, read: float, tokens: int) -> float:
    sizes = np.arange(model.top_k, model.experts + 1)
    before, after = (sizes * (1 - (1 - model.top_k / sizes) ** count) for count in (model.tokens, tokens))
    return float(np.interp(read, before, after))
