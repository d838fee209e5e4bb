"""Granite 4: Mamba 2 layers with attention among them, each with a shared MLP and perhaps experts beside it."""

from tracelens_graph.architectures.blocks import Attention, Block, Config, Experts, Mamba2, Mlp, Model
from tracelens_graph.architectures.blocks.recurrent import state_dtype

MODEL_TYPES = ("granitemoehybrid",)


def read(config: Config) -> Model:
    heads = config.size("mamba_n_heads")
    mamba = Mamba2(
        hidden=config.hidden,
        heads=heads,
        key_heads=config.size("mamba_n_groups"),
        key_dim=config.size("mamba_d_state"),
        value_dim=max(config.size("mamba_expand", 2) * config.hidden // heads, 1),
        conv_width=config.size("mamba_d_conv", 4, least=2),
        chunk=config.size("mamba_chunk_size", 256),
        state=state_dtype(config),
    )
    rotary = {} if config.text("position_embedding_type") == "rope" else {"rotary": 0}
    kinds: dict[str, Block] = {"linear_attention": mamba, "full_attention": Attention.of(config, **rotary)}
    mixers = config.per_layer(config.first("layer_types", "layers_block_type"), kinds, lambda _: "linear_attention")
    block: Block
    if config.count("num_local_experts"):
        modules = {"module": "block_sparse_moe", "shared_module": "shared_mlp"}
        block = Experts.of(
            config, "intermediate_size", shared_width=config.count("shared_intermediate_size"), **modules
        )
    else:
        block = Mlp.of(config, "shared_intermediate_size", module="shared_mlp")
    return Model.of(config, [(mixer, block) for mixer in mixers])
