"""Which collective a name stands for, and over how many ranks."""

import re

_KINDS = {
    "reduce_scatter": "reduce_?scatter",
    "all_reduce": "all_?reduce|cross_device_reduce|custom_ar",
    "all_gather": "all_?gather",
    "all_to_all": "all_?to_?all|a2a|dispatch|deep_ep",
    "broadcast": "broadcast",
    "send_recv": "send|recv",
    "gather": "^gather",
    "scatter": "^scatter",
    "reduce": "^reduce",
}
# The servers' own all-reduce is compiled for a number of ranks: the template argument after the element type.
_RANKS = re.compile(r"cross_device_reduce\w*?(?:<[^,<>]+, ?(?:\(int\))?|I\w+?Li)([1-9]\d?)[,>E]")


def read_collective(name: str) -> str | None:
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, name.lower())), None)


def read_ranks(name: str) -> int | None:
    """Reads mangled names too, since a demangler may not know the element type's code."""
    found = _RANKS.search(name)
    return int(found[1]) if found else None
