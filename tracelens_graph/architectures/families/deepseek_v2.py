"""DeepSeek V2 and V3, and Kimi K2: latent attention, and routed and shared experts after some dense layers."""

from tracelens_graph.architectures.blocks import Block, Config, Experts, LatentAttention, Mlp, Model

MODEL_TYPES = ("deepseek_v2", "deepseek_v3", "kimi_k2")


def read(config: Config) -> Model:
    return Model.of(config, [(LatentAttention.of(config), block) for block in feed_forward(config)])


def feed_forward(config: Config) -> list[Block]:
    """Each layer's dense MLP or experts."""
    dense, step = config.size("first_k_dense_replace", least=0), config.size("moe_layer_freq", 1)
    return [Mlp.of(config) if layer < dense or layer % step else Experts.of(config) for layer in config.layers]
