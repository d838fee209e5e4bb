"""A call's time after a change: what its new work takes, plus what the measured call took beyond its own work.

That remainder has two parts. Latency, up to a few microseconds a kernel, stays. The excess above it is the kernel's
inefficiency, which may follow the work or not. docs/projection.md gives the reason for each constant.
"""

from dataclasses import dataclass, replace
from itertools import product
from math import prod
from statistics import median
from typing import NamedTuple

from perf_models import Attention, Device, DType, Gemm, GroupedGemm, Mla, Model, Moe
from tracelens_graph.base.errors import TraceError
from tracelens_graph.classify import Trait, categories_with
from tracelens_graph.projection.formats import weight_count, weights_of
from tracelens_graph.projection.measured import MeasuredOp

SHORTEST_KERNEL_US = 1.5
_LATENCY_US = 5.0  # the most that a kernel takes to start, fill its pipeline and drain
_ATTENTION_LATENCY_US = 7.0  # it also looks up its pages
_ATTENTION_TAIL_US = 10.0  # units idle while the last blocks of a full GPU finish
_FILLS_GPU_US = 10.0  # much less work than this leaves units idle, so more of it is partly free
_UNMODELLED_EFFICIENCY = 0.1  # only to judge whether a kernel with no model fills the GPU
_UNPACK_FLOPS = 4  # two instructions widen one element, on the ordinary arithmetic units
_UNPACK_LATENCY_US = 5.0  # the longer pipeline of a product that widens its weights
_USUAL_BANDWIDTH_SHARE, _USUAL_COMPUTE_SHARE = 0.9, 0.75  # where neither GPU's attainable share is known
_OTHER_LATENCY = (0.8, 1.25)  # of the kernel that runs on other sizes, or on another GPU


class Ranged(NamedTuple):
    """A likely value and its range."""

    likely: float
    least: float
    most: float

    @classmethod
    def around(cls, likely: float, *others: float) -> "Ranged":
        return cls(likely, min((likely, *others)), max((likely, *others)))

    def times(self, factor: float) -> "Ranged":
        return Ranged(*(value * factor for value in self))


@dataclass(frozen=True)
class Rework:
    """One call's work as measured, after the change of sizes alone, and after the change of formats too."""

    before: Model
    resized: Model
    after: Model
    per_query: float = 1  # growth of the keys that each query walks through, one after the other


def comparable(measured: Device, target: Device) -> tuple[Device, Device]:
    """Return both GPUs with an attainable share wherever either has one, so that a gap in the table is no gain."""
    first = replace(measured, attainable={**target.attainable, **measured.attainable})
    return first, replace(target, attainable={**measured.attainable, **target.attainable})


def work_us(model: Model, device: Device, unpacking: float = 1) -> float:
    """Return the time of a well-tuned kernel for this work, without its latency."""
    shares = device.attainable
    memory_us = model.bytes / device.bandwidth_gb_per_s / 1e3 / shares.get("bandwidth", _USUAL_BANDWIDTH_SHARE)
    if not model.needs_peak:
        return memory_us
    compute_us = model.flops / _peak(device, model.precision) / 1e6 / shares.get(model.precision, _USUAL_COMPUTE_SHARE)
    # Where the two limits meet, no kernel hides all of one behind the other.
    both_us = float((memory_us**3 + compute_us**3) ** (1 / 3))
    if isinstance(model, Attention | Mla):
        both_us += _ATTENTION_TAIL_US * _filled(both_us)
    if not (packed := packed_elements(model)):
        return both_us
    scalar_tflops = device.peak_tflops.get("fp32", _peak(device, "bf16") / 16)
    latency_us = 0 if isinstance(model, Attention | Mla) else _UNPACK_LATENCY_US
    return both_us + unpacking * (latency_us + packed * _UNPACK_FLOPS / scalar_tflops / 1e6)


def packed_elements(model: Model) -> float:
    """Return how many weights or cached values are stored in fewer than 16 bits, but multiplied in 16."""
    match model:
        case Gemm():
            count, stored = weight_count(model), weights_of(model)
        case GroupedGemm() | Moe():
            count, stored = model.active_experts * weight_count(model), weights_of(model)
        case Attention():
            count, stored = model.lengths.keys * model.kv_heads * 2 * model.head_dim, DType(model.kv)
        case Mla():
            count, stored = model.lengths.keys * model.latent_dim, DType(model.kv)
        case _:
            return 0
    return count if stored.bits < 16 and model.precision in ("bf16", "fp16") else 0


def latency_us(op: MeasuredOp) -> float:
    """Return the most of a call's time that is taken to be latency."""
    attends = op.entry.category in categories_with(Trait.ATTENTION)
    return op.kernels * (_ATTENTION_LATENCY_US if attends else _LATENCY_US)


