"""The ops outside the blocks: the embedding, the norms of the residual stream, the LM head and the sampler."""

from dataclasses import dataclass

from perf_models import DType
from tracelens_graph.architectures.blocks.block import Block, BlockOp, Share, Stated, Use, norm, projection, streamed
from tracelens_graph.classify import name_facts
from tracelens_graph.workloads import Tensor

VOCABULARY_PADDING = 64  # of vLLM and SGLang, before they split the vocabulary
OF_LOGITS = ("last_tokens", "lm_head", "logits_cast", "sample")  # these see only the tokens that get logits
HIDDEN_NORMS = ("input_norm", "post_attention_norm", "output_norm", "final_norm")


def logits_dtype(sampler: str) -> DType | None:
    """The dtype that a sampler's kernel reads, where its name shows it."""
    return name_facts(sampler).precision.floats or (DType.FP32 if "ArgMaxOps<float>" in sampler else None)


@dataclass(frozen=True, kw_only=True)
class Stem(Block):
    vocabulary: int
    rotary: int  # of the first attention
    streams: int = 1  # of residuals, which hyper-connections mix around each block

    part = "input"

    def forms(self) -> tuple[str, ...]:
        return ()

    def ops(self, share: Share) -> dict[str, BlockOp]:
        vocabulary = share.of(self.vocabulary + (-self.vocabulary % VOCABULARY_PADDING if share.tensor > 1 else 0))

        def embed(use: Use) -> Stated:
            table = Tensor(use.dtype, (vocabulary, self.hidden))
            return Stated("embedding", table=table, index=use.tensor(dtype=DType.INT64))

        def angles(use: Use) -> Stated:
            """Transformers multiplies the frequencies, which all tokens share, by the positions."""
            frequencies, positions = (Tensor(DType.FP32, (size, 1)) for size in (self.rotary // 2, use.rows))
            shown = use.tensor(self.rotary // 2, 1, dtype=DType.FP32), use.tensor(1, 1, dtype=DType.FP32)
            return Stated("gemm", "one position for each token assumed", shown=shown, x=frequencies, w=positions)

        def sample(use: Use) -> Stated:
            named = logits_dtype(use.slot.names[0])
            notes = () if named else (f"logits in {use.dtype} assumed",)
            return Stated("sample", *notes, logits=use.tensor(self.vocabulary, dtype=named))

        def cast(use: Use) -> Stated:
            return Stated("stream", x=use.tensor(self.vocabulary), out=use.tensor(self.vocabulary, dtype=DType.FP32))

        residuals = (self.streams + 1) * self.hidden  # with a block's output, or its input
        return {
            "last_tokens": BlockOp(streamed(self.hidden, out=self.hidden)),  # the rows that get logits
            "logits_cast": BlockOp(cast),
            "sample": BlockOp(sample),
            "stream_mixing": BlockOp(streamed(residuals, out=residuals)),
            "embedding": BlockOp(embed),
            "rope_angles": BlockOp(angles),
            **dict.fromkeys(HIDDEN_NORMS, norm(self.hidden)),
            "lm_head": projection(self.hidden, vocabulary),
        }
