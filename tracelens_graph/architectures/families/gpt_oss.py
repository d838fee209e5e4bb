"""gpt-oss: biases throughout, experts, and a sliding window in every other layer."""

from tracelens_graph.architectures.blocks import Attention, Config, Experts, Model

MODEL_TYPES = ("gpt_oss",)


def read(config: Config) -> Model:
    experts = Experts.of(config, "intermediate_size", router_bias=True)
    fixed = {"head_dim": config.size("head_dim"), "qkv_bias": True, "o_bias": True}
    windows = config.windows(lambda layer: layer % 2 == 0)
    return Model.of(config, [(Attention.of(config, window=window, **fixed), experts) for window in windows])
