"""Which GPU of the device table a trace ran on."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from msgspec import Struct

from perf_models import Device, devices
from perf_models.device_table import device_entries
from tracelens_graph.base.text import printable, shorten
from tracelens_graph.trace.metadata import listed_gpus

_SUPPLY = (
    "Pass --device (device= in Python) with a name from the device table, or with a TOML file such as: "
    'version = 1, name = "My GPU", bandwidth_gb_per_s = 3000, peak_tflops = { bf16 = 900, fp32 = 60 }, one a line.'
)
_OVERRIDE = "--device overrides this"
# Words that make another product of the same chip, with other peaks.
_VARIANTS = frozenset({"nvl", "pcie", "ti", "super", "d", "laptop", "mobile", "max"})
_RESERVED_MEMORY = 0.88  # a device reports at least this share of its nominal memory


class Detection(Struct, frozen=True):
    device: Device | None
    assumption: str = ""  # empty when certain
    problem: str = ""  # without a device: why, and how to supply the peaks
    look_alikes: tuple[str, ...] = ()  # other GPUs of the table that it may be


def detect_device(metadata: Mapping[str, Any], device_id: int) -> Detection:
    """Return the GPU with this device number, going by the trace's `deviceProperties`."""
    entries = listed_gpus(metadata)
    if not entries:
        return _unknown("The trace does not say which GPU it ran on")
    # On ROCm an event's device need not be a listed id; that is harmless when all listed GPUs are alike.
    own = [entry for entry in entries if entry.get("id") == device_id] or entries
    first, *others = [_identify(_reported(entry, metadata)) for entry in own]
    if any(other.device != first.device for other in others):
        return _unknown(f"The trace lists GPUs of several kinds, and does not say which is device {device_id}")
    return first


def architecture_of(metadata: Mapping[str, Any], device: Device | None) -> str:
    """Return the vendor and compute capability, such as "NVIDIA 9.0": the trace's own, else those of `device`."""
    reported = next((_reported(entry, metadata) for entry in listed_gpus(metadata)), None)
    if reported and reported.vendor and reported.version:
        return f"{reported.vendor} {reported.version}"
    named = detect_device(metadata, 0).device or device
    known = (f"{known.vendor} {known.version}" for known in _known() if named and known.name == named.name)
    return next(known, reported.vendor if reported else "")


class _Reported(Struct, frozen=True):
    """An entry of `deviceProperties`; what it lacks is empty or 0."""

    name: str
    vendor: str
    version: str
    units: float
    memory_gib: float

    def __str__(self) -> str:
        facts = [
            self.version and f"version {self.version}",
            self.units and f"{self.units:g} compute units",
            self.memory_gib and f"{self.memory_gib:.0f} GiB",
        ]
        known = ", ".join(fact for fact in facts if isinstance(fact, str) and fact)
        return (f"'{shorten(printable(self.name), 60)}'" if self.name else "no name") + (known and f" ({known})")


class _Known(Struct, frozen=True):
    """What a GPU of the device table shows in `deviceProperties`."""

    name: str
    names: list[str]
    vendor: str
    version: str
    units: int
    memory_gib: list[int]
    looks_like: list[str]

    def name_match(self, words: set[str]) -> int:
        """Return how many words of a reported name match; 0 if it names another product."""
        patterns = map(_words, self.names)
        return max((len(own) for own in patterns if own <= words and words & _VARIANTS <= own), default=0)

    def has_memory(self, gib: float) -> bool:
        return any(_RESERVED_MEMORY <= gib / nominal <= 1.03 for nominal in self.memory_gib)


@cache
def _known() -> list[_Known]:
    return [_Known(e["name"], looks_like=e.get("looks_like", []), **e["reports"]) for e in device_entries()]


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z0-9]+", name.lower()))


def _number(value: object) -> float:
    return value if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < 1e30 else 0


def _reported(entry: Mapping[str, Any], metadata: Mapping[str, Any]) -> _Reported:
    name = entry.get("name")
    name = name.strip() if isinstance(name, str) else ""
    keys = " ".join(map(str, metadata))
    vendor = ""
    if entry.get("warpSize") == 64 or re.search(r"\b(hip|roctracer)_", keys) or "amd" in _words(name):
        vendor = "AMD"
    elif entry.get("warpSize") == 32 or re.search(r"\b(cuda|cupti)_", keys):
        vendor = "NVIDIA"
    major, minor = _number(entry.get("computeMajor")), _number(entry.get("computeMinor"))
    version = f"{major:g}.{minor:g}" if major else ""
    return _Reported(name, vendor, version, _number(entry.get("numSms")), _number(entry.get("totalGlobalMem")) / 2**30)


