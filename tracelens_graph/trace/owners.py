"""Which op made each launch."""

import numpy as np
from msgspec import Struct

from tracelens_graph.base.arrays import NONE, Ints, Pool, distinct, path_hashes, pick, range_hashes
from tracelens_graph.trace.columns import Trace
from tracelens_graph.trace.ops import Op, OpSite
from tracelens_graph.trace.spans import Spans
from tracelens_graph.trace.stacks import CallStack, stacks_around

_MAX_NESTED = 512  # an op with more inside is a whole compiled region, whose contents say nothing about one kernel


class Owners(Struct, frozen=True):
    """The op and Python stack of each launch; NONE where it has none."""

    op_row: Ints  # in `trace.ops`: launches with the same row belong to one call
    site: Ints
    stack: Ints
    sites: list[OpSite]
    stacks: list[CallStack]


def find_owners(trace: Trace, api_rows: Ints) -> Owners:
    """Return each launch's op: the innermost with tensor inputs around it, else the innermost without."""
    ops, launches = trace.ops, trace.api.take(api_rows)
    with_tensors = _ops_with_tensors(trace, launches)
    owner = pick(with_tensors, ops.take(with_tensors).innermost(launches))
    owner = np.where(owner == NONE, ops.innermost(launches), owner)
    owned = np.flatnonzero(owner != NONE)
    site = np.full(len(launches), NONE, np.int32)
    site[owned], sites = _sites(trace, owner[owned], with_tensors)
    stack, stacks = stacks_around(trace, launches)
    _add_stacks_of_ops(sites, site, stack, stacks)
    return Owners(owner, site, stack, sites, stacks)


def _ops_with_tensors(trace: Trace, launches: Spans) -> Ints:
    """Return the ops around a launch that have tensor inputs. Other ops, mostly views, are never parsed."""
    rows = trace.ops.holding(launches)
    numbers, first = distinct(trace.ops.op[rows])
    has_tensors = [trace.op_pool[op].has_tensors for op in trace.ops.op[rows[first]].tolist()]
    return rows.compress(np.array(has_tensors, bool)[numbers])


def _sites(trace: Trace, owner: Ints, with_tensors: Ints) -> tuple[Ints, list[OpSite]]:
    ops, pool = trace.ops, trace.op_pool
    elder = pick(with_tensors, ops.take(with_tensors).parent)
    elder_of = np.full(len(ops), NONE, np.int64)
    elder_of[with_tensors] = elder
    nested, family = _insides(ops, owner), _insides(ops, elder_of[owner])
    surroundings = range_hashes(ops.op, *nested), range_hashes(ops.op, *family)
    numbers, first = distinct(path_hashes(ops.op, ops.parent)[owner], *surroundings)

    def between(begin: Ints, end: Ints) -> list[tuple[Op, ...]]:
        bounds = zip(begin[first].tolist(), end[first].tolist(), strict=True)
        return [tuple(map(pool.__getitem__, ops.op[low:high].tolist())) if low < high else () for low, high in bounds]

    def upwards(row: int) -> tuple[Op, ...]:
        found = []
        while row != NONE:
            found.append(pool[int(ops.op[row])])
            row = int(ops.parent[row])
        return tuple(found)

    own = map(pool.__getitem__, ops.op[owner[first]].tolist())
    ancestors = map(upwards, ops.parent[owner[first]].tolist())
    return numbers, list(map(OpSite, own, ancestors, between(*nested), between(*family)))


def _insides(ops: Spans, rows: Ints) -> tuple[Ints, Ints]:
    """Return the range of rows that begin inside each of these; empty for NONE."""
    begin = rows + 1
    end = ops.begun_by(ops.thread[rows], ops.end[rows] - 1) + 1
    return begin, np.where((rows == NONE) | (end < begin) | (end - begin > _MAX_NESTED), begin, end)


def _add_stacks_of_ops(sites: list[OpSite], site: Ints, stack: Ints, stacks: list[CallStack]) -> None:
    """Add the stacks of old traces, in which an op lists its frames in `Call stack`, innermost first."""
    texts: Pool[str] = Pool()
    listed = [known.op.attribute("Call stack") for known in sites]
    numbers = pick(np.array([len(stacks) + texts[text] if text else NONE for text in listed], np.int32), site)
    np.copyto(stack, numbers, where=stack == NONE)
    stacks += [CallStack(tuple(filter(None, reversed(text.split(";"))))) for text in texts.listed]
