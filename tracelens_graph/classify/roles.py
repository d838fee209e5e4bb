"""What a kernel does in a model's layer, as far as its name tells."""

import re
from enum import Enum

from tracelens_graph.classify.categories import Category


class Role(Enum):
    """Each value is one letter, so that a run of kernels spells a word that patterns can match."""

    GEMM = "G"
    EXPERTS = "E"
    ATTENTION = "A"
    RECURRENT = "L"
    GEMM_HELPER = "g"
    ATTENTION_HELPER = "h"
    NORM = "N"
    COMPILED_NORM = "I"
    NORM_PIECE = "Z"  # the mean or the inverse root of a norm that runs as separate ops
    ACTIVATION = "a"
    ROPE = "R"
    CACHE = "K"
    QUANT = "Q"
    ROUTING = "r"
    INDEX = "i"
    COLLECTIVE = "C"
    SAMPLING = "S"
    UNKNOWN = "?"  # a compiled or fused kernel, which may hold a norm or an activation
    OTHER = "."
    COPY = " "


# The role of a main kernel, and of its helpers.
_BY_CATEGORY = {
    Category.GEMM: (Role.GEMM, Role.GEMM_HELPER),
    Category.MOE_FUSED: (Role.EXPERTS, Role.GEMM_HELPER),
    Category.MOE_UNFUSED: (Role.EXPERTS, Role.GEMM_HELPER),
    Category.SDPA_FWD: (Role.ATTENTION, Role.ATTENTION_HELPER),
    Category.MLA: (Role.ATTENTION, Role.ATTENTION_HELPER),
    Category.LINEAR_ATTENTION: (Role.RECURRENT, Role.RECURRENT),
}
# A category (None for any), a pattern in the short name, and the role. The first row that fits decides.
_BY_NAME = (
    (Category.MEMORY, "", Role.COPY),
    (Category.COMMUNICATION, "", Role.COLLECTIVE),
    (Category.SAMPLING, "", Role.SAMPLING),
    (Category.REDUCE, "argmax", Role.SAMPLING),
    (Category.RMS_NORM, "^triton_(red|per)", Role.COMPILED_NORM),
    (Category.ELEMENTWISE, "silu|gelu|glu|relu|act_and_mul|activation", Role.ACTIVATION),
    (None, "^triton_", Role.UNKNOWN),
    (Category.RMS_NORM, "", Role.NORM),
    (Category.NORM, "", Role.NORM),
    (Category.ELEMENTWISE, "rsqrt", Role.NORM_PIECE),
    (Category.REDUCE, "mean", Role.NORM_PIECE),
    (None, "(?<!re)norm(?!al)|rms", Role.UNKNOWN),
    (Category.OTHER, "", Role.UNKNOWN),
    (Category.ROPE, "", Role.ROPE),
    (Category.KV_CACHE, "indices|indptr|table|slot|splits", Role.OTHER),
    (Category.KV_CACHE, "", Role.CACHE),
    (Category.QUANT, "", Role.QUANT),
    (Category.MOE_AUX, "", Role.ROUTING),
    (Category.REDUCE, "topk", Role.ROUTING),
    (Category.INDEX, "gather_kernel|index_?select|embedding", Role.INDEX),
)


def role_of(category: str, helper: bool, short_name: str) -> Role:
    if category in _BY_CATEGORY:
        return _BY_CATEGORY[category][helper]
    text = short_name.lower()
    fitting = (role for own, pattern, role in _BY_NAME if own in (None, category) and re.search(pattern, text))
    return next(fitting, Role.OTHER)
