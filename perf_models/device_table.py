"""GPUs and their peaks. The table is devices.toml."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_USUAL_SHARE = 0.8  # the measured shares of the table lie around it


@dataclass(frozen=True, kw_only=True)
class Device:
    name: str
    bandwidth_gb_per_s: float
    peak_tflops: Mapping[str, float] = field(hash=False)  # dense, by precision
    cache_mib: float | None = None  # the last level
    attainable: Mapping[str, float] = field(default_factory=dict, hash=False)  # shares, by precision or "bandwidth"
    estimated: tuple[str, ...] = ()  # figures that no source confirms: a precision, "bandwidth" or "cache"
    sources: tuple[str, ...] = ()
    assumed_share: float = 1.0  # of a peak for which `attainable` has none
    memory_gib: float | None = None  # nominal; the smallest, where the GPU is sold in several sizes
    link_gb_per_s: float | None = None  # to all other GPUs of its node together, in one direction
    peer_gb_per_s: float | None = None  # to one of them, where that is less


def device(name: str) -> Device:
    """A device of the table, in any letter case and with any separators: "h100-sxm", "NVIDIA H200"."""
    wanted = _key(name)
    for entry in device_entries():
        if wanted in map(_key, [entry["name"], *entry.get("aliases", ())]):
            return devices()[entry["name"]]
    raise ValueError(f"unknown device {name!r}; the devices are {', '.join(devices())}")


@cache
def devices() -> Mapping[str, Device]:
    """The table, by name."""
    sources = _table()["sources"]
    made = [
        Device(
            name=entry["name"],
            bandwidth_gb_per_s=entry["bandwidth_gb_per_s"],
            peak_tflops=entry["peak_tflops"],
            cache_mib=entry["cache_mib"],
            attainable=entry.get("attainable", {}),
            memory_gib=min(entry["reports"]["memory_gib"]),
            link_gb_per_s=entry.get("link_gb_per_s"),
            peer_gb_per_s=entry.get("peer_gb_per_s"),
            assumed_share=_USUAL_SHARE,
            estimated=tuple(entry.get("estimated", ())),
            sources=tuple(sources.get(source, source) for source in entry["sources"]),
        )
        for entry in device_entries()
    ]
    return MappingProxyType({each.name: each for each in made})


def device_entries() -> list[dict[str, Any]]:
    """The table's entries as written, with what identifies each GPU. Internal."""
    return list(_table()["device"])


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("devices.toml").read_text(encoding="utf-8"))


def _key(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|amd|instinct|[^a-z0-9]", "", name.lower())
