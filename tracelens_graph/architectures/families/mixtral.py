"""Mixtral: Mistral's attention, and experts in every layer."""

from tracelens_graph.architectures.blocks import Attention, Config, Experts, Model

MODEL_TYPES = ("mixtral",)


def read(config: Config) -> Model:
    experts = Experts.of(config, "intermediate_size", module="block_sparse_moe")
    return Model.of(config, [(Attention.of(config, window=w), experts) for w in config.windows(lambda _: True)])
