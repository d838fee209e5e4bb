"""The indexer of a sparse attention, which scores every key so that each query attends only to its best."""

from typing import NamedTuple

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks.block import BlockOp, Stated, Use, projection
from tracelens_graph.architectures.config import Config
from tracelens_graph.classify import name_facts


class KeyIndexer(NamedTuple):
    """An indexer's sizes. It is not split over the ranks."""

    heads: int
    head_dim: int
    top_k: int

    @classmethod
    def of(cls, config: Config) -> "KeyIndexer":
        heads = config.size(config.first("index_n_heads", "index_num_heads"))
        return cls(heads, config.size("index_head_dim"), config.size("index_topk"))

    def ops(self, hidden: int, q_rank: int, compression: int = 1) -> dict[str, BlockOp]:
        def score(use: Use) -> Stated:
            narrow = name_facts(use.slot.names[0]).precision.narrow
            dtype = DType.FP4 if narrow and narrow.precision == "fp4" else DType.FP8
            return Stated(
                "indexer",
                *([] if narrow else [f"the indexer's keys in {dtype} assumed"]),
                q=use.tensor(self.heads, self.head_dim, dtype=dtype),
                k=use.tensor(self.head_dim, dtype=dtype),
                scales=use.tensor(dtype=DType.FP32),
                top_k=self.top_k if use.slot.kernels > len(use.slot.names) else None,  # its helper picks them
                compression=compression,
            )

        module, needs = "self_attn.indexer", "q_a_proj qkv_a_proj qkvg_a_proj"
        return {
            "indexer_q_proj": projection(q_rank or hidden, self.heads * self.head_dim, f"{module}.wq_b", needs=needs),
            "indexer_k_proj": projection(hidden, self.head_dim, f"{module}.wk"),
            "indexer_weights_proj": projection(hidden, self.heads),
            "indexer_kw_proj": projection(hidden, self.head_dim + self.heads),
            "indexer": BlockOp(score, window=0, letters=marks.INDEXER, takes_all=True),
        }