def call_time(op: MeasuredOp, work: Rework, measured: Device, target: Device) -> Ranged:
    """Return one call's time with the new work on the target GPU."""
    before_us, resized_us = work_us(work.before, measured), work_us(work.resized, measured)
    if not before_us:
        return unmodelled_time(op, 1, 1, measured, target)
    new_us = Ranged.around(
        *(work_us(work.after, target, unpacking) for unpacking in _unpackings(work, measured, target))
    )
    floor_us = min(op.call_us, op.kernels * SHORTEST_KERNEL_US)
    if op.call_us - floor_us < before_us:
        # It beat the memory: the cache helped, or it had less work than assumed. More work gets no more of the cache.
        share = (op.call_us - floor_us) / before_us
        is_cached = not work.before.needs_peak
        scaled = [floor_us + share * each for each in new_us]
        uncached = [max(each, op.call_us + own - before_us) for each, own in zip(scaled, new_us, strict=True)]
        if new_us.likely <= before_us:
            return Ranged.around(*scaled)
        return Ranged.around(*(uncached + scaled if is_cached else scaled + uncached))

    fixed_us = min(op.call_us - before_us, latency_us(op))
    growth, by_device = resized_us / before_us / work.per_query, _by_device(measured, target)
    by_format = Ranged.around(1, work_us(work.after, measured) / resized_us if resized_us else 1)
    excess = _excess_change(op, growth, work.per_query, _filled(before_us), by_format, by_device)
    latency = _latency_change(work.after != work.before or measured != target)
    return total(new_us, latency.times(fixed_us), excess.times(op.call_us - before_us - fixed_us))


def unmodelled_time(op: MeasuredOp, growth: float, per_query: float, measured: Device, target: Device) -> Ranged:
    """Return the time of a call with no model. All but its latency is treated as excess."""
    fixed_us = min(op.call_us, latency_us(op))
    filled = _filled(op.call_us * _UNMODELLED_EFFICIENCY)
    excess = _excess_change(op, growth, per_query, filled, _by_device(measured, target))
    latency = _latency_change(growth != 1 or measured != target)
    return total(latency.times(fixed_us), excess.times(op.call_us - fixed_us))


def total(*spans: Ranged) -> Ranged:
    return Ranged(*map(sum, zip(Ranged(0, 0, 0), *spans, strict=True)))


def _excess_change(op: MeasuredOp, growth: float, per_query: float, filled: float, *others: Ranged) -> Ranged:
    """Return the factor on the excess. It follows the work fully if that filled the GPU, and else as its root."""
    by_size = _within_waves(op, Ranged.around(growth ** ((1 + filled) / 2), growth ** (filled / 2), growth), growth)
    return Ranged.around(*map(prod, product(by_size, Ranged.around(per_query, per_query**0.5), *others)))


def _unpackings(work: Rework, measured: Device, target: Device) -> tuple[float, ...]:
    """Kernels differ much in what widening costs them. That is only known where the same kernel was measured."""
    return (1,) if packed_elements(work.before) and measured == target else (1, 0.25, 2)


def _by_device(measured: Device, target: Device) -> Ranged:
    """Memory does not explain the excess, so it only shrinks or grows as far as the arithmetic does too."""
    memory = measured.bandwidth_gb_per_s / target.bandwidth_gb_per_s
    compute = _peak(measured, "bf16") / _peak(target, "bf16")
    return Ranged.around(median((1, memory, compute)), 1, memory, compute)


def _latency_change(is_changed: bool) -> Ranged:
    return Ranged.around(1, *_OTHER_LATENCY) if is_changed else Ranged.around(1)


def _filled(time_us: float) -> float:
    """Return how far this much work fills the GPU, from 0 to 1."""
    return time_us / (time_us + _FILLS_GPU_US)


def _within_waves(op: MeasuredOp, factor: Ranged, growth: float) -> Ranged:
    """Limit the excess's change to that of the kernel's waves of blocks. Less than a wave takes as long as one."""
    is_product = op.entry.category in categories_with(Trait.PRODUCT)
    if op.waves is None or is_product or op.waves == 1:  # these choose their grid to fill the GPU at any size
        return factor
    low, high = sorted((1, max(op.waves * growth, 1) / max(op.waves, 1)))
    return Ranged.around(*(min(max(each, low), high) for each in factor), factor.likely**0.5)


def _peak(device: Device, precision: str) -> float:
    """A GPU without this precision runs the product in 16 bits."""
    peaks = device.peak_tflops
    if not (peak := peaks.get(precision) or peaks.get("bf16") or peaks.get("fp16")):
        raise TraceError(f"device: {device.name} has no bf16 or fp16 peak, which a projection needs")
    return peak
