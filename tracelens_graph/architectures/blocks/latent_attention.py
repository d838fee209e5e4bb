"""Multi-head latent attention (MLA), which caches one compressed row for all heads.

A server either expands the latents to keys and values (`kv_b_proj`), as it does to prefill, or absorbs those weights
into the queries and the output (`k_absorb`, `v_absorb`).
"""

from dataclasses import dataclass
from typing import Any

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks.attention import attention, cache_write, output_gate, rope
from tracelens_graph.architectures.blocks.block import Block, BlockOp, Share, Stated, Use, norm, projection
from tracelens_graph.architectures.blocks.indexer import KeyIndexer
from tracelens_graph.architectures.config import Config
from tracelens_graph.architectures.forms import in_turn
from tracelens_graph.architectures.precision import query_dtype

_FP8_SPARSE_SCALE_BYTES = 16  # of a key in sparse attention's FP8 cache, whose rotary part stays in 16 bits
_CHUNKS = range(5)  # a prefill expands the cached tokens in chunks, and attends to each apart
_CORES = (
    "k_absorb ~ @attention v_absorb o_proj",
    "kv_b_proj ~ cached:kv_b_proj ~ @attention o_proj",
    *(f"kv_b_proj ~ @attention{' cached:kv_b_proj @attention' * chunks} o_proj" for chunks in _CHUNKS),
    *(
        f"prefill:kv_b_proj ~ @prefill:attention{' cached:kv_b_proj @prefill:attention' * chunks} "
        "decode:k_absorb @decode:attention decode:v_absorb o_proj"
        for chunks in _CHUNKS
    ),
)
_INDEXED = (
    "qkv_a_proj | q_b_proj ~ indexer_q_proj ~ indexer_kw_proj ~",
    "qkv_a_proj ~ indexer_kw_proj | q_b_proj ~ indexer_q_proj ~",
    "qkv_a_proj | q_b_proj ~ indexer_q_proj ~ indexer_k_proj ~ indexer_weights_proj ~",
    "q_a_proj | q_b_proj kv_a_proj | indexer_q_proj ~ indexer_k_proj ~ indexer_weights_proj ~",
)
# Where all keys would be picked, a prefill only stores the indexer's new keys.
_ONLY_STORED = in_turn("qkv_a_proj | q_b_proj ~", ("indexer_k_proj ~", "indexer_kw_proj ~"), _CORES[2])


