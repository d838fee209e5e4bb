"""The dense feed-forward block."""

from dataclasses import dataclass
from typing import Any

from perf_models import DType
from tracelens_graph.architectures import marks
from tracelens_graph.architectures.blocks.block import Block, BlockOp, Share, Stated, Use, projection
from tracelens_graph.architectures.config import Config
from tracelens_graph.classify import Category


@dataclass(frozen=True, kw_only=True)
class Mlp(Block):
    width: int
    gated: bool = True
    is_replicated: bool = False  # every rank holds all of it
    module: str = "mlp"

    part = "mlp"

    @classmethod
    def of(cls, config: Config, field: str = "intermediate_size", **given: Any) -> "Mlp":
        return cls(hidden=config.hidden, width=config.size(field), **given)

    def forms(self) -> tuple[str, ...]:
        return (
            ("gate_up_proj - down_proj", "gate_proj - up_proj - down_proj") if self.gated else ("up_proj - down_proj",)
        )

    def ops(self, share: Share, prefix: str = "") -> dict[str, BlockOp]:
        """Return one rank's ops, by role. Each role begins with `prefix`."""
        width, module = self.width if self.is_replicated else share.of(self.width), self.module
        ops = {
            "gate_up_proj": projection(self.hidden, 2 * width, f"{module}.gate_proj"),
            "gate_proj": projection(self.hidden, width, f"{module}.gate_proj"),
            "up_proj": projection(self.hidden, width, f"{module}.up_proj"),
            "down_proj": projection(width, self.hidden, f"{module}.down_proj"),
            "activation": BlockOp(
                lambda use: activation(use, width, self.gated),
                letters=marks.ACTIVATION,
                between=(f"{prefix}gate_up_proj {prefix}gate_proj {prefix}up_proj", f"{prefix}down_proj"),
                category=Category.ELEMENTWISE,
                takes_all=True,
            ),
        }
        return {prefix + role: op for role, op in ops.items()}


def activation(use: Use, width: int, gated: bool) -> Stated:
    out = use.tensor(width, dtype=DType.FP8 if "quant" in use.slot.names[0].lower() else None)
    return Stated("gated_activation" if gated else "stream", x=use.tensor(width * (1 + gated)), out=out)
