"""What a kernel does in a model's layer, as far as its name tells."""

import re
from enum import Enum

from tracelens_graph.classify.categories import Category, Trait, categories_with


class Role(Enum):
    """Each value is one letter, so that a run of kernels spells a word that patterns can match."""

    GEMM = "G"
    EXPERTS = "E"
    ATTENTION = "A"
    INDEXER = "x"  # scores the cached tokens for a sparse attention
    RECURRENT = "L"
    CAUSAL_CONV = "c"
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
    EXPERTS_SUM = "s"
    INDEX = "i"
    STREAM_MIXING = "m"  # mixes several residual streams: hyper-connections and attention residuals
    COLLECTIVE = "C"
    SAMPLING = "S"
    UNKNOWN = "?"  # a compiled or fused kernel, which may hold a norm or an activation
    OTHER = "."
    COPY = " "


# The roles of helpers. Those of other categories have none.
_HELPERS = {
    **dict.fromkeys(categories_with(Trait.PRODUCT), Role.GEMM_HELPER),
    **dict.fromkeys(categories_with(Trait.ATTENTION), Role.ATTENTION_HELPER),
}
# A category (None for any), a pattern in the short name, and the role. The first row that fits decides.
_MAIN = (
    (None, "(^|_)(mhc|hc_prenorm|attn_res)(_|$)", Role.STREAM_MIXING),
    (Category.GEMM, "", Role.GEMM),
    (Category.MOE_FUSED, "", Role.EXPERTS),
    (Category.MOE_UNFUSED, "", Role.EXPERTS),
    (Category.SDPA_FWD, "index_score", Role.INDEXER),
    (Category.SDPA_FWD, "", Role.ATTENTION),
    (Category.MLA, "mqa_logits|indexer", Role.INDEXER),
    (Category.MLA, "", Role.ATTENTION),
    (Category.LINEAR_ATTENTION, "conv1d|short_conv", Role.CAUSAL_CONV),
    (Category.LINEAR_ATTENTION, "", Role.RECURRENT),
    (Category.MEMORY, "", Role.COPY),
    (Category.COMMUNICATION, "", Role.COLLECTIVE),
    (Category.SAMPLING, "", Role.SAMPLING),
    (Category.REDUCE, "argmax", Role.SAMPLING),
    (Category.RMS_NORM, "^triton_(red|per)", Role.COMPILED_NORM),
    (Category.ELEMENTWISE, "silu|gelu|glu|relu|act_and_mul|activation", Role.ACTIVATION),
    (None, "^triton_", Role.UNKNOWN),
    (Category.RMS_NORM, "", Role.NORM),
    (Category.NORM, "l2_?norm", Role.OTHER),  # of a recurrent layer's queries and keys
    (Category.NORM, "", Role.NORM),
    (Category.ELEMENTWISE, "rsqrt", Role.NORM_PIECE),
    (Category.REDUCE, "mean", Role.NORM_PIECE),
    (None, "(?<!re)norm(?!al)|rms", Role.UNKNOWN),
    (Category.OTHER, "", Role.UNKNOWN),
    (None, "indexer", Role.OTHER),  # its RoPE and its cache are not the attention's
    (Category.ROPE, "", Role.ROPE),
    (Category.KV_CACHE, "indices|indptr|table|slot|splits|_locs?|req_to_token|zero", Role.OTHER),
    (Category.KV_CACHE, "", Role.CACHE),
    (Category.QUANT, "", Role.QUANT),
    (Category.MOE_AUX, "moe_?sum|finalize|reduce_grouped|ep_gather|unpermute|post_reorder", Role.EXPERTS_SUM),
    (Category.MOE_AUX, "", Role.ROUTING),
    (Category.REDUCE, "topk", Role.ROUTING),
    (Category.INDEX, "gather_kernel|index_?select|embedding", Role.INDEX),
)


def role_of(category: str, helper: bool, short_name: str) -> Role:
    if helper:
        return _HELPERS.get(category, Role.OTHER)
    text = short_name.lower()
    fitting = (role for own, pattern, role in _MAIN if own in (None, category) and re.search(pattern, text))
    return next(fitting, Role.OTHER)
