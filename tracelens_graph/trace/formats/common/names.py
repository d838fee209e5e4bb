"""The names that Kineto gives to copies, memsets and kernels on ROCm."""

import re

MEMSET_NAME = "Memset (Device)"
_DIRECTION = re.compile(r"(host|device)_?to_?(host|device)", re.IGNORECASE)
_DESCRIPTOR = re.compile(r" \[clone \.kd\]$|\.kd$")


def copy_name(direction: str, *, between_gpus: bool = False) -> str:
    """Return a copy's name, from a text such as `CopyHostToDevice` or `MEMORY_COPY_HOST_TO_DEVICE`."""
    if not (found := _DIRECTION.search(direction)):
        return "Memcpy (Unknown)"
    source, target = found[1].title(), found[2].title()
    way = "PtoP" if between_gpus and source == target == "Device" else f"{source[0]}to{target[0]}"
    return f"Memcpy {way} ({source} -> {target})"


def kernel_name(symbol: str) -> str:
    """Return the name without the suffix of its kernel descriptor."""
    return _DESCRIPTOR.sub("", symbol)
