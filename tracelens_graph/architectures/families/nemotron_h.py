"""Nemotron-H: each layer is one block, of Mamba 2, attention, an MLP or experts. The last two have no gate."""

from perf_models import DType
from tracelens_graph.architectures.blocks import Attention, Block, Config, Experts, Mamba2, Mlp, Model
from tracelens_graph.architectures.blocks.recurrent import state_dtype

MODEL_TYPES = ("nemotron_h",)
_LETTERS = {"m": "linear_attention", "*": "full_attention", "-": "mlp", "e": "moe"}


def read(config: Config) -> Model:
    field = config.first("layers_block_type", "layer_types", "hybrid_override_pattern")
    if field == "hybrid_override_pattern":
        config = Config(config.path, {**config.values, field: [_LETTERS.get(own, own) for own in config.text(field)]})
    if not config.listed(field):
        raise config.error("the field 'hybrid_override_pattern' is missing")
    config = config.with_defaults(num_hidden_layers=len(config.listed(field)))
    kinds = {"linear_attention": _mamba, "full_attention": _attention, "mlp": _mlp, "moe": _experts}
    return Model.of(config, [[build(config)] for build in config.per_layer(field, kinds, str)])


def _mamba(config: Config) -> Block:
    return Mamba2(
        hidden=config.hidden,
        heads=config.size("mamba_num_heads"),
        key_heads=config.size(config.first("n_groups", "mamba_n_groups")),
        key_dim=config.size("ssm_state_size"),
        value_dim=config.size("mamba_head_dim"),
        conv_width=config.size(config.first("conv_kernel", "mamba_d_conv"), 4, least=2),
        chunk=config.size(config.first("chunk_size", "mamba_chunk_size"), 128),
        state=state_dtype(config) or DType.FP32,
        module="mixer",
    )


def _attention(config: Config) -> Block:
    return Attention.of(config, rotary=0, window=config.count("sliding_window"), module="mixer")


def _mlp(config: Config) -> Block:
    return Mlp.of(config, gated=False, module="mixer")


def _experts(config: Config) -> Block:
    shared = config.count("moe_shared_expert_intermediate_size") * config.size("n_shared_experts", 1, least=0)
    modules = {"module": "mixer", "shared_module": "mixer.shared_experts"}
    return Experts.of(config, gated=False, shared_width=shared, latent=config.count("moe_latent_size"), **modules)
