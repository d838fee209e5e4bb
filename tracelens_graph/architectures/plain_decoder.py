"""The guess for a family that no file knows: attention and a gated MLP or experts, from the usual fields."""

from tracelens_graph.architectures.blocks import Attention, Block, Config, Experts, LatentAttention, Mlp, Model
from tracelens_graph.architectures.blocks.experts import COUNTS


def read(config: Config, name: str) -> Model:
    """The model, marked as guessed, so that it is used only where the trace's kernels confirm it."""
    heads = config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads, most=heads)
    # Families differ in which layers slide, so only `layer_types` tells.
    may_slide = config.count("sliding_window") and config.flag("use_sliding_window", True)
    is_open = may_slide and not config.listed("layer_types")
    layers = []
    for layer, window in enumerate(config.windows()):
        attention: Block = Attention.of(config, kv_heads=kv_heads, window=None if is_open else window, qk_norm=None)
        if config.has("kv_lora_rank") and not config.has("index_topk"):
            attention = LatentAttention.of(config)
        layers.append((attention, _feed_forward(config, layer)))
    return Model.of(config, layers, guessed=name, unusual=_unusual_field(config, kv_heads))


def _unusual_field(config: Config, kv_heads: int) -> str:
    """Return a field that changes a width or the keys read, which the order of the kernels would not show."""
    usual = {
        "v_head_dim": config.values.get("v_head_dim" if config.has("kv_lora_rank") else "head_dim"),
        "dense_intermediate_size": config.values.get("intermediate_size"),
        "swa_num_key_value_heads": kv_heads,
        **dict.fromkeys(("num_attention_groups", "num_kv_heads", "multi_query_group_num"), kv_heads),
        **dict.fromkeys(("attention_output_gate", "attn_output_gate", "index_topk", "sparse_attention_config")),
    }
    return next((name for name, value in usual.items() if config.values.get(name) not in (None, False, value)), "")


def _feed_forward(config: Config, layer: int) -> Block:
    if config.count(config.first(*COUNTS)) < 2 or layer < config.count("first_k_dense_replace"):
        return Mlp.of(config)
    return Experts.of(config, config.first("moe_intermediate_size", "intermediate_size"))
