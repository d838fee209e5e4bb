"""How well a captured launch and a replayed event go together."""

import re
from functools import cache, partial
from math import inf
from typing import NamedTuple

from tracelens_graph.classify import Classifier, Trait, categories_with, name_facts
from tracelens_graph.graphs.aligning.grid_laws import Verdict, has_block_per_row, judge_grid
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


_REFUTED = Pairing(inf)


class Evidence:
    """Scores pairings. With `trusting`, the graph is known to be right, so a wrong grid only raises the cost."""

    def __init__(self, trace: Trace, tokens: list[Token], classifier: Classifier, *, trusting: bool = False) -> None:
        self._trace, self._tokens, self._classifier, self.trusting = trace, tokens, classifier, trusting
        self._kinship = cache(partial(kinship, classifier=classifier))

    def has_grid(self, token: int) -> bool:
        return bool(self._trace.geometries[self._tokens[token].geometry].grid)

    def is_copy(self, token: int) -> bool:
        name, _, kind, _ = self._tokens[token]
        return kind != KERNEL or any(sign.match(self._trace.names[name]) for sign in _STAND_INS.values())

    def pairing(self, launch: Launch, number: int) -> Pairing:
        token = self._tokens[number]
        name, geometry = self._trace.names[token.name], self._trace.geometries[token.geometry]
        if launch.kind != KERNEL:
            return Pairing(0) if token.kind == launch.kind or _STAND_INS[launch.kind].match(name) else _REFUTED
        if token.kind != KERNEL:
            return _REFUTED
        if launch.kernel:
            return _by_kernel_name(launch, name, geometry)
        if self._is_as_in_warm_up(launch, name, geometry):
            return Pairing(0, proves_size=bool(geometry.grid), suggests_size=bool(geometry.grid))
        pairing = self._by_op(launch, name, geometry.grid)
        if launch.call_size == 1 and launch.op and aten_name(launch.op.name) and self._classifier.classify(name).helper:
            pairing = pairing._replace(cost=pairing.cost + _LONE_HELPER)
        if launch.warm_up:
            return pairing._replace(cost=pairing.cost + _UNLIKE_WARM_UP, unlike_warm_up=True)
        return pairing

    def _is_as_in_warm_up(self, launch: Launch, name: str, geometry: Geometry) -> bool:
        """Kineto recorded the capture. Another profiler spells template parameters its own way, or has no grids."""
        if PROFILER_KEY not in self._trace.metadata:
            return (name, geometry) in launch.warm_up
        short_name = name_facts(name).short_name
        grids = {ran.grid for its_name, ran in launch.warm_up if name_facts(its_name).short_name == short_name}
        return bool(grids & {geometry.grid, _in_threads(geometry)} if geometry.grid else grids)

    def _by_op(self, launch: Launch, name: str, grid: tuple[int, ...]) -> Pairing:
        op = launch.op
        owner = op.name if op else launch.caller
        if op and launch.call_size == 1 and _COMPILED.match(owner):
            if name != _UNNAMED_COMPILED and not name.startswith(owner):
                return _REFUTED
            related = Kinship.NAMED
        else:
            related = self._kinship(owner, name)
        # ROCm has other block sizes, and counts some grids in threads.
        if not (op and op.has_tensors and grid and launch.api.startswith("cu")):
            return Pairing(related, related)
        # ATen splits a large pointwise op into several launches.
        split = launch.call_size > 1 and "elementwise_kernel" in name
        verdict = Verdict.SILENT if split else judge_grid(op, name, grid)
        if verdict is Verdict.BROKEN:
            return Pairing(related + _UNLIKE_WARM_UP, related) if self.trusting else _REFUTED
        if verdict is Verdict.EXACT:
            return Pairing(related, related, proves_size=True, suggests_size=True)
        category = self._classifier.classify(name).category
        habit = None if aten_name(owner) or _COMPILED.match(owner) else has_block_per_row(op, category, grid)
        doubt = habit is False and category in categories_with(Trait.NORM)
        return Pairing(related + _NO_BLOCK_PER_ROW * (habit is False), related, False, bool(habit), doubt)


def _by_kernel_name(launch: Launch, name: str, geometry: Geometry) -> Pairing:
    if name != launch.kernel:
        return _REFUTED
    if not (geometry.grid and launch.geometry.grid):
        return Pairing(0)
    same = (
        launch.geometry.grid in (geometry.grid, _in_threads(geometry)) or _in_threads(launch.geometry) == geometry.grid
    )
    return Pairing(0, proves_size=True, suggests_size=True) if same else _REFUTED


def _in_threads(geometry: Geometry) -> tuple[int, ...]:
    return tuple(blocks * threads for blocks, threads in zip(geometry.grid, geometry.block, strict=False))
