"""How well a captured launch and a replayed event go together."""

import re
from collections.abc import Callable
from functools import cache, partial
from math import inf
from typing import NamedTuple

from tracelens_graph.classify import Classifier, Trait, categories_with, name_facts
from tracelens_graph.graphs.aligning.grid_laws import Verdict, grid_judge, row_counts
from tracelens_graph.graphs.aligning.kinship import Kinship, aten_name, kinship
from tracelens_graph.graphs.captures.captured import Launch
from tracelens_graph.graphs.replays.patterns import Token
from tracelens_graph.trace.columns import KERNEL, MEMCPY, MEMSET, Geometry, Trace
from tracelens_graph.trace.metadata import PROFILER_KEY

# The runtimes carry out some copies and fills with kernels of their own.
_STAND_INS = {
    MEMCPY: re.compile(r"__amd_rocclr_copy|memcpy\d*(?:_\w+)?$"),
    MEMSET: re.compile(r"__amd_rocclr_fill|memset\d*(?:_\w+)?$"),
}
_COMPILED = re.compile(r"triton_[a-z]{3}_fused")
_UNNAMED_COMPILED = "triton_"  # Inductor without unique kernel names
_NORMS = categories_with(Trait.NORM)
_UNLIKE_WARM_UP = 6.0  # the cost of a kernel other than the warm-up's: rare, but autotuning can change it
_NO_BLOCK_PER_ROW = 1.0  # low, because many norms take several rows in a block
_LONE_HELPER = 4.0  # such as a split-K reduction as a product's only kernel


class Pairing(NamedTuple):
    cost: float  # about the negative logarithm of its odds
    kinship: Kinship = Kinship.NAMED
    proves_size: bool = False  # the grid is the one that this launch must have
    suggests_size: bool = False
    doubts_size: bool = False  # a norm without a block per row
    unlike_warm_up: bool = False


_REFUTED, _NAMED, _PROVEN = Pairing(inf), Pairing(0), Pairing(0, proves_size=True, suggests_size=True)
_ByGeometry = Callable[[Geometry], Pairing]


class Evidence:
    """Scores pairings. With `trusting`, the graph is known to be right, so a wrong grid only raises the cost."""

    def __init__(self, trace: Trace, tokens: list[Token], classifier: Classifier, *, trusting: bool = False) -> None:
        self._trace, self._tokens, self._classifier, self.trusting = trace, tokens, classifier, trusting
        self._kinship = cache(partial(kinship, classifier=classifier))
        self._scorer = cache(self._scorer_of)

    def has_grid(self, token: int) -> bool:
        return bool(self._trace.geometries[self._tokens[token].geometry].grid)

    def is_copy(self, token: int) -> bool:
        name, _, kind, _ = self._tokens[token]
        return kind != KERNEL or any(sign.match(self._trace.names[name]) for sign in _STAND_INS.values())

    def pairing(self, launch: Launch, number: int) -> Pairing:
        name, geometry, kind, _ = self._tokens[number]
        return self._scorer(launch, name, kind)(self._trace.geometries[geometry])

    def _scorer_of(self, launch: Launch, name_number: int, kind: int) -> _ByGeometry:
        """Return the pairing as a function of the geometry, since a kernel has another at each batch size."""
        name = self._trace.names[name_number]
        if launch.kind != KERNEL:
            return _always(_NAMED if kind == launch.kind or _STAND_INS[launch.kind].match(name) else _REFUTED)
        if kind != KERNEL:
            return _always(_REFUTED)
        if launch.kernel:
            return partial(_by_kernel_name, launch, name)
        is_alone = launch.call_size == 1 and launch.op and aten_name(launch.op.name)
        penalty = _LONE_HELPER * bool(is_alone and self._classifier.classify(name).helper)
        by_op = self._by_op(launch, name)
        if not (penalty or launch.warm_up):
            return by_op

        def with_penalties(geometry: Geometry) -> Pairing:
            if self._is_as_in_warm_up(launch, name, geometry):
                return _PROVEN if geometry.grid else _NAMED
            pairing, unlike = by_op(geometry), bool(launch.warm_up)
            return pairing._replace(cost=pairing.cost + penalty + _UNLIKE_WARM_UP * unlike, unlike_warm_up=unlike)

        return with_penalties

    def _is_as_in_warm_up(self, launch: Launch, name: str, geometry: Geometry) -> bool:
        """Kineto recorded the capture. Another profiler spells template parameters its own way, or has no grids."""
        if PROFILER_KEY not in self._trace.metadata:
            return (name, geometry) in launch.warm_up
        short_name = name_facts(name).short_name
        grids = {ran.grid for its_name, ran in launch.warm_up if name_facts(its_name).short_name == short_name}
        return bool(grids & {geometry.grid, _in_threads(geometry)} if geometry.grid else grids)

    def _by_op(self, launch: Launch, name: str) -> _ByGeometry:
        op = launch.op
        owner = op.name if op else launch.caller
        if op and launch.call_size == 1 and _COMPILED.match(owner):
            if name != _UNNAMED_COMPILED and not name.startswith(owner):
                return _always(_REFUTED)
            related = Kinship.NAMED
        else:
            related = self._kinship(owner, name)
        by_name = Pairing(related, related)
        # ROCm has other block sizes, and counts some grids in threads.
        if not (op and op.has_tensors and launch.api.startswith("cu")):
            return _always(by_name)
        # ATen splits a large pointwise op into several launches.
        judge = None if launch.call_size > 1 and "elementwise_kernel" in name else grid_judge(op, name)
        category = self._classifier.classify(name).category
        rows = () if aten_name(owner) or _COMPILED.match(owner) else row_counts(op, category)
        off_rows = Pairing(related + _NO_BLOCK_PER_ROW, related, doubts_size=category in _NORMS) if rows else by_name

        def by_grid(geometry: Geometry) -> Pairing:
            if not (grid := geometry.grid):
                return by_name
            verdict = judge(grid) if judge else None
            if verdict is Verdict.BROKEN:
                return Pairing(related + _UNLIKE_WARM_UP, related) if self.trusting else _REFUTED
            if verdict is Verdict.EXACT:
                return Pairing(related, related, proves_size=True, suggests_size=True)
            return Pairing(related, related, suggests_size=True) if grid[0] in rows else off_rows

        return by_grid


def _always(pairing: Pairing) -> _ByGeometry:
    return lambda _: pairing


def _by_kernel_name(launch: Launch, name: str, geometry: Geometry) -> Pairing:
    if name != launch.kernel:
        return _REFUTED
    if not (geometry.grid and launch.geometry.grid):
        return _NAMED
    same = (
        launch.geometry.grid in (geometry.grid, _in_threads(geometry)) or _in_threads(launch.geometry) == geometry.grid
    )
    return _PROVEN if same else _REFUTED


def _in_threads(geometry: Geometry) -> tuple[int, ...]:
    return tuple(blocks * threads for blocks, threads in zip(geometry.grid, geometry.block, strict=False))
