"""OLMo 3: norms of Q and K, a norm after each block and none before, and full attention in every fourth layer."""

from tracelens_graph.architectures.blocks import Attention, Config, Mlp, Model

MODEL_TYPES = ("olmo3",)


def read(config: Config) -> Model:
    kv_heads = config.size(config.first("num_key_value_heads", "num_attention_heads"))
    windows = config.with_defaults(sliding_window=4096).windows(lambda layer: (layer + 1) % 4 > 0)
    layers = [(Attention.of(config, kv_heads=kv_heads, window=w, qk_norm=True), Mlp.of(config)) for w in windows]
    return Model.of(config, layers, pre_norm=False, post_norm=True)
