"""Qwen3: attention with norms of Q and K, and a dense MLP."""

from tracelens_graph.architectures.blocks import Attention, Config, Mlp, Model
from tracelens_graph.architectures.families.qwen2 import windows

MODEL_TYPES = ("qwen3", "qwen3_vl")


def read(config: Config) -> Model:
    head_dim, mlp = config.size("head_dim"), Mlp.of(config)
    layers = [(Attention.of(config, head_dim=head_dim, window=w, qk_norm=True), mlp) for w in windows(config)]
    return Model.of(config, layers)
