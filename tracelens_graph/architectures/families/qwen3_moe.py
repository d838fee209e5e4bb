"""Qwen3-MoE: Qwen3's attention, and experts in all but some layers."""

from tracelens_graph.architectures.blocks import Attention, Block, Config, Experts, Mlp, Model

MODEL_TYPES = ("qwen3_moe", "qwen3_vl_moe")


def read(config: Config) -> Model:
    windows = config.windows(lambda _: config.flag("use_sliding_window"))
    attention = [Attention.of(config, window=window, qk_norm=True) for window in windows]
    return Model.of(config, zip(attention, feed_forward(config, Experts.of(config)), strict=True))


def feed_forward(config: Config, experts: Experts) -> list[Block]:
    """Each layer's experts or dense MLP."""
    dense, step = config.numbers("mlp_only_layers"), config.size("decoder_sparse_step", 1)
    return [Mlp.of(config) if layer in dense or (layer + 1) % step else experts for layer in config.layers]
