"""Kimi Linear and Kimi K3: KDA layers with latent attention among them. K3's experts work in a narrower width."""

from perf_models import DType
from tracelens_graph.architectures.blocks import Block, Config, KeyIndexer, KimiDelta, LatentAttention, Model
from tracelens_graph.architectures.families.deepseek_v2 import feed_forward

MODEL_TYPES = ("kimi_linear", "kimi_k3")


def read(config: Config) -> Model:
    linear = config.nested("linear_attn_config")
    heads = linear.size("num_heads") if linear.values else config.size("linear_num_heads")
    width = linear.size("head_dim") if linear.values else config.size("linear_head_dim")
    delta = KimiDelta(
        hidden=config.hidden,
        heads=heads,
        key_heads=heads,
        key_dim=width,
        value_dim=width,
        conv_width=linear.size("short_conv_kernel_size", config.size("linear_conv_kernel_dim", 4), least=2),
        state=DType.FP32,
        has_full_gate=linear.flag("use_full_rank_gate"),
    )
    kinds = {"full_attention": False, "linear_attention": True}
    listed = linear.numbers("kda_layers")  # from 1
    is_linear = config.per_layer("layer_types", kinds, lambda layer: list(kinds)[layer + 1 in listed])
    mixers: list[Block] = [delta if own else _attention(config, layer) for layer, own in enumerate(is_linear)]
    modules = {"module": "block_sparse_moe", "shared_module": "block_sparse_moe.shared_experts"}
    latent = config.count("routed_expert_hidden_size")
    blocks = feed_forward(config.with_defaults(first_k_dense_replace=0), latent=latent, **modules)
    return Model.of(config, zip(mixers, blocks, strict=True))


def _attention(config: Config, layer: int) -> LatentAttention:
    sparse = config.nested("dsa_config").with_defaults(index_topk=2048, index_head_dim=64, index_num_heads=16)
    indexer = KeyIndexer.of(sparse) if layer + 1 in sparse.numbers("dsa_layers") else None
    gated, top_k = config.flag("mla_use_output_gate"), indexer.top_k if indexer else 0
    return LatentAttention.of(config, rotary=0, gated=gated, top_k=top_k, indexer=indexer)
