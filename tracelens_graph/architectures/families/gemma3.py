"""Gemma 3: norms of Q and K and around each block, and full attention in every sixth layer."""

from tracelens_graph.architectures.blocks import Attention, Config, Mlp, Model

MODEL_TYPES = ("gemma3",)


def read(config: Config) -> Model:
    config = config.with_defaults(
        vocab_size=262208, num_attention_heads=8, num_key_value_heads=4, head_dim=256, sliding_window=4096
    )
    every = config.size("sliding_window_pattern", 6)
    windows = config.windows(lambda layer: (layer + 1) % every > 0)
    layers = [(Attention.of(config, window=window, qk_norm=True), Mlp.of(config)) for window in windows]
    return Model.of(config, layers, post_norm=True)
