"""Says which product of a block is which, where several orders fit its kernels."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations
from statistics import median
from typing import NamedTuple

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import Found, Pass
from tracelens_graph.architectures.blocks.block import Op, Share, ops_of
from tracelens_graph.architectures.evidence import why_not_product
from tracelens_graph.architectures.forms import Form, fitting, parse_form
from tracelens_graph.architectures.marks import Kernel
from tracelens_graph.architectures.parallel import World

_BY_TIME = "of two products whose order varies, the slower is taken to have the larger weight"
_LARGER, _SLOWER = 2, 1.1

_Roles = tuple[str, ...]


class Named(NamedTuple):
    """A block's products and its core, with their roles."""

    roles: dict[int, str]  # by place in the run; products that stay in doubt are left out
    core: _Roles
    beside: frozenset[str]  # the roles that it has in every order that fits
    assumptions: dict[str, str]  # by role


def name_products(kernels: Sequence[Kernel], found: Pass, share: Share, world: World) -> list[Named]:
    """One entry for each block of the pass."""
    word, named = marks.word_of(kernels), []
    # Blocks whose kernels look alike are settled together, by their median times.
    alike: defaultdict[object, list[tuple[Named, tuple[int, ...]]]] = defaultdict(list)
    choices: dict[object, tuple[dict[str, Op], list[_Roles]]] = {}
    for own in found.blocks:
        forms = _forms(own, found, word)
        cores = {(form.core, form.after.roles if form.core else ()) for form in forms}
        roles = [frozenset(form.before.roles + form.after.roles) for form in forms] or [frozenset()]
        named.append(Named({}, cores.pop()[0] if len(cores) == 1 else (), frozenset.intersection(*roles), {}))
        before = tuple(dict.fromkeys(form.before for form in forms))
        if own.before.places:
            before = fitting(before, word[own.before.places[0] : own.core.start]) or before
        for places, orders in ((own.before.places, before), (own.after.places, [form.after for form in forms])):
            if places and orders:
                listed = list(dict.fromkeys(order.roles for order in orders))
                key: object = (own.block, *listed, *((kernels[at].looks, kernels[at].op) for at in places))
                choices[key] = ops_of(own.block, share), listed
                alike[key].append((named[-1], places))
    for key, group in alike.items():
        columns = zip(*(places for _, places in group), strict=True)
        typical = [
            kernels[each[0]]._replace(duration=int(median(kernels[at].duration for at in each))) for each in columns
        ]
        settled, assumptions = _settle(typical, *choices[key], world)
        for block, places in group:
            block.roles.update((at, role) for at, role in zip(places, settled, strict=True) if role)
            block.assumptions.update(assumptions)
    return named


def _forms(own: Found, found: Pass, word: str) -> list[Form]:
    """The forms that fit a block. Where it lost kernels on one side, a like block stands in."""
    like = [own] if own.before.places and own.after.places else [own, *found.blocks] if own.core else [own]
    before = next((each.before.orders for each in like if each.block == own.block and each.before.places), None)
    after = next((each.after.orders for each in like if each.block == own.block and each.after.places), None)
    inner = word.count(marks.GEMM, own.core.start, own.core.stop)
    return [
        form
        for form in map(parse_form, own.block.forms())
        if (before is None or form.before in before)
        and (after is None or form.after in after)
        and inner == sum(role[0] != "@" for role in form.core)
    ]


def _settle(
    kernels: list[Kernel], ops: dict[str, Op], orders: list[_Roles], world: World
) -> tuple[_Roles, dict[str, str]]:
    """A role for each kernel, empty where the best orders disagree, and what that assumes."""

    def is_possible(order: _Roles) -> bool:
        weights = (ops[role].weight for role in order)
        return not any(w and why_not_product(k, "", w, None, world.sms) for k, w in zip(kernels, weights, strict=True))

    def inversions(order: _Roles) -> int:
        """How often a weight that is far larger than another took less time."""
        sized = [(w.size, k.duration) for k, role in zip(kernels, order, strict=True) if (w := ops[role].weight)]
        return sum(a[0] >= _LARGER * b[0] and _SLOWER * a[1] < b[1] for a, b in permutations(sized, 2))

    if len(orders) > 1:
        orders = list(filter(is_possible, orders)) or orders[:1]  # the check of the fit then says why not
    if world.server.runs_query_projection_first:
        orders = [order for order in orders if order[0] == "q_proj"] or orders
    fewest = min(map(inversions, orders))
    best = [order for order in orders if inversions(order) == fewest]
    roles, untimed = _agreed(best, ops), _agreed(orders, ops)
    return roles, {role: _BY_TIME for role, other in zip(roles, untimed, strict=True) if not other}


def _agreed(orders: list[_Roles], ops: dict[str, Op]) -> _Roles:
    shapes = ({ops[role].weight or role for role in column} for column in zip(*orders, strict=True))
    return tuple(role if len(own) == 1 else "" for role, own in zip(orders[0], shapes, strict=True))