def _identify(gpu: _Reported) -> Detection:
    words = _words(gpu.name)
    # ROCm gives such a name when its table of ids is old, and one name to both the MI250X and the MI250.
    if words <= {"amd", "radeon", "instinct", "nvidia", "graphics", "device", "unknown"} or "mi250" in words:
        return _by_numbers(gpu)
    best = max(known.name_match(words) for known in _known())
    if not best:
        return _unknown(f"The GPU {gpu} is not in the device table")
    named = [known for known in _known() if known.name_match(words) == best]
    # A slice has less memory than the GPU, whose size is then only in the name.
    sized = [known for known in named if any(f"{gib}gb" in words for gib in known.memory_gib)]
    is_slice = 0 < gpu.units < named[0].units
    fitting = [known for known in named if known.has_memory(gpu.memory_gib) and not is_slice]
    if "mig" in words:
        whole = _words(gpu.name.lower().partition("mig")[0])
        sized = [known for known in named if any(f"{gib}gb" in whole for gib in known.memory_gib)]
    candidates = fitting or sized or named
    if len(candidates) > 1:
        return _unknown(f"The GPU {gpu} may be {' or '.join(known.name for known in candidates)}")
    return _checked(gpu, candidates[0])


def _by_numbers(gpu: _Reported) -> Detection:
    fitting = [
        known
        for known in _known()
        if gpu.vendor in ("", known.vendor)
        and (gpu.version, gpu.units) == (known.version, known.units)
        and known.has_memory(gpu.memory_gib)
    ]
    if not fitting:
        return _unknown(f"The GPU with {gpu} matches none in the device table; it may be a partition of one")
    taken = fitting[0]
    others = [known.name for known in fitting[1:]] + taken.looks_like
    doubt = f", though {' or '.join(others)} would look the same" if others else ""
    return Detection(
        devices()[taken.name],
        f"The GPU with {gpu} is taken to be {taken.name}{doubt}; {_OVERRIDE}.",
        look_alikes=tuple(others),
    )


def _checked(gpu: _Reported, known: _Known) -> Detection:
    """Return the named GPU, or a slice of it if fewer compute units are reported."""
    whole = devices()[known.name]
    units = gpu.units or known.units
    # AMD's partitions are equal; an MI308X, which some tools call MI300X, has 80 of 304 units.
    if units > known.units or (known.vendor == "AMD" and known.units % units):
        other = _by_numbers(gpu)
        cause = f"The GPU {gpu} is no {known.name}, which has {known.units} compute units"
        return other if other.device else _unknown(cause)
    all_memory = not gpu.memory_gib or known.has_memory(gpu.memory_gib)
    if units == known.units:
        doubt = f"The GPU {gpu} is given the full peaks of {known.name}, whose memory differs; {_OVERRIDE}."
        return Detection(whole, "" if all_memory else doubt)
    compute = units / known.units
    memory = 1 if all_memory else min(math.ceil(8 * gpu.memory_gib / max(known.memory_gib) - 0.1) or 1, 8) / 8
    part = replace(
        whole,
        name=f"{whole.name} ({units:g} of {known.units} units)",
        bandwidth_gb_per_s=whole.bandwidth_gb_per_s * memory,
        peak_tflops={precision: peak * compute for precision, peak in whole.peak_tflops.items()},
        cache_mib=whole.cache_mib and whole.cache_mib * memory,
        memory_gib=gpu.memory_gib or None,
    )
    shares = f"{compute:.0%} of its compute and {memory:.0%} of its bandwidth"
    return Detection(
        part,
        f"The GPU {gpu} is taken to be a slice of {known.name}, with {shares}; {_OVERRIDE}.",
        look_alikes=(known.name,),
    )


def _unknown(cause: str) -> Detection:
    return Detection(None, problem=f"{cause}, so there are FLOPs and bytes but no rooflines. {_SUPPLY}")
