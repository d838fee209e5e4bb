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
    info = metadata.get("distributedInfo")
    listed = info.get("pg_config") if isinstance(info, dict) else None
    sizes = [group.get("pg_size") for group in listed if isinstance(group, dict)] if isinstance(listed, list) else []
    return [size for size in sizes if isinstance(size, int)]


def compute_units(metadata: dict[str, Any]) -> int | None:
    """Return the SMs or compute units of the first GPU that the trace lists."""
    listed = metadata.get("deviceProperties")
    counts = [gpu.get("numSms") for gpu in listed if isinstance(gpu, dict)] if isinstance(listed, list) else []
    return next((count for count in counts if isinstance(count, int) and count > 0), None)
