"""The orders in which servers run a layer's matrix products.

A form lists the roles of the GEMMs, with `@` for attention. Between two of them lie any small kernels but a norm, or:
`|` a norm; `~` anything; `+` an activation and no routing; `-` no routing.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.marks import has_any

_LATENT_INPUTS = {
    # `order` settles which of two GEMMs in a row is which.
    "latent": ("q_proj kv_a_proj |", "kv_a_proj | q_proj ~"),
    "latent_q": ("qkv_a_proj | q_b_proj ~", "q_a_proj | q_b_proj kv_a_proj |"),
}
_LATENT_CORES = ("kv_b_proj @ o_proj", "k_absorb @ v_absorb o_proj")
ATTENTION = {
    "plain": ("qkv_proj @ o_proj", "q_proj k_proj v_proj @ o_proj"),
    "qk_norm": ("qkv_proj | @ o_proj", "q_proj | k_proj ~ v_proj ~ @ o_proj", "q_proj k_proj ~ v_proj | @ o_proj"),
    "latent": (
        *map(" ".join, product(_LATENT_INPUTS["latent"], _LATENT_CORES)),
        "q_proj k_absorb kv_a_proj | @ v_absorb o_proj",
    ),
    "latent_q": (
        *map(" ".join, product(_LATENT_INPUTS["latent_q"], _LATENT_CORES)),
        "q_a_proj | q_b_proj k_absorb kv_a_proj | @ v_absorb o_proj",
    ),
}
OPAQUE_ATTENTION = {kind: tuple(f"{form} @ o_proj" for form in forms) for kind, forms in _LATENT_INPUTS.items()}

_DENSE = ("gate_up_proj - down_proj", "gate_proj - up_proj - down_proj")
_ROUTED = ("experts", "experts_gate_up experts_down", "experts_gate experts_up experts_down")
_SHARED = (
    "shared_gate_up_proj + shared_down_proj",
    "shared_gate_proj + shared_up_proj - shared_down_proj",
    "shared_gate_proj - shared_up_proj + shared_down_proj",
)
# Without GEMMs of their own, the router is part of a routing kernel and the shared experts run among the routed ones.
_MOE = ("router {routed}", "{routed}")
_MOE_WITH_SHARED = ("{shared} router {routed}", "router {shared} {routed}", "router {routed} {shared}")

_GAPS: dict[str, Callable[[str], bool]] = {
    "": lambda gap: not has_any(gap, marks.NORMS),
    "|": lambda gap: has_any(gap, marks.MAYBE_NORMS),
    "~": lambda gap: True,
    "+": lambda gap: marks.ACTIVATION in gap and not has_any(gap, marks.NORMS + marks.ROUTING),
    "-": lambda gap: not has_any(gap, marks.NORMS + marks.ROUTING),
}


class Form(NamedTuple):
    roles: tuple[str, ...]
    letters: str
    gaps: tuple[str, ...]  # before each role, and after the last

    def fits(self, word: str) -> bool:
        letters, gaps = split_word(word)
        return letters == self.letters and all(_GAPS[rule](gap) for rule, gap in zip(self.gaps, gaps, strict=True))


@cache
def parse_form(text: str) -> Form:
    roles, gaps = [], [""]
    for word in text.split():
        if word in _GAPS:
            gaps[-1] = word
        else:
            roles.append(word)
            gaps.append("")
    letters = "".join(marks.EXPERTS if role.startswith("experts") else marks.GEMM for role in roles)
    return Form(tuple(roles), letters, tuple(gaps))


def around_attention(text: str) -> tuple[Form, Form]:
    """The halves of an attention form, each with the norm that parts it from the feed-forward block."""
    before, after = text.split("@")
    return parse_form(f"| {before}"), parse_form(f"{after} |")


@lru_cache(maxsize=4096)
def split_word(word: str) -> tuple[str, list[str]]:
    """The anchors, and the stretches before, between and after them."""
    gaps = word.translate(dict.fromkeys(map(ord, marks.ANCHORS), "\n")).split("\n")
    return "".join(letter for letter in word if letter in marks.ANCHORS), gaps


@lru_cache(maxsize=4096)
def feed_forward_roles(word: str, has_shared: bool) -> tuple[str, ...] | None:
    """None if no form fits. A role on which the fitting forms disagree is empty."""
    for reading in (word, word.replace(marks.UNKNOWN, marks.ACTIVATION)):
        if fitting := [form.roles for form in _feed_forward_forms(has_shared) if form.fits(reading)]:
            return tuple(roles[0] if len(set(roles)) == 1 else "" for roles in zip(*fitting, strict=True))
    return None


@cache
def _feed_forward_forms(has_shared: bool) -> list[Form]:
    orders = _MOE + (_MOE_WITH_SHARED if has_shared else ())
    texts = {order.format(routed=routed, shared=shared) for order, routed, shared in product(orders, _ROUTED, _SHARED)}
    return [parse_form(text) for text in (*_DENSE, *texts)]
