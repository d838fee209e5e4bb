"""Qwen3-Next and Qwen3.5: gated delta layers, with gated full attention among them."""

from tracelens_graph.architectures.blocks import Attention, Block, Config, GatedDelta, Mlp, Model
from tracelens_graph.architectures.families.qwen2_moe import experts
from tracelens_graph.architectures.families.qwen3_moe import feed_forward

MODEL_TYPES = ("qwen3_next", "qwen3_5", "qwen3_5_moe")


def read(config: Config) -> Model:
    config = config.with_defaults(partial_rotary_factor=0.25, head_dim=256)
    attention = Attention.of(config, qk_norm=True, gated=config.flag("attn_output_gate", True))
    kinds: dict[str, Block] = {"linear_attention": GatedDelta.of(config), "full_attention": attention}
    every = config.size("full_attention_interval", 4)
    mixers = config.per_layer("layer_types", kinds, lambda layer: list(kinds)[(layer + 1) % every == 0])
    if config.count("num_experts"):
        return Model.of(config, zip(mixers, feed_forward(config, experts(config)), strict=True))
    return Model.of(config, [(mixer, Mlp.of(config)) for mixer in mixers])
