"""Facts from the top-level keys of a trace."""

from typing import Any


def distributed(metadata: dict[str, Any], key: str) -> int | None:
    """Return a number from `distributedInfo`, such as `rank` or `world_size`."""
    info = metadata.get("distributedInfo")
    value = info.get(key) if isinstance(info, dict) else None
    return value if isinstance(value, int) and 0 <= value < 1 << 31 else None
