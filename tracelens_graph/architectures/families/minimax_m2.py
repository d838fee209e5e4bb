"""MiniMax-M2: norms of Q and K over all heads, RoPE on a part of each head, and experts in every layer."""

from tracelens_graph.architectures.blocks import Attention, Config, Experts, Model

MODEL_TYPES = ("minimax_m2",)


def read(config: Config) -> Model:
    rotary = {"rotary": config.size("rotary_dim")} if config.has("rotary_dim") else {}
    attention = Attention.of(config, qk_norm=True, o_bias=False, **rotary)
    experts = Experts.of(config, "intermediate_size", module="block_sparse_moe")
    return Model.of(config, [(attention, experts) for _ in config.layers])
