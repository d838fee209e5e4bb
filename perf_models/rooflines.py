"""The shortest time that a device's peaks allow."""

import math
from dataclasses import dataclass
from typing import Literal

from perf_models.device_table import Device
from perf_models.model import Model


@dataclass(frozen=True, kw_only=True)
class Roofline:
    compute_us: float
    memory_us: float
    attainable_time_us: float  # at the shares of the peaks that the best kernels reach
    precision: str
    peak_tflops: float  # NaN where a streaming model is held to the bandwidth alone
    assumptions: tuple[str, ...] = ()

    @property
    def time_us(self) -> float:
        return max(self.compute_us, self.memory_us)

    @property
    def bound(self) -> Literal["compute", "memory"]:
        return "compute" if self.compute_us > self.memory_us else "memory"


def attainable_share(device: Device, peak: str) -> float:
    """The share of a precision's peak, or of the "bandwidth", that the best kernels reach: measured, or assumed."""
    if peak in device.attainable or device.assumed_share == 1:
        return device.attainable.get(peak, 1)
    akin = [share for other, share in device.attainable.items() if "bandwidth" not in (other, peak)]
    return min([device.assumed_share, *akin])


def roofline(model: Model, device: Device) -> Roofline | None:
    """None for a transfer between devices, and for matrix work in a precision that the device has no peak for."""
    precision = model.precision
    peak = device.peak_tflops.get(precision)
    if not model.has_roofline or (peak is None and model.needs_peak):
        return None
    compute_us = model.flops / peak / 1e6 if peak else 0.0
    memory_us = model.bytes / device.bandwidth_gb_per_s / 1e3
    of_compute, of_memory = attainable_share(device, precision), attainable_share(device, "bandwidth")
    limit = precision if compute_us > memory_us else "bandwidth"
    return Roofline(
        compute_us=compute_us,
        memory_us=memory_us,
        attainable_time_us=max(compute_us / of_compute, memory_us / of_memory),
        precision=precision,
        peak_tflops=peak or math.nan,
        assumptions=(f"the {limit} peak of {device.name} is an estimate",) if limit in device.estimated else (),
    )
