"""Says which kernels of the two runs are the same work. Each stage takes what those before it left."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from math import prod
from typing import NamedTuple

from tracelens_graph.base.grouping import grouped
from tracelens_graph.classify import Category, Trait, categories_with
from tracelens_graph.shapes.ledger import is_synthetic

_WITH_POOL, _MANY_JOBS = categories_with(Trait.POOL), categories_with(Trait.MIXED)
_POOL_FACTOR = 8


class Cell(NamedTuple):
    """One kernel of one op, in one run. Unknown texts are empty."""

    is_after: bool
    op: str
    category: str
    input_dims: str
    dtypes: str
    kernel: str
    short_name: str
    recorded: bool  # its shapes are those of a recorded op
    us: float
    exclusive_us: float
    launches: float
    kernel_launches: float  # of this kernel under any op


class _Stage(NamedTuple):
    name: str
    key: Callable[[Cell], Hashable]  # something false for a cell that the stage does not take
    accepts: Callable[[Sequence[Cell]], bool] = lambda _: True


def _tensors(cell: Cell) -> list[list[int]]:
    return [dims for dims in json.loads(cell.input_dims or "[]") if dims and all(type(n) is int for n in dims)]


def _without_pool_size(cell: Cell) -> Hashable:
    """Return a key of op and shapes without the KV cache's capacity, which depends on free memory alone."""
    tensors = _tensors(cell) if cell.category in _WITH_POOL else []
    sizes = sorted(set(map(prod, tensors)))
    if len(sizes) < 2 or sizes[-1] < _POOL_FACTOR * sizes[-2]:
        return None
    masked = [[0 if prod(dims) == sizes[-1] and n == max(dims) else n for n in dims] for dims in tensors]
    return cell.op, cell.category, str(masked)


def _by_shape(cell: Cell) -> Hashable:
    """Return a key of category and shapes, to match another vendor's op. A mixed category also needs the kernel."""
    tensors = _tensors(cell)
    return (cell.category, str(tensors), cell.kernel if cell.category in _MANY_JOBS else "") if tensors else None


def _some_lack_shapes(cells: Sequence[Cell]) -> bool:
    return not all(cell.recorded for cell in cells)


def _one_op_each(cells: Sequence[Cell]) -> bool:
    return len({(cell.is_after, cell.op) for cell in cells}) == 2


def _launches(cells: Sequence[Cell]) -> tuple[float, ...]:
    return tuple(round(sum(cell.launches for cell in cells if cell.is_after == side), 6) for side in (False, True))


_STAGES = (
    _Stage("op_and_shape", lambda cell: cell.input_dims and (cell.op, cell.input_dims, cell.dtypes, cell.category)),
    _Stage("op_and_shape", lambda cell: cell.input_dims and (cell.op, cell.input_dims)),
    _Stage("op_and_shape_except_cache", _without_pool_size),
    _Stage("kernel", lambda cell: cell.kernel, _some_lack_shapes),
    _Stage("shape", _by_shape, _one_op_each),
    _Stage("short_name", lambda cell: cell.short_name, _some_lack_shapes),
    _Stage("op", lambda cell: not is_synthetic(cell.op) and cell.op, _some_lack_shapes),
    _Stage(
        "category_and_launches",
        lambda cell: cell.category != Category.OTHER and (cell.category, round(cell.kernel_launches, 6)),
        lambda cells: _some_lack_shapes(cells) and len(set(_launches(cells))) == 1,
    ),
)


def pair(cells: Sequence[Cell]) -> Iterator[tuple[str, list[Cell]]]:
    """Yield groups of matching cells, each with the name of the stage that matched it. Every cell is in one."""
    shapeless = {(cell.is_after, cell.kernel) for cell in cells if not cell.input_dims}
    for stage in _STAGES:
        groups = grouped(cells, stage.key)
        cells = []
        for key, group in groups.items():
            in_both = len({cell.is_after for cell in group}) == 2
            if key and in_both and stage.accepts(group) and not _partly_linked(group, shapeless):
                yield stage.name, group
            else:
                cells += group
    for group in grouped(cells, lambda cell: (cell.is_after, cell.op, cell.input_dims, cell.category)).values():
        yield "only_after" if group[0].is_after else "only_before", group


def _partly_linked(group: Sequence[Cell], shapeless: set[tuple[bool, str]]) -> bool:
    """Return whether one run seems to call an op less often only because some of its kernels have no shapes there."""
    if not all(cell.input_dims for cell in group):
        return False
    before, after = _launches(group)
    return before != after and any((after < before, cell.kernel) in shapeless for cell in group)
