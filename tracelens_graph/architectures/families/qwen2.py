"""Qwen2: attention with biases for Q, K and V, and a dense MLP."""

from tracelens_graph.architectures.blocks import Attention, Config, Mlp, Model

MODEL_TYPES = ("qwen2", "qwen2_vl", "qwen2_5_vl")


def read(config: Config) -> Model:
    return Model.of(config, [(Attention.of(config, window=w, qkv_bias=True), Mlp.of(config)) for w in windows(config)])


def windows(config: Config) -> list[int]:
    """Return each layer's window, or 0. With `use_sliding_window`, the layers from `max_window_layers` on have one."""
    is_on = config.flag("use_sliding_window")
    return config.windows(lambda layer: is_on and layer >= config.size("max_window_layers", least=0))
