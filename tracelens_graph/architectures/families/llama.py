"""Llama: plain attention and a dense MLP."""

from tracelens_graph.architectures.blocks import Attention, Config, Mlp, Model

MODEL_TYPES = ("llama",)


def read(config: Config) -> Model:
    heads = config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads, most=heads)  # older configs leave it out
    return Model.of(
        config, [(Attention.of(config, kv_heads=kv_heads, window=w), Mlp.of(config)) for w in config.windows()]
    )
