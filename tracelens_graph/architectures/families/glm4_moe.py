"""GLM-4.5 to 4.7: grouped-query attention, and DeepSeek's dense layers and experts."""

from tracelens_graph.architectures.blocks import Attention, Config, Model
from tracelens_graph.architectures.families.deepseek_v2 import feed_forward

MODEL_TYPES = ("glm4_moe", "glm4v_moe")


def read(config: Config) -> Model:
    config = config.with_defaults(partial_rotary_factor=0.5)
    attention = Attention.of(config, qk_norm=config.flag("use_qk_norm"), o_bias=False)
    return Model.of(config, [(attention, block) for block in feed_forward(config)])
