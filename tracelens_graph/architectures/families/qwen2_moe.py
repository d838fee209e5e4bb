"""Qwen2-MoE: Qwen2's attention, and experts beside a shared one that has a gate."""

from tracelens_graph.architectures.blocks import Attention, Config, Experts, Model
from tracelens_graph.architectures.families.qwen3_moe import feed_forward

MODEL_TYPES = ("qwen2_moe",)


def read(config: Config) -> Model:
    sliding = config.count("max_window_layers") if config.flag("use_sliding_window") else 0
    windows = config.windows(lambda layer: layer % 2 == 0 and layer < sliding)
    attention = [Attention.of(config, window=w, qkv_bias=config.flag("qkv_bias", True)) for w in windows]
    return Model.of(config, zip(attention, feed_forward(config, experts(config)), strict=True))


def experts(config: Config) -> Experts:
    width = config.count("shared_expert_intermediate_size")
    return Experts.of(config, shared_width=width, has_shared_gate=True, shared_module="mlp.shared_expert")
