"""Phi-3 and Phi-4: Llama's layers, each with the sliding window if there is one."""

from tracelens_graph.architectures.blocks import Attention, Config, Mlp, Model

MODEL_TYPES = ("phi3",)


def read(config: Config) -> Model:
    kv_heads = config.size(config.first("num_key_value_heads", "num_attention_heads"))
    windows = config.windows(lambda _: True)
    return Model.of(config, [(Attention.of(config, kv_heads=kv_heads, window=w), Mlp.of(config)) for w in windows])
