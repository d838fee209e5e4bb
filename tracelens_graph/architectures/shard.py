"""One rank's share of the model: the sizes of its weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tracelens_graph.architectures.config import Architecture
from tracelens_graph.architectures.parallel import Split
from tracelens_graph.architectures.placement import HIDDEN_NORMS
from tracelens_graph.architectures.precision import Typed

VOCABULARY_PADDING = 64  # of vLLM and SGLang, before they split the vocabulary


class Weight(NamedTuple):
    k: int
    n: int
    batch: int = 1


@dataclass(frozen=True)
class Shard:
    model: Architecture
    split: Split
    activations: Typed
    cache: Typed
    of_order: tuple[str, ...] = ()  # what was assumed to tell q_proj from kv_a_proj

    def _part(self, size: int) -> int:
        return -(-size // self.split.tensor)

    @property
    def heads(self) -> int:
        return self._part(self.model.heads)

    @property
    def kv_heads(self) -> int:
        """With fewer KV heads than ranks, each rank keeps a copy of one."""
        return self._part(self.model.kv_heads)

    @property
    def vocabulary(self) -> int:
        padding = -self.model.vocabulary % VOCABULARY_PADDING if self.split.tensor > 1 else 0
        return self._part(self.model.vocabulary + padding)

    @property
    def expert_width(self) -> int:
        return -(-self.model.experts.width // max(self.split.tensor // self.split.expert, 1))

    @property
    def cache_width(self) -> int:
        return self.model.latent.kv_rank + self.model.latent.rope or 2 * self.kv_heads * self.model.head_dim

    @cached_property
    def weights(self) -> dict[str, Weight]:
        model, latent, hidden = self.model, self.model.latent, self.model.hidden
        queries, keys = self.heads * model.head_dim, self.kv_heads * model.head_dim
        weights = {
            "qkv_proj": Weight(hidden, queries + 2 * keys),
            "q_proj": Weight(hidden, queries),
            "k_proj": Weight(hidden, keys),
            "v_proj": Weight(hidden, keys),
            "o_proj": Weight(self.heads * latent.value or queries, hidden),
            "q_a_proj": Weight(hidden, latent.q_rank),
            "kv_a_proj": Weight(hidden, latent.kv_rank + latent.rope),
            "qkv_a_proj": Weight(hidden, latent.q_rank + latent.kv_rank + latent.rope),
            "q_b_proj": Weight(latent.q_rank, queries),
            "kv_b_proj": Weight(latent.kv_rank, self.heads * (latent.nope + latent.value)),
            "k_absorb": Weight(latent.nope, latent.kv_rank, self.heads),
            "v_absorb": Weight(latent.kv_rank, latent.value, self.heads),
            "router": Weight(hidden, model.experts.routed),
            "lm_head": Weight(hidden, self.vocabulary),
        }
        for prefix, whole in (("", model.intermediate), ("shared_", model.experts.shared * model.experts.width)):
            width = self._part(whole)
            weights[f"{prefix}gate_up_proj"] = Weight(hidden, 2 * width)
            weights[f"{prefix}gate_proj"] = weights[f"{prefix}up_proj"] = Weight(hidden, width)
            weights[f"{prefix}down_proj"] = Weight(width, hidden)
        return weights

    @cached_property
    def norms(self) -> dict[str, tuple[int, int]]:
        """Rows per token, and their width."""
        latent, head_dim = self.model.latent, self.model.head_dim
        return {
            **dict.fromkeys(HIDDEN_NORMS, (1, self.model.hidden)),
            "q_norm": (self.heads, head_dim),
            "k_norm": (self.kv_heads, head_dim),
            "qk_norm": (self.heads + self.kv_heads, head_dim),
            "q_a_norm": (1, latent.q_rank),
            "kv_a_norm": (1, latent.kv_rank),
            "qkv_a_norm": (1, latent.q_rank + latent.kv_rank),
        }
