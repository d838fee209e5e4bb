"""Llama 4: attention within chunks, every fourth layer global and without RoPE, and a shared expert."""

from tracelens_graph.architectures.blocks import Attention, Config, Experts, Mlp, Model

MODEL_TYPES = ("llama4",)


def read(config: Config) -> Model:
    config = config.with_defaults(attention_chunk_size=8192)
    chunk, every = config.count("attention_chunk_size"), config.size("no_rope_layer_interval", 4)
    local = Attention.of(config, window=chunk, is_chunked=chunk > 0, qk_norm=config.flag("use_qk_norm", True))
    kinds = {"1": local, "0": Attention.of(config, rotary=0)}
    attention = config.per_layer("no_rope_layers", kinds, lambda layer: "1" if (layer + 1) % every else "0")
    modules = {"module": "feed_forward", "shared_module": "feed_forward.shared_expert"}
    experts = Experts.of(config, "intermediate_size", shared_width=config.size("intermediate_size"), **modules)
    step = config.size("interleave_moe_layer_step", 1, least=0)
    blocks = [
        experts if step and (layer + 1) % step == 0 else Mlp.of(config, "intermediate_size_mlp", module="feed_forward")
        for layer in config.layers
    ]
    return Model.of(config, zip(attention, blocks, strict=True))
