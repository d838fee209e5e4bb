"""Facts from the top-level keys of a trace."""

from typing import Any

PROFILER_KEY = "tracelens_graph_profiler"  # the profiler's name; absent in Kineto's traces


def distributed(metadata: dict[str, Any], key: str) -> int | None:
    """Return a number from `distributedInfo`, such as `rank` or `world_size`."""
    info = metadata.get("distributedInfo")
    value = info.get(key) if isinstance(info, dict) else None
    return value if isinstance(value, int) and 0 <= value < 1 << 31 else None


def group_sizes(metadata: dict[str, Any]) -> list[int]:
    """Return the size of each process group that `distributedInfo` lists."""
    groups = _entries(metadata.get("distributedInfo"), "pg_config")
    return [size for group in groups if isinstance(size := group.get("pg_size"), int)]


def listed_gpus(metadata: object) -> list[dict[str, Any]]:
    return _entries(metadata, "deviceProperties")


def compute_units(metadata: dict[str, Any]) -> int | None:
    """Return the SMs or compute units of the first GPU that the trace lists."""
    counts = (gpu.get("numSms") for gpu in listed_gpus(metadata))
    return next((count for count in counts if isinstance(count, int) and count > 0), None)


def _entries(parent: object, key: str) -> list[dict[str, Any]]:
    listed = parent.get(key) if isinstance(parent, dict) else None
    return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
