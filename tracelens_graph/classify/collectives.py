"""Which collective a name stands for, and over how many ranks."""

import re

_KINDS = {
    "reduce_scatter": "reduce_?scatter(?!_cross_device_store)",  # that one is the first half of AITER's all-reduce
    "all_reduce": "all_?reduce|cross_device_(reduce|store)|custom_ar",
    "all_gather": "all_?gather",
    "all_to_all": "all_?to_?all|a2a|dispatch|deep_ep",
    "broadcast": "broadcast",
    "send_recv": "send|recv",
    "gather": "^gather",
    "scatter": "^scatter",
    "reduce": "^reduce",
}
# These all-reduces are compiled for a number of ranks, which is their first integer template argument.
_RANKS = re.compile(
    r"(?:cross_device_(?:reduce|store)|allreduce_fusion_kernel|[sS]hotAll[rR]educe(?:Fusion)?Kernel)\w*?"
    r"(?:<(?:[^<>]*?, ?)??(?:\((?:int|unsigned \w+)\))?|I\w*?L[hij])([1-9]\d?)u?[,>E]"
)


def read_collective(name: str) -> str | None:
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, name.lower())), None)


def read_ranks(name: str) -> int | None:
    """Return the ranks that an all-reduce was compiled for. The name may be mangled, since demangling can fail."""
    found = _RANKS.search(name)
    return int(found[1]) if found else None
