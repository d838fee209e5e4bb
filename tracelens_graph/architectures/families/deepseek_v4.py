"""DeepSeek V4: compressed attention, experts in every layer, and several residual streams."""

from tracelens_graph.architectures.blocks import CompressedAttention, Config, Experts, KeyIndexer, Model
from tracelens_graph.architectures.blocks.attention import rotary_share

MODEL_TYPES = ("deepseek_v4",)
_INDEXED, _DENSE = 4, 128  # the compression of layers with an indexer, and of those without


def read(config: Config) -> Model:
    is_converted = config.text("model_type") == "deepseek_ref"  # SGLang's copies, whose experts are FP8
    config = config.with_defaults(expert_dtype="fp8" if is_converted else "fp4", partial_rotary_factor=1 / 8)
    head_dim = config.size("head_dim")
    attention = [
        CompressedAttention(
            hidden=config.hidden,
            heads=config.size("num_attention_heads"),
            head_dim=head_dim,
            rotary=config.size("qk_rope_head_dim", int(head_dim * rotary_share(config))),
            q_rank=config.size("q_lora_rank"),
            o_groups=config.size("o_groups"),
            o_rank=config.size("o_lora_rank"),
            window=config.size("sliding_window"),
            compression=ratio,
            indexer=KeyIndexer.of(config) if ratio == _INDEXED else None,
        )
        for ratio in _compression(config)
    ]
    experts = Experts.of(config, module="ffn", shared_module="ffn.shared_experts")
    return Model.of(config, [(own, experts) for own in attention], streams=config.size("hc_mult", 4))


def _compression(config: Config) -> list[int]:
    if config.has("compress_ratios"):
        return config.per_layer("compress_ratios", {"0": 0, "1": 0, "4": _INDEXED, "128": _DENSE}, str)
    kinds = {"heavily_compressed_attention": _DENSE, "compressed_sparse_attention": _INDEXED, "sliding_attention": 0}
    return config.per_layer("layer_types", kinds, lambda layer: list(kinds)[layer > 2 and layer % 2])
