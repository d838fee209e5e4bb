"""Says which product of a block is which, where several orders fit its kernels.

The known orders come first. Compilers and streams may run a block's first GEMMs in any order that their inputs allow,
so all of those are tried where the kernels speak against the known ones. Recorded shapes and launch grids rule an order
out; times, precisions and equal grids count for or against it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations
from statistics import median
from typing import NamedTuple

from tracelens_graph.architectures import marks
from tracelens_graph.architectures.alignment import FoundBlock, FoundPass
from tracelens_graph.architectures.blocks.block import BlockOp, Share, Weight, ops_of
from tracelens_graph.architectures.evidence import why_not_product
from tracelens_graph.architectures.forms import BlockForm, fitting, group_and_role, parse_form
from tracelens_graph.architectures.marks import RunKernel
from tracelens_graph.architectures.parallel import World
from tracelens_graph.base.arrays import Pool

_BY_TIME = "of two products whose order varies, the slower is taken to have the larger weight"
_LARGER = 2  # a weight this many times as large takes longer, if K is no smaller or if the weight is large
_LARGE = 8 << 20  # elements; the time of smaller products is mostly latency
_SLOWER, _FAR_SLOWER = 1.1, 1.5  # enough to choose among known orders, and to overturn them

_Roles = tuple[str, ...]


class Named(NamedTuple):
    """A block's products and its core, with their roles."""

    roles: dict[int, str]  # by place in the run; products that stay in doubt are left out
    core: _Roles
    beside: frozenset[str]  # the roles that it has in every order that fits
    assumptions: dict[str, str]  # by role


class _Choice(NamedTuple):
    ops: dict[str, BlockOp]
    known: list[_Roles]  # the orders that the small kernels between the products fit
    reordered: list[_Roles]  # those whose products may also run in another order


class Namer:
    """Names the products of every pass that has these letters. Blocks whose kernels look alike are decided together."""

    def __init__(self, word: str, found: FoundPass, share: Share, world: World) -> None:
        self._world = world
        self._blocks: list[Named] = []  # with only the products inside their cores
        self._sides: list[tuple[int, tuple[int, ...], _Choice, int]] = []  # block, places, choice, kind of side
        kinds: Pool[object] = Pool()
        for number, own in enumerate(found.blocks):
            forms, ops = _forms(own, found, word), ops_of(own.block, share)
            cores = {(form.core, "v_absorb" in form.after.roles) for form in forms}
            beside = [frozenset(form.before.roles + form.after.roles) for form in forms] or [frozenset()]
            core = cores.pop()[0] if len(cores) == 1 else ()
            inner = [at for at in own.core if word[at] == marks.GEMM]
            roles = dict(zip(inner, (role for role in core if role[0] != "@"), strict=False))
            self._blocks.append(Named(roles, core, frozenset.intersection(*beside), {}))
            before = tuple(dict.fromkeys(form.before for form in forms))
            known = fitting(before, word[min(own.before.places) : own.core.start]) if own.before.places else ()
            for places, orders, others in (
                (own.before.places, known or before, before),
                (own.after.places, [form.after for form in forms], ()),
            ):
                if places and orders:
                    choice = _Choice(ops, *(list(dict.fromkeys(o.roles for o in each)) for each in (orders, others)))
                    self._sides.append((number, places, choice, kinds[(own.block, *choice.known)]))

    def name(self, kernels: Sequence[RunKernel]) -> list[Named]:
        """Return the roles of each block's products."""
        named = [Named(dict(own.roles), own.core, own.beside, {}) for own in self._blocks]
        alike: dict[object, tuple[_Choice, list[tuple[Named, tuple[int, ...]]]]] = {}
        for number, places, choice, kind in self._sides:
            looks = [(kernels[at].looks, kernels[at].op, kernels[at].stream) for at in places]
            alike.setdefault((kind, *looks), (choice, []))[1].append((named[number], places))
        for choice, group in alike.values():
            settled, assumptions = self._settle(kernels, choice, [places for _, places in group])
            for block, places in group:
                block.roles.update((at, role) for at, role in zip(places, settled, strict=True) if role)
                block.assumptions.update(assumptions)
        return named

    def _settle(
        self, kernels: Sequence[RunKernel], choice: _Choice, sides: list[tuple[int, ...]]
    ) -> tuple[_Roles, dict[str, str]]:
        only, *others = choice.known
        if not others and (not choice.reordered or (len(only) == 1 and choice.reordered == [only])):
            return only, {}
        times = (median(kernels[at].duration for at in own) for own in zip(*sides, strict=True))
        typical = [kernels[at]._replace(duration=int(time)) for at, time in zip(sides[0], times, strict=True)]
        return _Settler(typical, choice, self._world, marks.tokens_by_grid(kernels, typical[0].in_graph)).settle()


