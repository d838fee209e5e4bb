"""Attention with grouped queries over a KV cache."""

from dataclasses import dataclass
from typing import Any

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks.block import Block, BlockOp, Share, Stated, Use, norm, projection, streamed
from tracelens_graph.architectures.config import Config
from tracelens_graph.architectures.forms import in_turn
from tracelens_graph.architectures.precision import query_dtype
from tracelens_graph.classify import Category
from tracelens_graph.workloads import Tensor

_CHUNKED = "attention within chunks is counted as a sliding window, which is too much beyond the first chunk"


@dataclass(frozen=True, kw_only=True)
class Attention(Block):
    heads: int
    kv_heads: int
    head_dim: int
    rotary: int  # how much of a head RoPE turns; 0 for none
    window: int | None = 0  # None where it is not known
    is_chunked: bool = False  # the window does not slide, but starts anew at its multiples
    qk_norm: bool | None = False  # None where it is not known
    gated: bool = False  # the queries' projection also gives a gate for the output
    qkv_bias: bool = False
    o_bias: bool = False
    module: str = "self_attn"

    part = "attention"
    core = marks.ATTENTION

    @classmethod
    def of(cls, config: Config, **given: Any) -> "Attention":
        """Return the block from the config's usual fields. `given` replaces any of them."""
        hidden, heads, bias = config.hidden, config.size("num_attention_heads"), config.flag("attention_bias")
        head_dim = given.get("head_dim") or config.size("head_dim", None if hidden % heads else hidden // heads)
        usual: dict[str, Any] = {
            "head_dim": head_dim,
            "kv_heads": given.get("kv_heads") or config.size("num_key_value_heads", most=heads),
            "rotary": int(head_dim * rotary_share(config)),
            "qkv_bias": bias,
            "o_bias": bias,
        }
        return cls(hidden=hidden, heads=heads, **(usual | given))

    def forms(self) -> tuple[str, ...]:
        normed = ("qkv_proj |", "q_proj | k_proj ~ v_proj ~", "q_proj k_proj ~ v_proj |")
        plain = ("qkv_proj", "q_proj k_proj v_proj")
        return in_turn({True: normed, False: plain, None: plain + normed}[self.qk_norm], "@attention o_proj")

    def why_not_split(self, share: Share) -> str:
        if self.heads % share.tensor or (self.kv_heads % share.tensor and share.tensor % self.kv_heads):
            heads = f"{self.heads} heads and {self.kv_heads} KV heads"
            return f"{heads} do not split over {share.tensor} tensor-parallel ranks"
        return ""

    def ops(self, share: Share) -> dict[str, BlockOp]:
        heads, kv_heads, width = share.of(self.heads), share.of(self.kv_heads), self.head_dim
        queries, keys = heads * width, kv_heads * width

        def attend(use: Use) -> Stated:
            notes = [_CHUNKED] * self.is_chunked
            return attention(use, heads, kv_heads, (width, width), use.cache.dtype, *notes)

        def of_input(name: str, outputs: int) -> BlockOp:
            return projection(self.hidden, outputs, f"{self.module}.{name}", bias=self.qkv_bias)

        ops = {
            "qkv_proj": of_input("q_proj", queries * (1 + self.gated) + 2 * keys),
            "q_proj": of_input("q_proj", queries * (1 + self.gated)),
            "k_proj": of_input("k_proj", keys),
            "v_proj": of_input("v_proj", keys),
            "attention": BlockOp(attend, window=self.window),
            "o_proj": projection(queries, self.hidden, f"{self.module}.o_proj", bias=self.o_bias),
            "kv_cache_write": cache_write(2 * keys),
        }
        if self.qk_norm:
            ops["qk_norm"] = norm(width, heads + kv_heads, pieces=("q_norm", "k_norm"))
            ops |= {"q_norm": norm(width, heads, letters=""), "k_norm": norm(width, kv_heads, letters="")}
        if self.gated:
            ops["output_gate"] = output_gate(queries)
        if self.rotary:
            ops["rope"] = rope(heads + kv_heads, width, self.rotary)
        return ops


def attention(use: Use, heads: int, kv_heads: int, widths: tuple[int, int], kv_dtype: DType, *notes: str) -> Stated:
    """The operands of attention. `widths` are those of a key and of a value."""
    width, value_width = widths
    q = use.tensor(heads, width, dtype=query_dtype(use.slot.names, use.dtype))
    k, v = (use.tensor(kv_heads, size, dtype=kv_dtype) for size in widths)
    out, group = use.tensor(heads, value_width), use.slot.group or None
    return Stated("attention", *notes, *use.cache.assumptions, shown=(q, k), q=q, k=k, v=v, out=out, group=group)


def rotary_share(config: Config) -> float:
    """How much of each head RoPE turns."""
    nested = config.nested("rope_parameters")
    return (nested if nested.has("partial_rotary_factor") else config).share("partial_rotary_factor")


def output_gate(width: int) -> BlockOp:
    gate, category = streamed(width, width, out=width), Category.ELEMENTWISE
    return BlockOp(gate, letters=marks.ACTIVATION, between=("@", "o_proj"), category=category, takes_all=True)


def rope(heads: int, width: int, rotary: int) -> BlockOp:
    def operands(use: Use) -> Stated:
        q, table = use.tensor(heads, width), Tensor(use.dtype, (1, rotary))
        return Stated("rope", shown=(q,), q=q, table=table, index=use.tensor(dtype=DType.INT64))

    return BlockOp(operands, letters=marks.ROPE, category=Category.ROPE)


def cache_write(width: int) -> BlockOp:
    def operands(use: Use) -> Stated:
        return Stated("cache_write", *use.cache.assumptions, k=use.tensor(width), cache_dtype=use.cache.dtype)

    return BlockOp(operands, letters=marks.CACHE)
