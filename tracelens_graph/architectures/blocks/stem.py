"""The ops outside the blocks: the embedding, the norms of the residual stream, and the LM head."""

from dataclasses import dataclass

from perf_models import DType
from tracelens_graph.architectures.blocks.block import Block, Op, Share, Stated, Use, norm, projection
from tracelens_graph.workloads import Tensor

VOCABULARY_PADDING = 64  # of vLLM and SGLang, before they split the vocabulary
HIDDEN_NORMS = ("input_norm", "post_attention_norm", "output_norm", "final_norm")


@dataclass(frozen=True, kw_only=True)
class Stem(Block):
    vocabulary: int
    rotary: int  # of the first attention

    part = "input"

    def forms(self) -> tuple[str, ...]:
        return ()

    def ops(self, share: Share) -> dict[str, Op]:
        vocabulary = share.of(self.vocabulary + (-self.vocabulary % VOCABULARY_PADDING if share.tensor > 1 else 0))

        def embed(use: Use) -> Stated:
            table = Tensor(use.dtype, (vocabulary, self.hidden))
            return Stated("embedding", table=table, index=use.tensor(dtype=DType.INT64))

        def angles(use: Use) -> Stated:
            """Transformers multiplies the frequencies, which all tokens share, by the positions."""
            frequencies, positions = (Tensor(DType.FP32, (size, 1)) for size in (self.rotary // 2, use.rows))
            shown = use.tensor(self.rotary // 2, 1, dtype=DType.FP32), use.tensor(1, 1, dtype=DType.FP32)
            return Stated("gemm", "one position for each token assumed", shown=shown, x=frequencies, w=positions)

        return {
            "embedding": Op(embed),
            "rope_angles": Op(angles),
            **dict.fromkeys(HIDDEN_NORMS, norm(self.hidden)),
            "lm_head": projection(self.hidden, vocabulary),
        }
