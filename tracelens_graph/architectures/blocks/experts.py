"""A mixture of experts, with its router and its shared experts."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks.block import Block, Op, Share, Slot, Stated, Use, projection
from tracelens_graph.architectures.blocks.mlp import Mlp, activation
from tracelens_graph.architectures.config import Config
from tracelens_graph.architectures.forms import in_turn
from tracelens_graph.workloads import Tensor

_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
_ROUTED = ("experts", "experts_gate_up experts_down", "experts_gate experts_up experts_down")
_SHARED = (
    "shared_gate_up_proj + shared_down_proj",
    "shared_gate_proj + shared_up_proj - shared_down_proj",
    "shared_gate_proj - shared_up_proj + shared_down_proj",
)
_FIRST = "experts experts_gate_up experts_gate experts_up"


@dataclass(frozen=True, kw_only=True)
class Experts(Block):
    experts: int
    top_k: int
    width: int
    shared_width: int = 0  # of all shared experts together
    router_bias: bool = False
    module: str = "mlp"
    shared_module: str = "mlp.shared_experts"

    part = "experts"

    @classmethod
    def of(cls, config: Config, field: str = "moe_intermediate_size", **given: Any) -> "Experts":
        """`field` holds one expert's width."""
        if not any(map(config.has, _COUNTS)):
            raise config.error(f"the number of experts is missing: none of the fields {', '.join(_COUNTS)} is set")
        experts, width = config.size(config.first(*_COUNTS)), config.size(field)
        top_k = config.size("num_experts_per_tok", most=experts)
        usual: dict[str, Any] = {"shared_width": config.count("n_shared_experts") * width}
        return cls(hidden=config.hidden, experts=experts, top_k=top_k, width=width, **(usual | given))

    def forms(self) -> tuple[str, ...]:
        # Without GEMMs of their own, the router is part of a routing kernel and the shared experts are routed to.
        forms = in_turn(("router", ""), _ROUTED)
        if self.shared_width:
            forms += in_turn(_SHARED, "router", _ROUTED) + in_turn("router", _SHARED, _ROUTED)
            forms += in_turn("router", _ROUTED, _SHARED)
        return forms

    def why_not_split(self, share: Share) -> str:
        is_even = self.experts % share.expert == 0
        return "" if is_even else f"{self.experts} experts do not split over {share.expert} expert-parallel ranks"

    def ops(self, share: Share) -> dict[str, Op]:
        width = -(-self.width // max(share.tensor // share.expert, 1))
        module = f"{self.module}.experts.0.down_proj"

        def routed(use: Use) -> Use:
            """The same call with a row for each token and expert of this rank."""
            per_token = self.top_k / share.expert + self.shared_among_routed(use.slot) * (share.expert == 1)
            return use._replace(rows=max(round(use.rows * share.senders * per_token), 1))

        def total(use: Use) -> Stated:
            x = use.tensor(max(routed(use).rows // use.rows, 1), self.hidden)
            return Stated("sum", shown=(routed(use).tensor(self.hidden),), x=x, dim=1)

        return {
            "router": projection(self.hidden, self.experts, bias=self.router_bias),
            **dict.fromkeys([*_FIRST.split(), "experts_down"], Op(partial(self._product, share, width), module=module)),
            **Mlp(hidden=self.hidden, width=self.shared_width, module=self.shared_module).ops(share, "shared_"),
            "experts_activation": Op(
                lambda use: activation(routed(use), width), letters=marks.ACTIVATION, between=(_FIRST, "experts_down")
            ),
            "experts_sum": Op(total, letters=marks.EXPERTS_SUM, between=("experts_down", "$")),
        }

    def shared_among_routed(self, slot: Slot) -> int:
        """How many shared experts run in the routed experts' kernels."""
        runs_apart = "shared_down_proj" in slot.beside or self.shared_width % self.width
        return 0 if runs_apart else self.shared_width // self.width

    def _product(self, share: Share, width: int, use: Use) -> Stated:
        role, formats = use.slot.role, use.formats
        shared = self.shared_among_routed(use.slot) * (share.expert == 1)
        stage = {"experts": "both", "experts_down": "down"}.get(role, "up")
        up_width = width if role in ("experts_gate", "experts_up") else 2 * width
        held, tokens, dtype = self.experts // share.expert + shared, use.rows * share.senders, formats.weights
        x, between = (
            Tensor(formats.x, (tokens, self.hidden)),
            Tensor(formats.x, (tokens * (self.top_k + shared), width)),
        )
        up, down = (
            Tensor(dtype or formats.x, (held, *dims)) for dims in ((up_width, self.hidden), (self.hidden, width))
        )
        notes = []
        if self.shared_width and "shared_down_proj" not in use.slot.beside:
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
            fused=role == "experts" or (role == "experts_gate_up" and "experts_activation" not in use.slot.beside),
            out_dtype=use.dtype,
            scale_bytes=formats.scale_bytes * self.hidden * widths,
        )
