"""DeepSeek V4's attention: one shared KV head over a short window, and over keys that each stand for several tokens."""

from dataclasses import dataclass

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks.block import Block, BlockOp, Share, Stated, Use, projection
from tracelens_graph.architectures.blocks.indexer import KeyIndexer
from tracelens_graph.architectures.forms import in_turn
from tracelens_graph.architectures.precision import query_dtype

_FP8_SCALE_BYTES = 8  # of a key in the FP8 cache, whose rotary part stays in 16 bits


@dataclass(frozen=True, kw_only=True)
class CompressedAttention(Block):
    heads: int
    head_dim: int
    rotary: int
    q_rank: int
    o_groups: int
    o_rank: int
    window: int
    compression: int  # tokens for each compressed key; 0 where there is only the window
    indexer: KeyIndexer | None  # it picks among the compressed keys, whose spans then overlap

    part = "attention"
    core = marks.ATTENTION

    def forms(self) -> tuple[str, ...]:
        first = "compressor_proj " * bool(self.compression)
        first += "indexer_weights_proj indexer_compressor_proj" * bool(self.indexer)
        queries = "| q_b_proj ~" + " indexer_q_proj ~" * bool(self.indexer)
        return in_turn(("qkv_a_proj", "q_a_proj kv_a_proj"), first, queries, "@attention ~ o_a_proj o_proj")

    def why_not_split(self, share: Share) -> str:
        is_even = self.o_groups % share.tensor == 0
        return "" if is_even else f"{self.o_groups} groups of heads do not split over {share.tensor} ranks"

    def ops(self, share: Share) -> dict[str, BlockOp]:
        hidden, heads, groups, width = self.hidden, share.of(self.heads), share.of(self.o_groups), self.head_dim

        def attend(use: Use) -> Stated:
            is_fp8 = use.cache.dtype == DType.FP8
            return Stated(
                "mla",
                *use.cache.assumptions,
                q=use.tensor(heads, width, dtype=query_dtype(use.slot.names, use.dtype)),
                k=use.tensor(1, width, dtype=use.cache.dtype),
                latent=width,
                out=use.tensor(heads, width),
                key_bytes=width + self.rotary + _FP8_SCALE_BYTES if is_fp8 else None,
                top_k=self.indexer.top_k if self.indexer else None,
                compression=self.compression,
                local_keys=self.window,
            )

        ops = {
            "qkv_a_proj": projection(hidden, self.q_rank + width, "attn.wq_a"),
            "q_a_proj": projection(hidden, self.q_rank, "attn.wq_a"),
            "kv_a_proj": projection(hidden, width, "attn.wkv"),
            "compressor_proj": projection(hidden, (4 if self.indexer else 2) * width),  # values and gates
            "q_b_proj": projection(self.q_rank, heads * width, "attn.wq_b", needs="q_a_proj qkv_a_proj"),
            "attention": BlockOp(attend, window=self.window),
            "o_a_proj": projection(heads * width // groups, self.o_rank, "attn.wo_a", batch=groups),
            "o_proj": projection(groups * self.o_rank, hidden, "attn.wo_b"),
        }
        if self.indexer:
            ops |= self.indexer.ops(hidden, self.q_rank, self.compression)
            ops["indexer_compressor_proj"] = projection(hidden, 4 * self.indexer.head_dim)
        return ops
