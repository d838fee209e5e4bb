"""DeepSeek V2 and V3, Kimi K2 and GLM-4.7-Flash: latent attention, and experts after some dense layers."""

from typing import Any

from tracelens_graph.architectures.blocks import Block, Config, Experts, LatentAttention, Mlp, Model

MODEL_TYPES = ("deepseek_v2", "deepseek_v3", "kimi_k2", "glm4_moe_lite")


def read(config: Config) -> Model:
    return Model.of(config, [(LatentAttention.of(config), block) for block in feed_forward(config)])


def feed_forward(config: Config, **of_experts: Any) -> list[Block]:
    """Each layer's dense MLP or experts."""

    def kind(layer: int) -> str:
        is_dense = layer < config.size("first_k_dense_replace", least=0) or layer % config.size("moe_layer_freq", 1)
        return "dense" if is_dense else "sparse"

    sparse = config.per_layer("mlp_layer_types", {"dense": False, "sparse": True}, kind)
    return [Experts.of(config, **of_experts) if own else Mlp.of(config) for own in sparse]
