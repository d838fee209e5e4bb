"""A mixture of experts, with its router and its shared experts."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks.block import Block, BlockOp, OpSlot, Share, Stated, Use, projection, streamed
from tracelens_graph.architectures.blocks.mlp import Mlp, activation
from tracelens_graph.architectures.config import Config
from tracelens_graph.architectures.forms import in_turn
from tracelens_graph.classify import Category
from tracelens_graph.workloads import Tensor

COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
_ROUTED = ("experts", "experts_gate_up experts_down", "experts_gate experts_up experts_down")
_SHARED = (
    "shared_gate_up_proj + shared_down_proj",
    "shared_gate_proj + shared_up_proj - shared_down_proj",
    "shared_gate_proj - shared_up_proj + shared_down_proj",
)
_ONLY_CHOICE = "only the choice of experts is counted, not the sorting of tokens"
_FIRST = "experts experts_gate_up experts_gate experts_up"


@dataclass(frozen=True, kw_only=True)
class Experts(Block):
    experts: int
    top_k: int
    width: int
    shared_width: int = 0  # of all shared experts together
    has_shared_gate: bool = False  # one more GEMM weighs the shared experts' output
    gated: bool = True
    latent: int = 0  # the narrower width in which the routed experts work, if they do
    router_bias: bool = False
    has_own_norm: bool = False  # of the experts' input, apart from the router's
    module: str = "mlp"
    shared_module: str = "mlp.shared_experts"

    part = "experts"

    @classmethod
    def of(cls, config: Config, field: str = "moe_intermediate_size", **given: Any) -> "Experts":
        """Return the block from the config's usual fields. `field` names the one with an expert's width."""
        if not any(map(config.has, COUNTS)):
            raise config.error(f"the number of experts is missing: none of the fields {', '.join(COUNTS)} is set")
        experts, width = config.size(config.first(*COUNTS)), config.size(field)
        top_k = config.size(config.first("num_experts_per_tok", "num_experts_per_token", "top_k_experts"), most=experts)
        usual: dict[str, Any] = {
            "shared_width": config.count(config.first("n_shared_experts", "num_shared_experts")) * width
        }
        return cls(hidden=config.hidden, experts=experts, top_k=top_k, width=width, **(usual | given))

    def forms(self) -> tuple[str, ...]:
        routed = in_turn("~" * self.has_own_norm, _ROUTED if self.gated else ("experts", "experts_up experts_down"))
        shared: tuple[str, ...] = _SHARED if self.gated else ("shared_up_proj + shared_down_proj",)
        gate = "shared_expert_gate" * self.has_shared_gate
        firsts = ("router latent_down_proj", "latent_down_proj router") if self.latent else ("router",)
        last = "~ latent_up_proj" * bool(self.latent)
        # Without GEMMs of their own, the router is part of a routing kernel and the shared experts are routed to.
        forms = in_turn(firsts, routed, last) + (() if self.latent else routed)
        if self.shared_width:
            branch = (*in_turn(shared, gate), shared[0])  # SGLang computes the gate in another kernel
            forms += in_turn(branch, firsts, routed, last) + in_turn(firsts, branch, routed, last)
            forms += in_turn(firsts, routed, last, branch) + in_turn(shared, firsts, routed, last, gate)
        if self.latent:  # on a stream of its own, its first projection may be seen after the others
            forms += in_turn("router", routed, last, ("", *shared), "latent_down_proj")
            forms += in_turn("router", routed, last, "latent_down_proj", shared)
            forms += in_turn(firsts, routed, shared, last)
        return forms

    def why_not_split(self, share: Share) -> str:
        is_even = self.experts % share.expert == 0
        return "" if is_even else f"{self.experts} experts do not split over {share.expert} expert-parallel ranks"

    def ops(self, share: Share) -> dict[str, BlockOp]:
        width = -(-self.width // max(share.tensor // share.expert, 1))
        module, inputs = f"{self.module}.experts.0.down_proj", self.latent or self.hidden

        def routed(use: Use) -> Use:
            """The same call with a row for each token and expert of this rank."""
            per_token = self.top_k / share.expert + self.shared_among_routed(use.slot) * (share.expert == 1)
            return use._replace(rows=max(round(use.rows * share.senders * per_token), 1))

        def total(use: Use) -> Stated:
            x = use.tensor(max(routed(use).rows // use.rows, 1), inputs)
            return Stated("sum", shown=(routed(use).tensor(inputs),), x=x, dim=1)

        shared = Mlp(hidden=self.hidden, width=self.shared_width, gated=self.gated, module=self.shared_module)
        return {
            "router": projection(self.hidden, self.experts, bias=self.router_bias),
            **dict.fromkeys(
                [*_FIRST.split(), "experts_down"], BlockOp(partial(self._product, share, width), module=module)
            ),
            "latent_down_proj": projection(self.hidden, self.latent, f"{self.module}.fc1_latent_proj"),
            "latent_up_proj": projection(self.latent, self.hidden, f"{self.module}.fc2_latent_proj"),
            **shared.ops(share, "shared_"),
            "shared_expert_gate": projection(self.hidden, 1),
            "shared_scaling": BlockOp(
                streamed(self.hidden, 1, out=self.hidden),
                letters=marks.ACTIVATION,
                between=("shared_expert_gate", "$"),
                category=Category.ELEMENTWISE,
            ),
            "routing": BlockOp(
                lambda use: Stated("top_k", _ONLY_CHOICE, x=use.tensor(self.experts), k=self.top_k),
                letters=marks.ROUTING,
                between=("router", _FIRST),
                category=Category.MOE_AUX,
                takes_all=True,
            ),
            "experts_activation": BlockOp(
                lambda use: activation(routed(use), width, self.gated),
                letters=marks.ACTIVATION,
                between=(_FIRST, "experts_down"),
                category=Category.ELEMENTWISE,
                takes_all=True,
            ),
            "experts_sum": BlockOp(
                total, letters=marks.EXPERTS_SUM, between=("experts experts_down", "$"), category=Category.MOE_AUX
            ),
        }

    def shared_among_routed(self, slot: OpSlot) -> int:
        """How many shared experts run in the routed experts' kernels."""
        runs_apart = slot.has("shared_down_proj") or self.latent or self.shared_width % self.width
        return 0 if runs_apart else self.shared_width // self.width

    def _product(self, share: Share, width: int, use: Use) -> Stated:
        role, formats = use.slot.role, use.formats
        shared = self.shared_among_routed(use.slot) * (share.expert == 1)
        stage = {"experts": "both", "experts_down": "down"}.get(role, "up")
        up_width = width if role in ("experts_gate", "experts_up") or not self.gated else 2 * width
        hidden = self.latent or self.hidden
        held, tokens, dtype = self.experts // share.expert + shared, use.rows * share.senders, formats.weights
        x = Tensor(formats.x, (tokens, hidden))
        between = Tensor(formats.x, (tokens * (self.top_k + shared), width))
        up, down = (Tensor(dtype or formats.x, (held, *dims)) for dims in ((up_width, hidden), (hidden, width)))
        notes = []
        if self.shared_width and not use.slot.has("shared_down_proj"):
            outcome = "are taken to run among the routed ones" if shared else "are not counted"
            notes.append(f"the shared experts have no GEMMs of their own, and {outcome}")
        widths = {"both": up_width + width, "up": up_width, "down": width}[stage]
        return Stated(
            "experts",
            *notes,
            shown={"both": (x, up, down), "up": (x, up), "down": (between, down)}[stage],
            x=x,
            w1=up,
            w2=down,
            top_k=self.top_k,
            experts=self.experts,
            shared=shared,
            stage=stage,
            fused=stage == "both" or (role == "experts_gate_up" and not use.slot.has("experts_activation")),
            out_dtype=use.dtype,
            scale_bytes=formats.scale_bytes * hidden * widths,
        )
