"""One call's assumed work, cut to what the GPU can do in the call's time."""

from dataclasses import dataclass, field, replace
from math import ceil, floor

from perf_models import Attention, Device, DType, Indexer, Mla, Model
from perf_models.model import Parameter
from perf_models.moe import Routed
from tracelens_graph.base.estimate import Estimate, Guess, LengthGuess, PrecisionGuess

Range = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Cut(Model):
    """The work that a call's time leaves possible. Its figures are the middle of their ranges."""

    flops_range: Range
    possible_bytes: Range
    runs_in: str
    shows: str  # what the time proves, with {} for `at_most`
    at_most: float = 0
    sizes: dict[str, Parameter] = field(default_factory=dict, hash=False)  # the model's parameters that change

    @property
    def flops(self) -> float:
        return sum(self.flops_range) / 2

    @property
    def bytes(self) -> float:
        return sum(self.possible_bytes) / 2

    @property
    def bytes_range(self) -> Range:
        return self.possible_bytes

    @property
    def precision(self) -> str:
        return self.runs_in


def can_be_refuted(estimate: Estimate) -> bool:
    """Return whether the work rests on something that may overstate it. Known shapes are never cut."""
    is_guessed = bool(estimate.assumptions) and (_has(estimate, Guess) or _has(estimate, PrecisionGuess))
    return is_guessed or _has_open_routing(estimate.model)


def cut_to_time(estimate: Estimate, device: Device, memory_us: float, compute_us: float) -> Cut | None:
    """Return the work that fits in these times of the memory bus and the arithmetic units; None if it needs no cut."""
    model = estimate.model
    assert model is not None
    most_bytes = memory_us * device.bandwidth_gb_per_s * 1e3
    peak = device.peak_tflops.get(model.precision)
    most_flops = compute_us * peak * 1e6 if peak else model.flops
    if model.flops > most_flops and _has(estimate, PrecisionGuess) and DType.TF32 in device.peak_tflops:
        return _in_tf32(model)
    is_guessed = _has(estimate, Guess)
    if isinstance(model, Routed) and _has_open_routing(model) and model.bytes > most_bytes:
        cut = _fewer_experts(model, most_bytes)
        if not is_guessed or (cut.possible_bytes[1] <= most_bytes and cut.flops <= most_flops):
            return cut
    # A streaming op's input was just written, so the cache may hold it. Weights and KV caches come from memory.
    cached = 0 if model.needs_peak else (device.cache_mib or 0) * 2**20
    if not is_guessed or (model.bytes <= most_bytes + cached and model.flops <= most_flops):
        return None
    if isinstance(model, Attention | Mla | Indexer) and _has(estimate, LengthGuess):
        return _fewer_keys(model, most_bytes, most_flops) or _less_work(model, most_bytes, most_flops)
    return _less_work(model, most_bytes, most_flops)


def _has(estimate: Estimate, kind: type[str]) -> bool:
    return any(isinstance(text, kind) for text in estimate.assumptions)


def _has_open_routing(model: Model | None) -> bool:
    return isinstance(model, Routed) and len(set(model.active_experts_range)) > 1


def _in_tf32(model: Model) -> Cut:
    return Cut(
        flops_range=(model.flops, model.flops),
        possible_bytes=(model.bytes, model.bytes),
        runs_in=DType.TF32,
        shows="the product is too fast for fp32, and is held to the TF32 peak",
    )


def _fewer_experts(model: Routed, most_bytes: float) -> Cut:
    """Keep the FLOPs, which no routing changes. No routing reads fewer than a token's own experts."""
    (fewest, most), (least_bytes, all_bytes) = model.active_experts_range, model.bytes_range
    per_expert = (all_bytes - least_bytes) / (most - fewest)
    spare = max(floor((most_bytes - least_bytes) / per_expert), 0)
    return Cut(
        flops_range=(model.flops, model.flops),
        possible_bytes=(least_bytes, least_bytes + spare * per_expert),
        runs_in=model.precision,
        shows=f"at most {{}} of {model.held_experts} experts were read",
        at_most=fewest + spare,
        sizes={"active_experts": fewest + spare / 2},
    )


def _fewer_keys(model: Attention | Mla | Indexer, most_bytes: float, most_flops: float) -> Cut | None:
    """Shorten all requests alike. None if even the queries alone do not fit."""
    lengths = model.lengths
    least_bytes = replace(model, lengths=replace(lengths, keys=0, pairs=0)).bytes
    if least_bytes >= min(most_bytes, model.bytes):
        return None
    share = min(
        (most_bytes - least_bytes) / (model.bytes - least_bytes), most_flops / model.flops if model.flops else 1
    )
    return Cut(
        flops_range=(0, share * model.flops),
        possible_bytes=(least_bytes, least_bytes + share * (model.bytes - least_bytes)),
        runs_in=model.precision,
        shows="the mean query attended to at most {} keys",
        at_most=ceil(share * lengths.pairs / (lengths.queries or 1)),
        sizes={"keys": share * lengths.keys / 2, "pairs": share * lengths.pairs / 2},
    )


def _less_work(model: Model, most_bytes: float, most_flops: float) -> Cut:
    """Cut the bytes, the FLOPs or both. Too many bytes alone may only mean a narrower dtype."""
    if model.flops > most_flops:
        flops_range, shows, share = (0.0, most_flops), "FLOPs were computed", most_flops / model.flops
        possible_bytes = (0.0, min(model.bytes, most_bytes))
    else:
        flops_range, shows, share = (model.flops, model.flops), "bytes were moved", most_bytes / model.bytes
        possible_bytes = (0.0, most_bytes)
    return Cut(
        flops_range=flops_range,
        possible_bytes=possible_bytes,
        runs_in=model.precision,
        shows=f"at most {{}}% of the assumed {shows}",
        at_most=min(ceil(100 * share), 99),
    )
