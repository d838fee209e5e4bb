"""What a plugin builds a model family from. docs/plugins.md lists the members that stay as they are."""

from tracelens_graph.architectures.blocks import Attention, Config, Experts, LatentAttention, Mlp, Model

__all__ = ["Attention", "Config", "Experts", "LatentAttention", "Mlp", "Model"]