def _forms(own: FoundBlock, found: FoundPass, word: str) -> list[BlockForm]:
    """Return the forms that fit a block. Where its kernels were lost, those of an equal block are used."""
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


class _Settler:
    def __init__(self, kernels: list[RunKernel], choice: _Choice, world: World, rows: int | None) -> None:
        self.kernels, self.choice, self.world = kernels, choice, world
        roles = {role for order in (*choice.known, *choice.reordered) for role in order}
        self.ops = {role: choice.ops[group_and_role(role)[1]] for role in roles}
        self.weights = {role: op.weight for role, op in self.ops.items()}
        self.possible = [
            {role for role in roles if self._may_be(kernel, role, None if ":" in role else rows)} for kernel in kernels
        ]

    def _may_be(self, kernel: RunKernel, role: str, rows: int | None) -> bool:
        weight = self.weights[role]
        return not weight or not why_not_product(kernel, role, weight, rows, self.world.sms)

    def settle(self) -> tuple[_Roles, dict[str, str]]:
        """Return each kernel's role, empty where the best orders disagree, and the assumptions by role."""
        known, has_streams = self.choice.known, len({kernel.stream for kernel in self.kernels}) > 1
        if self.world.server.runs_query_projection_first:
            known = [order for order in known if order[0] == "q_proj"] or known
        orders = [order for order in known if all(r in own for r, own in zip(order, self.possible, strict=True))]
        if has_streams or all(map(self._misfits, orders)):
            kinds = dict.fromkeys(tuple(sorted(order)) for order in self.choice.reordered)
            orders += [order for roles in kinds for order in self._reorderings((), roles)]
        orders = orders or known[:1]  # none is possible, and the check of the fit says why
        untimed = self._best(orders, [(self._misfits(order), not self._is_known(order, known)) for order in orders])
        roles = self._agreed(self._best(untimed, [(self._inversions(order, _SLOWER),) for order in untimed]))
        is_moved = not any(self._is_known(order, known) for order in untimed)
        is_sure = self._agreed([order for order in orders if is_moved or self._is_known(order, known)])
        return roles, {role: _BY_TIME for role, sure in zip(roles, is_sure, strict=True) if not sure}

    @staticmethod
    def _best(orders: list[_Roles], faults: Sequence[tuple[int, ...]]) -> list[_Roles]:
        fewest = min(faults)
        return [order for order, own in zip(orders, faults, strict=True) if own == fewest]

    def _agreed(self, orders: list[_Roles]) -> _Roles:
        shapes = ({self.weights[role] or role for role in column} for column in zip(*orders, strict=True))
        return tuple(role if len(own) == 1 else "" for role, own in zip(orders[0], shapes, strict=True))

    def _reorderings(self, done: _Roles, left: _Roles) -> Iterator[_Roles]:
        """Yield each order in which every product follows its inputs. Products of equal size are not permuted."""
        if not left:
            yield done
        needed = {need for role in left for need in self.ops[role].needs}
        tried: set[object] = set()
        for role in left:
            kind = role if role in needed else (self.weights[role], self.ops[role].needs)
            if role in self.possible[len(done)] and kind not in tried and set(left).isdisjoint(self.ops[role].needs):
                tried.add(kind)
                yield from self._reorderings((*done, role), tuple(other for other in left if other != role))

    def _is_known(self, order: _Roles, known: list[_Roles]) -> bool:
        """Whether each stream runs its products as one of the known orders does."""
        streams: defaultdict[int, list[Weight | None]] = defaultdict(list)
        for kernel, role in zip(self.kernels, order, strict=True):
            streams[kernel.stream].append(self.weights[role])

        def follows(other: _Roles, own: list[Weight | None]) -> bool:
            rest = iter(self.weights[role] for role in other)
            return all(weight in rest for weight in own)

        return any(set(other) == set(order) and all(follows(other, own) for own in streams.values()) for other in known)

    def _misfits(self, order: _Roles) -> int:
        """Count the faults of an order: implausible times, one shape on two kernels, wrongly quantised kernels."""
        pairs = list(zip(self.kernels, order, strict=True))
        shapes = {(self.weights[role], kernel.looks) for kernel, role in pairs}
        narrow = sum(bool(kernel.facts.precision.narrow) and not self.ops[role].module for kernel, role in pairs)
        return self._inversions(order, _FAR_SLOWER) + len(shapes) - len(dict(shapes)) + narrow

    def _inversions(self, order: _Roles, slower: float) -> int:
        """Count the pairs of products in which the far larger weight took less time."""
        timed = [
            (w, kernel.duration) for kernel, role in zip(self.kernels, order, strict=True) if (w := self.weights[role])
        ]
        return sum(
            large.size >= _LARGER * small.size
            and (large.k >= small.k or large.size >= _LARGE)
            and slower * first < second
            for (large, first), (small, second) in permutations(timed, 2)
        )
