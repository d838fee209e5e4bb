"""Which of an unknown recurrent kernel's tensors are pools of states, and which says the requests' slots."""

import re
from collections.abc import Iterator

from tracelens_graph.workloads.operands import Operands, Roles, Tensor, require

_POOL = re.compile(r"state|cache|pool|^h[0t]")
_SLOTS = re.compile(r"(state|cache|h0)\w*_ind|slot")
_BY_DATA = re.compile(r"track|mask|flush|scatter|checkpoint|accept|ptrs")
_NO_STATE = "the op's shapes do not show the recurrent state: use `tracelens-graph record`, or pass --model-config"


def find_pools(operands: Operands) -> Iterator[Roles]:
    """By the arguments' names where the recorder gives them; else by shape, which works only for a decode step."""
    require(len(operands.call.kernels) == 1, _NO_STATE)
    named = {name: value for name, value in operands.by_name.items() if isinstance(value, Tensor) and value.numel}
    if not named:
        yield from _by_shape(operands)
        return
    require(not any(map(_BY_DATA.search, named)), "which states this kernel touches is data")
    slots = next((t for name, t in named.items() if t.is_index and t.rank and _SLOTS.search(name)), None)
    pools = [t for name, t in named.items() if slots and t.rank > 2 and not t.is_index and _POOL.search(name)]
    require(pools or not slots, _NO_STATE)
    yield {"pools": pools, "slots": slots}


def _by_shape(operands: Operands) -> Iterator[Roles]:
    """In a decode step, activations have a row for each slot index, and a pool has more rows."""
    floats = [tensor for tensor in operands.tensors if not tensor.is_index and tensor.rank > 1]
    rows = {t.dims[1] if t.dims[0] == 1 and t.rank > 3 else t.dims[0] for t in floats}
    slots = next((t for t in operands.tensors if t.is_index and t.rank == 1 and t.numel in rows), None)
    pools = [tensor for tensor in floats if slots and tensor.rank > 2 and tensor.dims[0] > slots.numel]
    require(any(pool.rank == 4 for pool in pools), _NO_STATE)
    yield {"pools": pools, "slots": slots}
