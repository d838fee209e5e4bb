"""Mistral: Llama's layers, each with the sliding window if there is one."""

from tracelens_graph.architectures.blocks import Attention, Config, Mlp, Model

MODEL_TYPES = ("mistral", "ministral")


def read(config: Config) -> Model:
    return Model.of(config, [(Attention.of(config, window=w), Mlp.of(config)) for w in config.windows(lambda _: True)])
