"""The built-in categories, each with its colour in plots and the traits that later stages ask about."""

from enum import Flag, auto
from functools import cache
from zlib import crc32


class Trait(Flag):
    NONE = 0
    PRODUCT = auto()  # multiplies by weights
    EXPERTS = auto()  # belongs to a mixture of experts
    ATTENTION = auto()  # mixes the tokens of a request
    NORM = auto()
    HEAVY = auto()  # a small op never launches such a kernel
    ROW_WISE = auto()  # usually runs one block per row
    FUSIBLE = auto()  # a compiler could fuse it with its neighbours
    POOL = auto()  # may take the whole KV cache or state pool as an operand
    MIXED = auto()  # holds many different jobs, which only the kernel's name tells apart


_COLOURS: dict[str, str] = {}  # the same in every report, and alike within a family
_TRAITS: dict[str, Trait] = {}


def _define(name: str, colour: str, traits: Trait = Trait.NONE) -> str:
    _COLOURS[name], _TRAITS[name] = colour, traits
    return name


class Category:
    """The names that tables show. They are plain strings, so that a plugin's category is one like these."""

    GEMM = _define("GEMM", "#3f76c8", Trait.PRODUCT | Trait.HEAVY)
    MOE_FUSED = _define("MoE_fused", "#8460c4", Trait.PRODUCT | Trait.EXPERTS | Trait.HEAVY)
    MOE_UNFUSED = _define("MoE_unfused", "#9d7fd6", Trait.PRODUCT | Trait.EXPERTS | Trait.HEAVY)
    MOE_AUX = _define("MoE_aux", "#c9a8e0", Trait.EXPERTS | Trait.HEAVY | Trait.FUSIBLE | Trait.MIXED)
    SDPA_FWD = _define("SDPA_fwd", "#e2873a", Trait.ATTENTION | Trait.HEAVY | Trait.POOL)
    SDPA_BWD = _define("SDPA_bwd", "#b05f22", Trait.ATTENTION | Trait.HEAVY)
    MLA = _define("MLA", "#e8a13c", Trait.ATTENTION | Trait.HEAVY | Trait.POOL)
    LINEAR_ATTENTION = _define("LinearAttention", "#d9744f", Trait.ATTENTION | Trait.HEAVY | Trait.POOL)
    RMS_NORM = _define("RMSNorm", "#2c9c94", Trait.NORM | Trait.ROW_WISE | Trait.FUSIBLE)
    NORM = _define("Norm", "#58bdb4", Trait.NORM | Trait.ROW_WISE | Trait.FUSIBLE)
    QUANT = _define("GroupQuant", "#94d2cf", Trait.FUSIBLE)
    ROPE = _define("RoPE", "#e6c84f", Trait.ROW_WISE | Trait.FUSIBLE | Trait.POOL)
    KV_CACHE = _define("KVCache", "#b89b3e", Trait.ROW_WISE | Trait.FUSIBLE | Trait.POOL)
    CONV = _define("Conv", "#6bb1e3", Trait.HEAVY)
    COMMUNICATION = _define("Communication", "#cf4f52", Trait.HEAVY | Trait.MIXED)
    ELEMENTWISE = _define("elementwise", "#6cae58", Trait.ROW_WISE | Trait.FUSIBLE | Trait.MIXED)
    REDUCE = _define("reduce", "#d1749f", Trait.ROW_WISE | Trait.FUSIBLE | Trait.MIXED)
    MEMORY = _define("memory", "#9c8571", Trait.FUSIBLE | Trait.MIXED)
    INDEX = _define("index", "#a9bd62", Trait.ROW_WISE | Trait.FUSIBLE | Trait.POOL | Trait.MIXED)
    SAMPLING = _define("sampling", "#e9a9b6", Trait.ROW_WISE | Trait.MIXED)
    OPTIMIZER = _define("optimizer", "#4c7f62")
    OTHER = _define("other", "#8a929e", Trait.MIXED)


CATEGORIES = tuple(_TRAITS)


def colour_of(category: str) -> str:
    """Return the category's colour in plots. A plugin's category gets a hue that its name decides."""
    return _COLOURS.get(category) or f"hsl({crc32(category.encode()) % 360},55%,55%)"


@cache
def categories_with(traits: Trait) -> frozenset[str]:
    """The built-in categories that have any of these traits."""
    return frozenset(name for name, own in _TRAITS.items() if own & traits)
