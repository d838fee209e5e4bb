"""DeepSeek V3.2 and GLM-5: DeepSeek V3's layers with sparse attention. Some layers share an indexer."""

from tracelens_graph.architectures.blocks import Config, KeyIndexer, LatentAttention, Model
from tracelens_graph.architectures.families.deepseek_v2 import feed_forward

MODEL_TYPES = ("deepseek_v32", "glm_moe_dsa")


def read(config: Config) -> Model:
    indexer, pattern = KeyIndexer.of(config), config.text("index_topk_pattern")
    every, offset = config.size("index_topk_freq", 1), config.size("index_skip_topk_offset", 2, least=0)

    def kind(layer: int) -> str:
        is_shared = pattern[layer : layer + 1] == "s" if pattern.isalpha() else max(layer - offset + 1, 0) % every
        return "shared" if is_shared else "full"

    field = "index_topk_pattern" if pattern.startswith("[") else "indexer_types"
    indexers = config.per_layer(field, {"full": indexer, "shared": None, "f": indexer, "s": None}, kind)
    attention = [LatentAttention.of(config, top_k=indexer.top_k, indexer=own) for own in indexers]
    return Model.of(config, zip(attention, feed_forward(config), strict=True))
