"""Layers that keep a state of fixed size for each request: the gated delta rule, KDA and Mamba 2."""

from dataclasses import dataclass
from typing import Any

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks.block import Block, BlockOp, Share, Stated, Use, projection, streamed
from tracelens_graph.architectures.config import Config
from tracelens_graph.architectures.forms import in_turn
from tracelens_graph.architectures.precision import float_named
from tracelens_graph.classify import Category
from tracelens_graph.workloads import Tensor

_CORE = "@linear_attention ~ out_proj"


@dataclass(frozen=True, kw_only=True)
class Recurrent(Block):
    """Projections, a short causal convolution, the recurrence, a gated norm, and the output's projection."""

    heads: int
    key_heads: int
    key_dim: int
    value_dim: int
    conv_width: int
    state: DType | None = None  # None leaves it to the server
    chunk: int = 64  # the tokens that a prefill takes at once

    part = "linear_attention"
    core = marks.RECURRENT

    def why_not_split(self, share: Share) -> str:
        return f"{self.heads} heads do not split over {share.tensor} ranks" if self.heads % share.tensor else ""

    def widths(self, share: Share) -> tuple[int, int, int]:
        """One rank's heads, the width of its keys, and that of its values."""
        return share.of(self.heads), share.of(self.key_heads) * self.key_dim, share.of(self.heads) * self.value_dim

    def common_ops(self, share: Share, output: str, *, delta: bool, decays: int) -> dict[str, BlockOp]:
        """The ops after the first projections. `decays` is how many decay factors a token has."""
        heads, keys, values = self.widths(share)
        channels = 2 * keys + values

        def convolve(use: Use) -> Stated:
            weights, state = (channels, self.conv_width), (1, channels, self.conv_width - 1)
            x = use.tensor(channels)
            return Stated("causal_conv", x=x, w=Tensor(use.dtype, weights), state=Tensor(use.dtype, state))

        def recur(use: Use) -> Stated:
            dtype = self.state or use.state
            return Stated(
                "recurrence",
                f"a state in {dtype} assumed, as the server keeps it by default",
                k=use.tensor(keys // self.key_dim, self.key_dim),
                v=use.tensor(heads, self.value_dim),
                state=Tensor(dtype, (1, heads, self.key_dim, self.value_dim)),
                decay=use.tensor(decays),
                beta=use.tensor(heads) if delta else None,
                delta=delta,
                chunk=self.chunk if use.phase in ("prefill", "mixed") else None,
                speculates=use.phase == "verify",
            )

        def gated_norm(use: Use) -> Stated:
            return Stated("norm", x=use.tensor(values), gate=use.tensor(values))

        return {
            "causal_conv": BlockOp(convolve, letters=marks.CONV, between=("@", "@"), takes_all=True),
            "linear_attention": BlockOp(recur),
            "gated_norm": BlockOp(
                gated_norm, letters=marks.NORMS, between=("@", "out_proj"), category=Category.RMS_NORM, takes_all=True
            ),
            "out_proj": projection(values, self.hidden, output),
        }


@dataclass(frozen=True, kw_only=True)
class GatedDelta(Recurrent):
    """The gated delta rule, with one decay for each head."""

    @classmethod
    def of(cls, config: Config, **given: Any) -> "GatedDelta":
        names = {"heads": "linear_num_value_heads", "key_heads": "linear_num_key_heads"}
        names |= {"key_dim": "linear_key_head_dim", "value_dim": "linear_value_head_dim"}
        usual: dict[str, Any] = {field: config.size(name) for field, name in names.items()}
        usual |= {"conv_width": config.size("linear_conv_kernel_dim", 4, least=2), "state": state_dtype(config)}
        return cls(hidden=config.hidden, **(usual | given))

    def forms(self) -> tuple[str, ...]:
        separate = in_turn(("in_proj_qkvz", "in_proj_qkv in_proj_z"), ("in_proj_ba", "in_proj_b in_proj_a"))
        return in_turn((*separate, "in_proj"), _CORE)

    def ops(self, share: Share) -> dict[str, BlockOp]:
        heads, keys, values = self.widths(share)
        qkv = 2 * keys + values
        outputs = {"qkvz": qkv + values, "qkv": qkv, "z": values, "ba": 2 * heads, "b": heads, "a": heads}
        ops = {
            f"in_proj_{name}": projection(self.hidden, n, f"linear_attn.in_proj_{name}") for name, n in outputs.items()
        }
        return ops | {
            "in_proj": projection(self.hidden, qkv + values + 2 * heads, "linear_attn.in_proj_qkvz"),
            # Q, K and V are copied out of the projection's output, for the convolution.
            "split": BlockOp(
                streamed(qkv, out=qkv), letters=marks.FUSED, category=Category.ELEMENTWISE, takes_all=True
            ),
            **self.common_ops(share, "linear_attn.out_proj", delta=True, decays=heads),
        }


@dataclass(frozen=True, kw_only=True)
class KimiDelta(Recurrent):
    """Kimi Delta Attention (KDA): the delta rule with a decay for each channel, which a low-rank product gives."""

    has_full_gate: bool = False  # the output's gate has a whole projection, not a low-rank one

    def forms(self) -> tuple[str, ...]:
        gate = "g_proj" if self.has_full_gate else "g_a_proj g_b_proj"
        separate = in_turn(("q_proj k_proj v_proj", "qkv_proj"), "b_proj f_a_proj f_b_proj", gate)
        fused: tuple[str, ...]
        if self.has_full_gate:
            fused = ("qkvgfb_proj f_b_proj", "qkvg_proj fb_proj f_b_proj", "qkvg_proj b_proj f_a_proj f_b_proj")
        else:
            fused = ("qkvfb_proj g_a_proj g_b_proj f_b_proj", "qkvfbg_a_proj fg_b_proj")
        return in_turn((*separate, *fused), _CORE)

    def ops(self, share: Share) -> dict[str, BlockOp]:
        (heads, width, _), rank = self.widths(share), self.key_dim
        outputs = {"q": width, "k": width, "v": width, "g": width, "qkv": 3 * width, "qkvg": 4 * width, "b": heads}
        outputs |= {"f_a": rank, "g_a": rank, "fb": rank + heads, "qkvfb": 3 * width + rank + heads}
        outputs |= {"qkvgfb": 4 * width + rank + heads, "qkvfbg_a": 3 * width + 2 * rank + heads}
        ops = {
            f"{name}_proj": projection(self.hidden, n, f"self_attn.{'q' if name.startswith('q') else name}_proj")
            for name, n in outputs.items()
        }
        return ops | {
            "f_b_proj": projection(rank, width, "self_attn.f_b_proj", needs="f_a_proj fb_proj qkvfb_proj qkvgfb_proj"),
            "g_b_proj": projection(rank, width, "self_attn.g_b_proj", needs="g_a_proj"),
            "fg_b_proj": projection(rank, width, batch=2, needs="qkvfbg_a_proj"),
            **self.common_ops(share, "self_attn.o_proj", delta=True, decays=width),
        }


@dataclass(frozen=True, kw_only=True)
class Mamba2(Recurrent):
    """Mamba 2. Its groups of B and C are the key heads, and its state size the keys' width."""

    module: str = "mamba"

    def forms(self) -> tuple[str, ...]:
        return in_turn("in_proj", _CORE)

    def ops(self, share: Share) -> dict[str, BlockOp]:
        heads, keys, values = self.widths(share)
        first = projection(self.hidden, 2 * values + 2 * keys + heads, f"{self.module}.in_proj")
        return {"in_proj": first, **self.common_ops(share, f"{self.module}.out_proj", delta=False, decays=heads)}


def state_dtype(config: Config) -> DType | None:
    """The recurrent state's dtype, where the config sets it."""
    return float_named(config.text(config.first("mamba_ssm_cache_dtype", "mamba_ssm_dtype")))
