"""Gemma 4: wider heads in the full-attention layers, experts after the MLP, and an input for each layer."""

from tracelens_graph.architectures.blocks import Attention, Block, Config, Experts, Mlp, Model

MODEL_TYPES = ("gemma4", "gemma4_unified")


def read(config: Config) -> Model:
    config = config.with_defaults(vocab_size=262144, head_dim=256, sliding_window=512)
    last, sharing = config.layers[-1], config.count("num_kv_shared_layers")
    layers = []
    for layer, window in enumerate(config.windows(lambda layer: (layer + 1) % 6 > 0 and layer != last)):
        is_wide = config.flag("use_double_wide_mlp") and layer > last - sharing
        width = config.size("intermediate_size") * (1 + is_wide)
        blocks: list[Block] = [_attention(config, layer, window), Mlp(hidden=config.hidden, width=width)]
        if config.flag(config.first("enable_moe_block", "use_second_mlp_block")):
            field = config.first("moe_intermediate_size", "expert_intermediate_size")
            blocks.append(Experts.of(config, field, has_own_norm=True, module="moe"))
        if config.count("hidden_size_per_layer_input"):  # a gate for the layer's own embedding, and its projection
            own = Mlp.of(config, "hidden_size_per_layer_input", gated=False, is_replicated=True, module="per_layer")
            blocks.append(own)
        layers.append(blocks)
    return Model.of(config, layers, post_norm=True)


def _attention(config: Config, layer: int, window: int) -> Attention:
    head_dim, kv_heads = config.size("head_dim"), config.size("num_key_value_heads")
    if not window:
        head_dim = config.size("global_head_dim", head_dim if config.has("per_layer_config") else 512)
    if not window and config.flag("attention_k_eq_v"):
        kv_heads = config.size("num_global_key_value_heads", kv_heads)
    # Newer files list what differs for each layer.
    listed = config.nested("per_layer_config")
    own = listed.nested(next((key for key in listed.values if key.isdecimal() and int(key) == layer), ""))
    head_dim, kv_heads = own.size("head_dim", head_dim), own.size("num_key_value_heads", kv_heads)
    return Attention.of(config, head_dim=head_dim, kv_heads=kv_heads, window=window, qk_norm=True)
