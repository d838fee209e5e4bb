"""A form is one order in which a server runs a block's matrix products, written as their roles.

`@role` is the attention or the recurrence, and `prefill:role` serves only those requests of a mixed step. Between two
roles may run any small kernels but a norm, unless a sign says otherwise:
`|` a norm; `~` anything; `+` an activation and no routing; `-` no routing.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.marks import has_any

_GAPS: dict[str, Callable[[str], bool]] = {
    "": lambda gap: not has_any(gap, marks.NORMS),
    "|": lambda gap: has_any(gap, marks.MAYBE_NORMS),
    "~": lambda gap: True,
    "+": lambda gap: marks.ACTIVATION in gap and _GAPS["-"](gap),
    "-": lambda gap: not has_any(gap, marks.NORMS + marks.ROUTING),
}


class Order(NamedTuple):
    """The products on one side of the attention, or all those of a block that has none."""

    roles: tuple[str, ...]
    gaps: tuple[str, ...]  # the signs before each role, and after the last

    @property
    def letters(self) -> str:
        return "".join(marks.EXPERTS if role.startswith("experts") else marks.GEMM for role in self.roles)


class BlockForm(NamedTuple):
    before: Order  # empty in a block without attention
    core: tuple[str, ...]  # the roles from the first `@` to the last
    after: Order


def in_turn(*choices: str | Iterable[str]) -> tuple[str, ...]:
    """All the forms that take one text from each choice."""
    return tuple(map(" ".join, product(*([each] if isinstance(each, str) else each for each in choices))))


def group_and_role(word: str) -> tuple[str, str]:
    group, _, role = word.rpartition(":")
    return group, role


@cache
def parse_form(text: str) -> BlockForm:
    found = re.fullmatch(r"(?:([^@]*)(@.*@\S+|@\S+))?([^@]*)", text)
    if not found:
        raise ValueError(f"not a form: {text!r}")
    return BlockForm(_order(found[1] or ""), tuple((found[2] or "").split()), _order(found[3]))


def _order(text: str) -> Order:
    roles, gaps = [], [""]
    for word in text.split():
        if word in _GAPS:
            gaps[-1] = word
        else:
            roles.append(word)
            gaps.append("")
    return Order(tuple(roles), tuple(gaps))


@lru_cache(maxsize=4096)
def fitting(orders: tuple[Order, ...], word: str) -> tuple[Order, ...]:
    """Return the orders that fit these kernels. If none does, an unnamed kernel may count as an activation."""
    for reading in (word, re.sub(f"[{marks.FUSED}{marks.UNKNOWN}]", lambda found: found[0] + marks.ACTIVATION, word)):
        pieces = re.split(f"([{marks.PRODUCTS}])", reading)
        letters, gaps = "".join(pieces[1::2]), pieces[::2]
        alike = (order for order in orders if order.letters == letters)
        if found := tuple(o for o in alike if all(_GAPS[sign](gap) for sign, gap in zip(o.gaps, gaps, strict=True))):
            return found
    return ()


@lru_cache(maxsize=4096)
def fitting_reordered(orders: tuple[Order, ...], word: str) -> tuple[Order, ...]:
    """Return the orders that fit if the GEMMs and norms may be reordered, as by a compiler or a second stream."""
    return tuple(
        order
        for order in orders
        if order.letters == re.sub(f"[^{marks.PRODUCTS}]", "", word)
        and _GAPS["|" if "|" in order.gaps else "~" if "~" in order.gaps else ""](word)
    )
