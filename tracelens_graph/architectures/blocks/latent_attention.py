"""Multi-head latent attention (MLA), which caches one compressed row for all heads.

A server either expands the latents to keys and values (`kv_b_proj`), as it does to prefill, or absorbs those weights
into the queries and the output (`k_absorb`, `v_absorb`).
"""

from dataclasses import dataclass
from typing import Any

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks.attention import attention, cache_write, rope
from tracelens_graph.architectures.blocks.block import Block, Op, Share, Stated, Use, norm, projection
from tracelens_graph.architectures.config import Config
from tracelens_graph.architectures.forms import in_turn
from tracelens_graph.architectures.precision import query_dtype

_EXPANDED = "kv_b_proj ~ @attention o_proj"
_ABSORBED = "k_absorb ~ @attention v_absorb o_proj"


@dataclass(frozen=True, kw_only=True)
class LatentAttention(Block):
    heads: int
    q_rank: int  # 0 where the queries are not compressed
    kv_rank: int
    nope: int  # the part of a head's query and key that RoPE leaves alone
    rope: int
    value: int
    rotary: int  # `rope`, or 0 where the model does not turn it

    part = "attention"
    core = marks.ATTENTION

    @classmethod
    def of(cls, config: Config, **given: Any) -> "LatentAttention":
        names = {"kv_rank": "kv_lora_rank", "nope": "qk_nope_head_dim", "value": "v_head_dim"}
        names |= {"heads": "num_attention_heads", "rope": "qk_rope_head_dim", "rotary": "qk_rope_head_dim"}
        usual = {field: config.size(name) for field, name in names.items()}
        return cls(hidden=config.hidden, q_rank=config.count("q_lora_rank"), **(usual | given))

    def forms(self) -> tuple[str, ...]:
        queries = "q_a_proj | q_b_proj" if self.q_rank else "q_proj"
        others = ["qkv_a_proj | q_b_proj ~"] if self.q_rank else ["kv_a_proj | q_proj ~", "kv_a_proj q_proj |"]
        absorbed_early = f"{queries} k_absorb kv_a_proj | @attention v_absorb o_proj"
        return (*in_turn([f"{queries} kv_a_proj |", *others], (_EXPANDED, _ABSORBED)), absorbed_early)

    def why_not_split(self, share: Share) -> str:
        return f"{self.heads} heads do not split over {share.tensor} ranks" if self.heads % share.tensor else ""

    def ops(self, share: Share) -> dict[str, Op]:
        heads, hidden, q_rank, kv_rank = share.of(self.heads), self.hidden, self.q_rank, self.kv_rank
        width, cached = self.nope + self.rope, kv_rank + self.rope

        def attend(use: Use) -> Stated:
            dtype = query_dtype(use.slot.names, use.dtype)
            if "v_absorb" not in use.slot.beside:  # expanded latents are no longer in the cache's dtype
                return attention(use, heads, heads, width, self.value, dtype)
            q, k = use.tensor(heads, cached, dtype=dtype), use.tensor(1, cached, dtype=use.cache.dtype)
            return Stated("mla", *use.cache.assumptions, q=q, k=k, latent=kv_rank, out=use.tensor(heads, kv_rank))

        ops = {
            "q_proj": projection(hidden, heads * width, "self_attn.q_proj"),
            "q_a_proj": projection(hidden, q_rank, "self_attn.q_a_proj"),
            "kv_a_proj": projection(hidden, cached, "self_attn.kv_a_proj_with_mqa"),
            "qkv_a_proj": projection(hidden, q_rank + cached, "self_attn.q_a_proj"),
            "q_b_proj": projection(q_rank, heads * width, "self_attn.q_b_proj", needs="q_a_proj qkv_a_proj"),
            "kv_b_proj": projection(
                kv_rank,
                heads * (self.nope + self.value),
                "self_attn.kv_b_proj",
                needs="kv_a_proj qkv_a_proj",
                assumes="no cached tokens assumed to be expanded with the new ones",
            ),
            "k_absorb": projection(self.nope, kv_rank, batch=heads, needs="q_proj q_b_proj"),
            "attention": Op(attend, window=0),
            "v_absorb": projection(kv_rank, self.value, batch=heads),
            "o_proj": projection(heads * self.value, hidden, "self_attn.o_proj"),
            "kv_cache_write": cache_write(cached),
            "kv_a_norm": norm(kv_rank, letters="" if q_rank else marks.NORMS),
        }
        if q_rank:
            ops["qkv_a_norm"] = norm(q_rank + kv_rank, pieces=("q_a_norm", "kv_a_norm"))
            ops["q_a_norm"] = norm(q_rank, letters="")
        if self.rotary:
            ops["rope"] = rope(heads + 1, self.rope, self.rotary)
        return ops