@dataclass(frozen=True, kw_only=True)
class LatentAttention(Block):
    heads: int
    q_rank: int  # 0 where the queries are not compressed
    kv_rank: int
    nope: int  # the part of a head's query and key that RoPE leaves alone
    rope: int
    value: int
    rotary: int  # `rope`, or 0 where the model does not turn it
    gated: bool = False  # a projection of the input gates the output
    top_k: int = 0  # the keys that a query attends to, if not all
    indexer: KeyIndexer | None = None  # a sparse layer without one takes an earlier layer's choice

    part = "attention"
    core = marks.ATTENTION

    @classmethod
    def of(cls, config: Config, **given: Any) -> "LatentAttention":
        names = {"kv_rank": "kv_lora_rank", "nope": "qk_nope_head_dim", "value": "v_head_dim"}
        names |= {"heads": "num_attention_heads", "rope": "qk_rope_head_dim", "rotary": "qk_rope_head_dim"}
        usual: dict[str, Any] = {field: config.size(name) for field, name in names.items()}
        return cls(hidden=config.hidden, q_rank=config.count("q_lora_rank"), **(usual | given))

    def forms(self) -> tuple[str, ...]:
        queries = "q_a_proj | q_b_proj" if self.q_rank else "q_proj"
        others = ["qkv_a_proj | q_b_proj ~"] if self.q_rank else ["kv_a_proj | q_proj ~", "kv_a_proj q_proj |"]
        inputs: tuple[str, ...] = (f"{queries} kv_a_proj |", *others)
        if self.gated:
            inputs = (*in_turn(inputs, "gate_proj ~"), *["qkvg_a_proj | q_b_proj ~"] * bool(self.q_rank))
        if self.indexer and self.q_rank and not self.gated:
            return in_turn(_INDEXED, _CORES) + _ONLY_STORED
        if self.indexer:
            return in_turn(
                inputs, "indexer_q_proj ~", ("indexer_kw_proj ~", "indexer_k_proj ~ indexer_weights_proj ~"), _CORES
            )
        absorbed_early = f"{queries} k_absorb kv_a_proj | @attention v_absorb o_proj"
        return (*in_turn(inputs, _CORES), *[absorbed_early] * (not self.gated))

    def why_not_split(self, share: Share) -> str:
        return f"{self.heads} heads do not split over {share.tensor} ranks" if self.heads % share.tensor else ""

    def ops(self, share: Share) -> dict[str, BlockOp]:
        heads, hidden, q_rank, kv_rank = share.of(self.heads), self.hidden, self.q_rank, self.kv_rank
        width, cached = self.nope + self.rope, kv_rank + self.rope

        def attend(use: Use) -> Stated:
            dtype = query_dtype(use.slot.names, use.dtype)
            if not use.slot.has("v_absorb"):  # expanded latents are no longer in the cache's dtype
                return attention(use, heads, heads, (width, self.value), dtype)
            q, k = use.tensor(heads, cached, dtype=dtype), use.tensor(1, cached, dtype=use.cache.dtype)
            is_packed = self.top_k and use.cache.dtype == DType.FP8 and dtype != DType.FP8
            return Stated(
                "mla",
                *use.cache.assumptions,
                q=q,
                k=k,
                latent=kv_rank,
                out=use.tensor(heads, kv_rank),
                group=use.slot.group or None,
                top_k=self.top_k or None,
                key_bytes=cached + self.rope + _FP8_SPARSE_SCALE_BYTES if is_packed else None,
            )

        ops = {
            "q_proj": projection(hidden, heads * width, "self_attn.q_proj"),
            "q_a_proj": projection(hidden, q_rank, "self_attn.q_a_proj"),
            "kv_a_proj": projection(hidden, cached, "self_attn.kv_a_proj_with_mqa"),
            "qkv_a_proj": projection(hidden, q_rank + cached, "self_attn.q_a_proj"),
            "qkvg_a_proj": projection(hidden, q_rank + cached + heads * self.value, "self_attn.q_a_proj"),
            "gate_proj": projection(hidden, heads * self.value, "self_attn.g_proj"),
            "q_b_proj": projection(
                q_rank, heads * width, "self_attn.q_b_proj", needs="q_a_proj qkv_a_proj qkvg_a_proj"
            ),
            "kv_b_proj": projection(
                kv_rank,
                heads * (self.nope + self.value),
                "self_attn.kv_b_proj",
                needs="kv_a_proj qkv_a_proj qkvg_a_proj",
                assumes="no cached tokens assumed to be expanded with the new ones",
            ),
            "k_absorb": projection(self.nope, kv_rank, batch=heads, needs="q_proj q_b_proj"),
            "attention": BlockOp(attend, window=0),
            "v_absorb": projection(kv_rank, self.value, batch=heads),
            "o_proj": projection(heads * self.value, hidden, "self_attn.o_proj"),
            "kv_cache_write": cache_write(cached),
        }
        if self.gated:
            ops["output_gate"] = output_gate(heads * self.value)
        if self.indexer:  # its norm and RoPE run among the attention's, and nothing tells them apart
            return ops | self.indexer.ops(hidden, q_rank)
        if self.rotary:
            ops["rope"] = rope(heads + 1, self.rope, self.rotary)
        ops["kv_a_norm"] = norm(kv_rank, letters="" if q_rank else marks.NORMS)
        if q_rank:
            ops["qkv_a_norm"] = norm(q_rank + kv_rank, pieces=("q_a_norm", "kv_a_norm"))
            ops["q_a_norm"] = norm(q_rank, letters="")
        return ops
